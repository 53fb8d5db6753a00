//! Requests to a model. Each is a [`turn::Turn`], over HTTP or on a WebSocket.

pub(super) mod http;
pub(super) mod route;
pub(super) mod socket;
mod turn;
mod upload;

/// How often the model is asked again, after its calls were denied, before the agent gets the answer.
const MOST_FOLLOW_UPS: usize = 3;
