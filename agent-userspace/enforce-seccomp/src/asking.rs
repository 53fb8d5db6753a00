//! Holds a call that only lacks a permit while a person is asked.
//!
//! The call fails as usual first, so that it waits with no lock or descriptor. After a yes it starts
//! afresh, and is judged as any other.

use std::cell::OnceCell;
use std::io::ErrorKind;

use cerco_core::event::Decision;
use cerco_enforce::{Retry, Waiting};
use rustix::io::Errno;

use crate::calls::Reply;
use crate::errno::Result;
use crate::run::Run;

/// A rename can lack a permit for each name, and the policy can change for other reasons meanwhile.
const MOST_WAITS: usize = 6;

/// Makes `attempt` until it needs no answer. `is_there` says whether the caller still waits.
pub(crate) fn with_answers(
    run: &Run,
    is_there: impl Fn() -> bool,
    mut attempt: impl FnMut(Option<&OnceCell<Decision>>) -> Result<Reply>,
) -> Result<Reply> {
    let mut once = None::<Waiting>;
    for _ in 0..MOST_WAITS {
        let unrecorded = OnceCell::new();
        let reply = attempt(Some(&unrecorded));
        let denial = unrecorded.into_inner();
        // A program is judged again once it has started, and a script is read after that.
        let is_done = denial.is_none() && !matches!(reply, Ok(Reply::Exec(_) | Reply::Resume));
        if let Some(waiting) = once.take().filter(|_| is_done) {
            waiting.say_done();
            let _ = waiting.wait();
        }
        let Some(denial) = denial else { return reply };
        let waiting = run.asker().filter(|_| reply.is_err()).and_then(|it| it.ask(&denial).ok());
        match waiting.as_ref().map(|waiting| waiting.wait()) {
            Some(Ok(Some(retry))) => once = waiting.filter(|_| retry == Retry::Once),
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted && is_there() => {
                waiting.into_iter().for_each(Waiting::leave);
                return Err(Errno::INTR);
            }
            _ => {
                run.state.record(&denial);
                return reply;
            }
        }
    }
    attempt(None)
}
