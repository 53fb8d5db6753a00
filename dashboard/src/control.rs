//! Acting on a run in progress.

use axum::http::StatusCode;
use cerco_core::Action;
use cerco_trace::{Filter, Run, Status, Trace};
use serde::Deserialize;

use crate::app::{App, Visit};
use crate::failure::{Failure, Result};
use crate::order::Order;

/// An order, as a form or the API gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    action: String,
    seq: Option<u64>,
}

impl Request {
    pub(crate) fn order(&self) -> Result<Order> {
        match (self.action.as_str(), self.seq) {
            ("allow", Some(seq)) => Ok(Order::Allow { seq }),
            ("pause", None) => Ok(Order::Pause),
            ("resume", None) => Ok(Order::Resume),
            ("stop", None) => Ok(Order::Stop),
            _ => {
                Err(Failure::bad_request("the action is pause, resume, stop, or allow with a seq"))
            }
        }
    }
}

impl Order {
    /// The command that gives this order.
    pub(crate) fn command(self, app: &App, run: &Run) -> String {
        match self {
            Self::Allow { seq } => app.command(&["allow", &run.id, &seq.to_string()]),
            Self::Pause => app.command(&["pause", &run.id]),
            Self::Resume => app.command(&["resume", &run.id]),
            Self::Stop => app.command(&["stop", &run.id]),
        }
    }

    /// Has it carried out, and gives the rule that an `Allow` added.
    pub(crate) fn give(self, Visit { app, run, .. }: &Visit<'_>) -> Result<String> {
        if run.sealed {
            return Err(Failure::new(StatusCode::CONFLICT, "the run has ended"));
        }
        if !app.control.reaches(run) {
            let (user, host, command) = (&run.user, &run.host, self.command(app, run));
            let how = format!("this server can't; as {user} or root on {host}, type: {command}");
            return Err(Failure::new(StatusCode::FORBIDDEN, how));
        }
        app.control.send(run, self).map_err(|why| Failure::new(StatusCode::CONFLICT, why))
    }
}

/// Whether the last word on it in the trace is a pause.
pub(crate) fn is_paused(trace: &Trace, run: &Run) -> Result<bool> {
    if run.status != Status::Running {
        return Ok(false);
    }
    let last = |rule: &str| -> Result<u64> {
        let filter =
            Filter { actions: vec![Action::System], rule: Some(rule.into()), ..Filter::default() };
        let event = trace.events(run, &filter).before(u64::MAX).next().transpose()?;
        Ok(event.map_or(0, |event| event.seq))
    };
    let paused = last("control:pause")?;
    Ok(paused > 0 && paused > last("control:resume")?)
}
