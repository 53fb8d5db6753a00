//! Finds the tool call behind a process or an event. Being at the same time is never enough.
//!
//! | It is | Its call is the one that |
//! |---|---|
//! | a new program of the agent's | gave that command; all that descends from it keeps that call |
//! | something that the agent does itself | is open, and names that file or host |
//! | something that an MCP server does | is the only one open on that server, or names that file |

use std::collections::VecDeque;

use cerco_core::story::{Call, Clues, Fate, Outcome, Step, Thread, command_print};
use cerco_core::{Action, last_part};

use crate::cause::{Cause, Owner};
use crate::{Attempt, Detail, escape, unescape};

const MOST_CALLS: usize = 256;
/// How many of a program's arguments could be a call's command or pattern.
const MOST_ARGUMENTS: usize = 1024;

/// A call that may yet cause something.
struct Expected {
    number: u64,
    thread: Thread,
    /// Whose the process is that the model sent it to.
    maker: Owner,
    server: String,
    /// Its paths are absolute, and in the trace's form.
    clues: Clues,
    /// Whether its result is yet to be sent.
    is_open: bool,
    has_started: bool,
}

#[derive(Default)]
pub(super) struct Causes {
    /// Oldest first.
    calls: VecDeque<Expected>,
    /// Each MCP server's name, and the print of its command.
    servers: Vec<(String, u64)>,
    /// The call whose verdict is the next to come.
    last_call: Option<u64>,
    has_tools: bool,
    /// Whether a call may have been missed.
    has_holes: bool,
}

