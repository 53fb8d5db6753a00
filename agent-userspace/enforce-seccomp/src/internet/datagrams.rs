//! Sending datagrams, and connecting the sockets that do.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cerco_core::event::{Decision, Verdict};
use cerco_core::{Action, Builtin, Protocol};
use rustix::io::Errno;
use rustix::net::SendFlags;

use super::address::{canonical, real_destination};
use super::descriptors;
use super::judge::{DNS_PORT, Internet, State};
use super::listeners::Listener;
use super::rules::Use;
use super::sockets::Inet;
use crate::errno::Result;
use crate::loans;

/// How long the sink's thread outlasts the run.
const TICK: Duration = Duration::from_secs(1);
/// How long a socket that the run has closed stays open, if we have had to keep a copy.
const SHORT_TICK: Duration = Duration::from_millis(50);

impl Internet {
    /// Where the datagram for `to` is to go. `None` if it is dropped without a word.
    pub(crate) fn permit_datagram(
        &self,
        socket: Inet<'_>,
        to: SocketAddr,
        process: u32,
    ) -> Result<Option<SocketAddr>> {
        let state = &mut *self.state();
        let (used, listener) = self.describe(state, socket, to, process)?;
        if let Some(resolver) = self.resolver_for(state, socket, to) {
            return self
                .detour(state, (socket, to), (&used, String::new(), true), resolver)
                .map(Some);
        }
        let sent = Some((used.clone(), state.epoch));
        if state.sockets.entry(socket)?.sent != sent {
            let decision = self.decide_datagram(state, &used);
            match self.carry_out(state, &decision) {
                // A server that answers a client of the run, which has just gone, must not get an error.
                Err(_) if listener == Listener::Absent && !is_builtin(&decision) => {
                    return Ok(None);
                }
                result => result?,
            }
            state.sockets.entry(socket)?.sent = sent;
        }
        Ok(Some(real_destination(to)))
    }

    /// Connects a datagram socket, or with `None` undoes that.
    pub(crate) fn connect_datagrams(
        &self,
        socket: Inet<'_>,
        to: Option<SocketAddr>,
        process: u32,
    ) -> Result<()> {
        let state = &mut *self.state();
        let Some(to) = to else {
            rustix::net::connect_unspec(socket.fd)?;
            *state.sockets.entry(socket)? = Default::default();
            return Ok(());
        };
        let (used, _) = self.describe(state, socket, to, process)?;
        if let Some(resolver) = self.resolver_for(state, socket, to) {
            let target =
                self.detour(state, (socket, to), (&used, String::new(), true), resolver)?;
            return rustix::net::connect(socket.fd, &target);
        }
        // Whatever has an effect on the run waits until something is really sent.
        let decision = self.decide_datagram(state, &used);
        let is_plain = decision.verdict == Verdict::Allow && decision.gained == 0 && to.port() != 0;
        if !is_plain && socket.protocol == Protocol::Udp && self.is_ours(socket) {
            return self.connect_to_sink(state, socket, used, to);
        }
        self.carry_out(state, &decision)?;
        self.connect_directly(state, socket, used, to)
    }

    fn connect_directly(
        &self,
        state: &mut State,
        socket: Inet<'_>,
        used: Use,
        to: SocketAddr,
    ) -> Result<()> {
        let known = state.sockets.entry(socket)?;
        rustix::net::connect(socket.fd, &real_destination(to))?;
        (known.sent, known.shown) = (Some((used.clone(), state.epoch)), None);
        known.uses.clear();
        self.note_use(state, socket, used)
    }

    fn resolver_for(&self, state: &State, socket: Inet<'_>, to: SocketAddr) -> Option<u16> {
        let is_lookup = to.port() == DNS_PORT && socket.protocol == Protocol::Udp;
        state.ports.filter(|_| is_lookup && self.is_ours(socket)).map(|(resolver, _)| resolver)
    }

    fn describe(
        &self,
        state: &mut State,
        socket: Inet<'_>,
        to: SocketAddr,
        process: u32,
    ) -> Result<(Use, Listener)> {
        let mut to = real_destination(to);
        match socket.protocol {
            // The run's servers may answer it.
            Protocol::Udp => {
                state.listeners.note_own(Protocol::Udp, socket.bound()?.port(), socket.id.1)
            }
            _ => to.set_port(0),
        }
        let listener = self.listener(state, socket, to)?;
        let used = self.use_of(Action::Connect, socket, to, process);
        Ok((Use { same_run: listener == Listener::Own, ..used }, listener))
    }

    fn decide_datagram(&self, state: &State, used: &Use) -> Decision {
        match self.judge(state, used) {
            judged if judged.outcome.allowed() && judged.is_inspected => {
                self.refusal(judged, Builtin::ProxyOnly)
            }
            judged => self.decision(judged),
        }
    }

    /// Judges what reaches the sink, on a thread of its own.
    pub(crate) fn watch_sink(self: &Arc<Self>) -> std::io::Result<()> {
        let (weak, [v4, v6]) =
            (Arc::downgrade(self), self.sink.receivers().map(|it| it.try_clone()));
        let (v4, v6) = (v4?, v6?);
        let tick = if loans::are_needed() { SHORT_TICK } else { TICK };
        let watch = move || {
            crate::wake::block_other_signals();
            while let Some(internet) =
                (cerco_linux::wait_for([&v4, &v6], Some(tick)), Weak::upgrade(&weak)).1
            {
                internet.empty_sink();
                descriptors::release_closed(&internet.tree, &mut internet.state().sockets);
            }
        };
        std::thread::Builder::new().name("sink".into()).spawn(watch).map(drop)
    }

    /// Judges what the sink holds now.
    pub(crate) fn empty_sink(&self) {
        let mut data = vec![0; 1 << 16];
        for receiver in self.sink.receivers() {
            // Held from the receiving on, so that whoever has it next finds all recorded.
            while let state = &mut *self.state()
                && let Ok((length, from)) = receiver.recv_from(&mut data)
            {
                let _ = self.judge_sunk(state, canonical(from), &data[..length]);
            }
        }
    }

    /// If the datagram is permitted, its socket gets the connection that it asked for.
    fn judge_sunk(&self, state: &mut State, from: SocketAddr, data: &[u8]) -> Result<()> {
        let (id, used, to) = state.sunk.get(&from).cloned().ok_or(Errno::SRCH)?;
        let same_run = from.is_ipv4() == used.address.is_ipv4()
            && state.listeners.find(Protocol::Udp, from, used.address)? == Listener::Own;
        let used = Use { same_run, ..used };
        let decision = self.decide_datagram(state, &used);
        self.carry_out(state, &decision)?;
        let copy = descriptors::find(&self.tree, &state.sockets, [id.0].into()).pop();
        let is_waiting = |socket: &Inet<'_>| {
            let shown = state.sockets.known.get(&id).map(|known| (known.shown, known.uses.last()));
            socket.id == id
                && shown.is_some_and(|(shown, last)| {
                    shown.is_some_and(|it| it.0 == to) || last == Some(&used)
                })
        };
        match copy.as_ref().and_then(|it| Inet::of(it.as_fd()).ok()).filter(is_waiting) {
            Some(socket) => {
                self.connect_directly(state, socket, used, to)?;
                rustix::net::send(socket.fd, data, SendFlags::DONTWAIT).map(drop)
            }
            None => {
                self.sink.forward(real_destination(to), data);
                Ok(())
            }
        }
    }
}

fn is_builtin(decision: &Decision) -> bool {
    matches!(decision.rules, cerco_core::event::Rules::Builtin(_))
}
