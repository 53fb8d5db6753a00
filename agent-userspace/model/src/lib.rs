//! What an agent and its model say to each other, and what that costs. Nothing here does any I/O.
//!
//! A [`RequestReader`] takes a request as it passes, and a [`Reply`] the answer. The run's
//! [`Conversations`] tie both to a prompt. All of them hold a bounded amount, whatever they are given.
#![forbid(unsafe_code)]

mod abridge;
mod answer;
mod api;
mod arguments;
mod budget;
mod conversations;
mod edit;
mod events;
mod habits;
mod json;
mod notice;
mod price;
mod reply;
mod request;
mod script;
mod tools;
mod usage;

pub use answer::{Answer, RawCall};
pub use api::Api;
pub use budget::{Budget, Spent};
pub use conversations::{Conversations, Placed};
pub use edit::{Editable, HostedTool};
pub use habits::Habits;
pub use notice::Notice;
pub use price::{Price, Prices};
pub use reply::{Edits, Reply, Unreadable};
pub use request::{Request, RequestReader};
pub use tools::{McpServer, Named, Tool, Tools};
pub use usage::Usage;
