//! Making TCP connections.

use std::net::SocketAddr;

use cerco_core::{Action, Builtin};
use rustix::io::Errno;

use super::address::real_destination;
use super::judge::{DNS_PORT, Internet};
use super::listeners::Listener;
use super::rules::Use;
use super::sockets::Inet;
use crate::errno::Result;

/// The most destinations that one socket can try. Any of them may be the one that it has.
const MAX_USES: usize = 64;

impl Internet {
    /// Judges a connection to `to`, and has `connect` make it: there, or to the resolver or the proxy.
    pub(crate) fn connect_stream<T>(
        &self,
        socket: Inet<'_>,
        to: SocketAddr,
        process: u32,
        connect: impl FnOnce(SocketAddr) -> Result<T>,
    ) -> Result<T> {
        // Programs connect again to learn how the first attempt went.
        let earlier = self.state().sockets.known.get(&socket.id).and_then(|known| known.target);
        if let Some(target) = earlier.filter(|_| socket.is_in_use()) {
            return connect(target);
        }
        let target = self.permit_stream(socket, to, process)?;
        let local = socket.local()?;
        connect(target).inspect_err(|&errno| {
            if !matches!(errno, Errno::INPROGRESS | Errno::INTR) {
                self.forget_origin(local, target);
            }
        })
    }

    fn permit_stream(&self, socket: Inet<'_>, to: SocketAddr, process: u32) -> Result<SocketAddr> {
        let (state, real) = (&mut *self.state(), real_destination(to));
        let (ports, used) = (state.ports, self.use_of(Action::Connect, socket, real, process));
        let ports = ports.filter(|_| self.is_ours(socket));
        let known = state.sockets.entry(socket)?;
        if known.uses.len() == MAX_USES {
            return Err(Errno::NOBUFS);
        }
        known.shown = None;
        if let Some((resolver, _)) = ports.filter(|_| to.port() == DNS_PORT) {
            let target =
                self.detour(state, (socket, to), (&used, String::new(), true), resolver)?;
            return Ok(*state.sockets.entry(socket)?.target.insert(target));
        }
        let listener = self.listener(state, socket, real)?;
        let used = Use { same_run: listener == Listener::Own, ..used };
        let judged = self.judge(state, &used);
        let (host, needs_proxy) = (judged.host.clone(), judged.is_inspected || judged.checks_name);
        let can_wait =
            state.rules.is_asking && judged.outcome.flags == 0 && listener == Listener::Other;
        if let Some((_, proxy)) = ports.filter(|_| can_wait) {
            let target = self.detour(state, (socket, to), (&used, host, false), proxy)?;
            return Ok(*state.sockets.entry(socket)?.target.insert(target));
        }
        let decision = match listener {
            Listener::Dashboard => self.refusal(judged, Builtin::Dashboard),
            _ if needs_proxy && ports.is_none() && judged.outcome.allowed() => {
                self.refusal(judged, Builtin::ProxyOnly)
            }
            _ => self.decision(judged),
        };
        // A program that waits for its own server tries again only after this error.
        let refused = if listener == Listener::Absent { Errno::CONNREFUSED } else { Errno::PERM };
        self.carry_out(state, &decision).map_err(|_| refused)?;
        let target = match ports.filter(|_| needs_proxy) {
            Some((_, proxy)) => self.detour(state, (socket, to), (&used, host, true), proxy)?,
            None => real,
        };
        self.note_use(state, socket, used)?;
        Ok(*state.sockets.entry(socket)?.target.insert(target))
    }
}