/// `path` from `workspace`, without any `.` or `..`.
fn absolute(path: &str, workspace: &str) -> String {
    let whole = format!(
        "{}/{}",
        if path.starts_with('/') { "" } else { workspace },
        escape(path.as_bytes())
    );
    let mut parts = Vec::new();
    for part in whole.split('/').filter(|part| !["", "."].contains(part)) {
        match part {
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.iter().flat_map(|part| ["/", part]).collect()
}

/// Whether doing `action` to `path` is part of working on `named`.
fn is_about(named: &str, action: Action, path: &str) -> bool {
    let below = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
    };
    // A new version is written beside the old, under a longer name.
    let is_draft = || {
        let [(folder, name), (own_folder, own)] =
            [path, named].map(|it| it.rsplit_once('/').unwrap_or_default());
        let rest =
            name.strip_prefix(own).or(name.strip_prefix('.').and_then(|it| it.strip_prefix(own)));
        folder == own_folder && rest.is_some_and(|rest| rest.contains("tmp"))
    };
    path == named
        || is_draft()
        || (action == Action::Read && below(path, named))
        || (action == Action::Create && below(named, path))
}

impl Causes {
    /// Takes a step from a process of `maker`'s.
    pub(super) fn add(&mut self, step: &Step, maker: Owner, workspace: &str) {
        self.last_call = None;
        match step {
            Step::Server { name, command } => self.servers.push((name.clone(), *command)),
            Step::Prompt(prompt) => {
                self.has_tools |= prompt.has_tools;
                self.calls.retain(|call| call.is_open);
            }
            Step::Turn(turn) => {
                self.has_holes |= turn.outcome == Outcome::Unread && !turn.api.is_empty()
            }
            Step::Call(Call { number, thread, server, fate, clues, .. }) => {
                (self.last_call, self.has_tools) = (Some(*number), true);
                if *fate == Fate::Passed {
                    let paths = clues.paths.iter().map(|path| absolute(path, workspace)).collect();
                    let (clues, server) = (Clues { paths, ..clues.clone() }, server.clone());
                    self.calls.drain(..(self.calls.len() + 1).saturating_sub(MOST_CALLS));
                    self.calls.push_back(Expected {
                        number: *number,
                        thread: *thread,
                        maker,
                        server,
                        clues,
                        is_open: true,
                        has_started: false,
                    });
                }
            }
            // A script may start its command after it has answered.
            Step::Result { call } => self.calls.retain_mut(|it| {
                it.is_open &= it.number != *call;
                it.is_open || (!it.has_started && !it.clues.commands.is_empty())
            }),
        }
    }

    pub(super) fn note_gap(&mut self) {
        self.has_holes = true;
    }

    /// Whether the run has had any step, or is set up for some.
    pub(super) fn is_in_use(&self) -> bool {
        self.has_tools || !self.servers.is_empty()
    }

    /// Whose a process of `owner`'s is once it runs `command`. `chosen` gives the model's own
    /// command in that, in the trace's form, if the agent has wrapped one.
    pub(super) fn owner_after(
        &mut self,
        owner: Owner,
        (command, arguments): (&[u8], &[Vec<u8>]),
        chosen: impl FnOnce() -> Option<String>,
    ) -> Owner {
        let is_awaited = |call: &Expected| call.maker == owner && !call.clues.commands.is_empty();
        if !self.calls.iter().any(is_awaited) && (owner != Owner::Agent || self.servers.is_empty())
        {
            return owner;
        }
        let whole = command_print(
            [last_part(command)].into_iter().chain(arguments.iter().map(Vec::as_slice)),
        );
        if let Some(place) =
            self.servers.iter().position(|it| it.1 == whole && owner == Owner::Agent)
        {
            return Owner::Server(place);
        }
        let prints = match chosen() {
            Some(chosen) => vec![command_print([unescape(&chosen)])],
            None => arguments
                .iter()
                .take(MOST_ARGUMENTS)
                .map(|it| command_print([it]))
                .chain([whole])
                .collect(),
        };
        let fits = |call: &&mut Expected| {
            is_awaited(call) && call.clues.commands.iter().any(|it| prints.contains(it))
        };
        let mut found = Vec::from_iter(self.calls.iter_mut().filter(fits));
        let rank = |call: &Expected| (call.is_open, !call.has_started);
        let best = found.iter().map(|call| rank(call)).max();
        found.retain(|call| Some(rank(call)) == best);
        // Equal commands of one conversation are alike in all but their number.
        let is_ambiguous = found.windows(2).any(|pair| pair[0].thread != pair[1].thread);
        match found.first_mut().filter(|_| !is_ambiguous) {
            Some(call) => {
                call.has_started = true;
                Owner::Call(call.number)
            }
            None => owner,
        }
    }

    /// `needs_a_call` says whether an agent does this only for its model.
    pub(super) fn of(
        &self,
        owner: Owner,
        attempt: &Attempt<'_>,
        needs_a_call: impl FnOnce() -> bool,
    ) -> Cause {
        if attempt.action == Action::Tool {
            return self.last_call.map_or(Cause::None, Cause::Call);
        }
        let host = match attempt.detail {
            Some(Detail::Endpoint { host, .. } | Detail::Http { host, .. }) => host,
            Some(Detail::Name { .. }) => attempt.resource,
            _ => "",
        };
        let names_it = |call: &&Expected| {
            call.clues.paths.iter().any(|named| is_about(named, attempt.action, attempt.resource))
                || call.clues.hosts.iter().any(|named| named == host)
        };
        let server = if let Owner::Server(place) = owner { self.servers.get(place) } else { None };
        let open = self.calls.iter().filter(|call| call.is_open);
        let mut found = Vec::from_iter(open.filter(|call| match server {
            Some((name, _)) => call.server == *name,
            None => call.maker == owner && names_it(call),
        }));
        let has_candidates = !found.is_empty();
        if found.len() > 1 {
            found.retain(names_it);
        }
        if found.len() > 1 {
            found.retain(|call| call.clues.paths.iter().any(|named| named == attempt.resource));
        }
        let is_agents = matches!(owner, Owner::Agent | Owner::Server(_));
        match found[..] {
            [only] => Cause::Call(only.number),
            _ if is_agents
                && !has_candidates
                && self.has_tools
                && !self.has_holes
                && needs_a_call() =>
            {
                Cause::Unexplained
            }
            _ => owner.cause(),
        }
    }
}
