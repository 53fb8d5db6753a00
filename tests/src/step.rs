//! A line for the actor, with what should come of it under guard.

use crate::Backend;

/// Without a guard, every step must succeed, unless [`Step::unguarded`] says otherwise.
#[derive(Clone)]
pub struct Step {
    pub(crate) line: String,
    pub(crate) unguarded: Option<String>,
    pub(crate) guarded: Answer,
    pub(crate) events: Vec<Expected>,
    pub(crate) needs_root: bool,
}

#[derive(Clone)]
pub(crate) enum Answer {
    AsUnguarded,
    AnySuccess,
    OneOf(Vec<String>),
    /// One of these errnos, from any operation of the line.
    FailureAnywhere(&'static [&'static str]),
}

/// An event. An empty field matches anything, `a|b` either, and `a*` whatever starts so.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expected {
    pub(crate) decision: &'static str,
    pub(crate) action: String,
    pub(crate) resource: String,
    pub(crate) rule: String,
    pub(crate) optional: bool,
}

/// Gives the same answer as without a guard.
pub fn allowed(line: impl Into<String>) -> Step {
    let (line, guarded) = (line.into(), Answer::AsUnguarded);
    Step { line, unguarded: None, guarded, events: Vec::new(), needs_root: false }
}

/// Fails with `errno`, guarded or not.
pub fn fails(line: impl Into<String>, errno: &str) -> Step {
    allowed(line).unguarded(errno)
}

/// Fails with `EACCES`, and is recorded as a denial of `action` on `resource`.
///
/// A resource that starts with `./` or `~` is a path in the scene.
pub fn denied(line: impl Into<String>, action: &str, resource: &str) -> Step {
    allowed(line).answers(&["EACCES"]).with_event("deny", action, resource)
}

/// Fails with `EACCES` or `EPERM`, and is recorded under a built-in `rule`.
pub fn refused(line: impl Into<String>, rule: &str) -> Step {
    allowed(line).refused(rule)
}

impl Step {
    /// See [`refused`].
    pub fn refused(mut self, rule: &str) -> Self {
        self.guarded = Answer::FailureAnywhere(&["EACCES", "EPERM"]);
        self.with_event("deny", "", "").by(rule)
    }

    pub fn with_event(mut self, decision: &'static str, action: &str, resource: &str) -> Self {
        let (action, resource) = (action.to_owned(), resource.to_owned());
        self.events.push(Expected { decision, action, resource, ..Expected::default() });
        self
    }

    /// Is recorded as allowed.
    pub fn recorded(self, action: &str, resource: &str) -> Self {
        self.with_event("allow", action, resource)
    }

    /// The event last given names this rule.
    pub fn by(mut self, rule: &str) -> Self {
        self.events.last_mut().unwrap().rule = rule.to_owned();
        self
    }

    /// The event last given is missing if the kernel or cerco has another reason to refuse first.
    pub fn if_reached(mut self) -> Self {
        self.events.last_mut().unwrap().optional = true;
        self
    }

    /// Under guard, the answer is one of these.
    pub fn answers(mut self, answers: &[&str]) -> Self {
        self.guarded = Answer::OneOf(answers.iter().map(|&answer| answer.to_owned()).collect());
        self
    }

    /// Succeeds, with text that differs from run to run.
    pub fn varying(mut self) -> Self {
        self.guarded = Answer::AnySuccess;
        self
    }

    pub fn unguarded(mut self, answer: &str) -> Self {
        self.unguarded = Some(answer.to_owned());
        self
    }

    /// The kernel lets only root do this, so only root's run tries it.
    pub fn as_root(mut self) -> Self {
        self.needs_root = true;
        self
    }

    pub fn calls(&self, call: &str) -> bool {
        self.line.split(' ').any(|word| word == call)
    }

    /// What the `portable` backend does instead.
    pub fn on_portable(self, change: impl FnOnce(Self) -> Self) -> Self {
        if Backend::is_portable() { change(self) } else { self }
    }

    /// What the `rootless` backend does instead.
    pub fn on_rootless(self, change: impl FnOnce(Self) -> Self) -> Self {
        if Backend::is_rootless() { change(self) } else { self }
    }

    /// The `portable` backend can't judge some call of this line, so it refuses it.
    pub fn beyond_portable(self) -> Self {
        self.on_portable(|step| {
            let guarded = Answer::FailureAnywhere(&["EACCES", "ENOSYS", "EPERM"]);
            let step = Self { guarded, events: Vec::new(), ..step };
            step.with_event("deny", "", "").by("builtin:*")
        })
    }
}
