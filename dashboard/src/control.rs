//! Acting on a run in progress.

use axum::http::StatusCode;
use cerco_core::Action;
use cerco_supervisor::control::{Order, reaches, send};
use cerco_supervisor::question::Answer;
use cerco_trace::{Filter, Run, Status, Trace};
use serde::Deserialize;

use crate::app::Visit;
use crate::failure::{Failure, Result};

/// An order, as a form or the API gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    action: String,
    seq: Option<u64>,
    question: Option<u64>,
    answer: Option<Answer>,
}

impl Request {
    pub(crate) fn order(&self) -> Result<Order> {
        if let ("answer", Some(question), Some(answer)) =
            (&*self.action, self.question, self.answer)
        {
            return Ok(Order::Answer { question, answer });
        }
        match (self.action.as_str(), self.seq) {
            ("allow", Some(seq)) => Ok(Order::Allow { seq }),
            ("pause", None) => Ok(Order::Pause),
            ("resume", None) => Ok(Order::Resume),
            ("stop", None) => Ok(Order::Stop),
            _ => Err(Failure::bad_request(
                "the action is pause, resume, stop, allow with a seq, or answer with a question and an answer",
            )),
        }
    }
}

/// The command that gives `order`.
pub(crate) fn command(order: &Order, Visit { app, run, .. }: &Visit<'_>) -> String {
    match order {
        Order::Allow { seq } => app.command(&["allow", &run.id, &seq.to_string()]),
        Order::Checkpoint { .. } => app.command(&["checkpoint", &run.id]),
        Order::Reload => app.command(&["reload", &run.id]),
        Order::Pause => app.command(&["pause", &run.id]),
        Order::Resume => app.command(&["resume", &run.id]),
        Order::Stop => app.command(&["stop", &run.id]),
        _ => app.command(&["watch", &run.id]),
    }
}

/// Has `order` carried out, and gives the rule that an `Allow` added, or what came of an `Answer`.
pub(crate) fn give(order: &Order, visit @ Visit { run, .. }: &Visit<'_>) -> Result<String> {
    let conflict = |why: &str| Failure::new(StatusCode::CONFLICT, why);
    if run.sealed {
        return Err(conflict("the run has ended"));
    }
    if !reaches(run) {
        let (user, host, command) = (&run.user, &run.host, command(order, visit));
        let how = format!("this server can't; as {user} or root on {host}, type: {command}");
        return Err(Failure::new(StatusCode::FORBIDDEN, how));
    }
    let reply = send(&run.id, order.clone()).map_err(|error| conflict(&format!("{error:#}")))?;
    reply.map_err(|why| conflict(&why))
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
