//! A supervisor's two sockets: one takes an operator's orders, one tells the agent its denials.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cerco_core::Builtin;
use cerco_core::event::{Rules, Verdict};
use cerco_guard::session::Session;
use cerco_policy::{Effect, Policy};
use cerco_trace::printable;
use rustix::event::{PollFd, PollFlags};

use super::{Supervisor, recording};
use crate::control::{Order, Reply};

/// The most denials that the agent hears of at once.
const TOLD_AT_ONCE: usize = 200;

/// The most operators that can be in the middle of an order. One more pushes out the oldest.
const OPERATORS: usize = 64;

/// Somebody who may give an order, and has connected.
pub(super) struct Operator {
    stream: UnixStream,
    name: String,
}

impl Operator {
    /// An order is read only once all of it is there, so that a slow client holds nothing up.
    pub(super) fn end_of_order(&self) -> PollFd<'_> {
        PollFd::new(&self.stream, PollFlags::RDHUP)
    }
}

/// Anyone may connect. Who they are is checked afterwards.
pub(super) fn listen(path: &Path) -> Result<UnixListener> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("can't listen at {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A connection that never blocks, and the uid and pid at its other end.
fn accept(listener: &UnixListener) -> Option<(UnixStream, u32, u32)> {
    let (stream, _) = listener.accept().ok()?;
    stream.set_nonblocking(true).ok()?;
    let peer = rustix::net::sockopt::socket_peercred(&stream).ok()?;
    Some((stream, peer.uid.as_raw(), peer.pid.as_raw_pid() as u32))
}

fn reply(mut stream: &UnixStream, reply: &Reply) {
    // In one piece, since each write takes room in the socket's buffer.
    let _ = serde_json::to_vec(reply).map(|text| stream.write_all(&text));
}

impl Supervisor<'_> {
    /// On the portable backend, the supervisor itself connects for the run.
    fn is_inside(&self, pid: u32) -> bool {
        pid == std::process::id() || self.guard.fence.contains(pid)
    }

    pub(super) fn answer_agent(&mut self) {
        let Some((mut stream, ..)) = accept(&self.agent).filter(|&(_, _, pid)| self.is_inside(pid))
        else {
            return;
        };
        let denials = self.trace().and_then(|trace| {
            Ok(trace.denials_after(&trace.run(&self.brief.id)?, self.told, TOLD_AT_ONCE as _)?)
        });
        let Ok(denials) = denials else { return };
        self.told = denials.last().map_or(self.told, |denial| denial.event.seq);
        // The answer fits the socket's buffer, so an agent that doesn't read holds nothing up.
        let _ = stream.write_all(crate::hook::explain(&denials).as_bytes());
    }

    pub(super) fn accept_operator(&mut self) {
        let Some((stream, uid, pid)) = accept(&self.control) else { return };
        let user = self.brief.user;
        let is_operator = (uid == 0 || uid == user.uid)
            && !self.is_inside(pid)
            && !self.guard.fence.in_another_run(pid);
        if !is_operator {
            let refusal = "only root and the user who started the run can control it";
            return reply(&stream, &Err(refusal.to_owned()));
        }
        if self.operators.len() == OPERATORS {
            self.operators.remove(0);
        }
        let name = if uid == user.uid { &user.name } else { "root" };
        self.operators.push(Operator { stream, name: name.to_owned() });
    }

    /// Carries out the order of one of `self.operators`. True if it is to stop the run.
    pub(super) fn take_order(&mut self, operator: usize) -> bool {
        let Operator { stream, name } = self.operators.remove(operator);
        let order = serde_json::from_reader(std::io::Read::take(&stream, 1 << 10));
        let stops = matches!(order, Ok(Order::Stop));
        let done = order.map_err(Into::into).and_then(|order| self.carry_out(order, &name));
        reply(&stream, &done.map_err(|error| format!("{error:#}")));
        stops
    }

    fn carry_out(&mut self, order: Order, author: &str) -> Result<String> {
        let word = match order {
            Order::Allow { seq } => return self.allow(seq, author),
            Order::Reload => return self.reload(author),
            Order::Pause => self.cgroup().freeze(true).map(|()| "pause")?,
            Order::Resume => self.cgroup().freeze(false).map(|()| "resume")?,
            Order::Stop => "stop",
        };
        self.note(
            &format!("{word}, by {author}"),
            Verdict::Allow,
            Rules::Named(vec![format!("control:{word}")]),
        );
        Ok(String::new())
    }

    /// The new version is in the trace before it decides anything.
    fn replace_policy(&self, policy: Policy, author: &str, change: &str) -> Result<()> {
        self.guard.check(&policy)?;
        let version = self.guard.policy().1 + 1;
        ensure!(version <= u16::MAX.into(), "this run's policy has been changed too often");
        self.recording
            .lock()
            .recorder
            .add_policy(recording::describe(&policy, version, author, change))?;
        self.guard.enforce(Arc::new(policy))
    }

    fn reload(&mut self, author: &str) -> Result<String> {
        self.brief.setting.marks = self.guard.policy().0.marks().to_vec();
        let policy =
            self.brief.user.does(|| Policy::load(&self.brief.selection, &self.brief.setting))?;
        self.replace_policy(policy.context("the old policy stays in force")?, author, "reload")?;
        Ok(String::new())
    }

    /// Adds to the policy as it is bound, so edits to its files don't come in unasked.
    fn allow(&mut self, seq: u64, author: &str) -> Result<String> {
        let trace = self.trace()?;
        let event = trace.event(&trace.run(&self.brief.id)?, seq)?;
        ensure!(event.ruling.decision != Verdict::Allow, "event {seq} was allowed");
        if let Some(builtin) = event.ruling.rules.iter().find_map(|id| Builtin::from_id(id)) {
            bail!("no rule can allow this: {}. {}", builtin.id(), builtin.reason());
        }
        let (action, target, current) =
            (event.ruling.action, event.target(), self.guard.policy().0);
        let ask = |policy: &Policy| {
            policy.decide(action, &target, &event.program_path(), self.guard.fence.marks())
        };
        ensure!(!ask(&current).allowed, "the policy now in force allows event {seq}");

        let id = format!("allowed-{}-{seq}", self.brief.id);
        let permit = cerco_policy::write::narrowest_permit(&id, action, &target);
        let text = format!("{}\n{}\n", current.text(), permit.as_deref().unwrap_or_default());
        let widened = Policy::from_bound(&text, current.agent(), current.user())?;
        let ruling = ask(&widened);
        if let Some(forbid) = ruling
            .rules
            .iter()
            .filter_map(|id| widened.rule(id))
            .find(|rule| rule.effect == Effect::Forbid)
        {
            let (id, reason) =
                (printable(forbid.id.as_bytes()), forbid.reason.as_deref().unwrap_or_default());
            let remedy = if ruling.builtin {
                "It is built in."
            } else {
                "Edit it and reload, or start the next run with --drop-rule."
            };
            bail!(
                "the rule {id} forbids this, and a forbid beats any permit. {}\n{remedy}",
                printable(reason.as_bytes())
            );
        }
        let permit = permit
            .filter(|_| ruling.allowed)
            .context("no rule can name exactly this event; write a wider one and reload")?;
        self.replace_policy(widened, author, &format!("allow {seq}"))?;
        self.brief.selection.texts.push((id, permit.clone()));
        Ok(permit)
    }
}
