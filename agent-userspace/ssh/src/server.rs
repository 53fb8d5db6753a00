//! Accepts a run's connections, and carries their requests.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::grant::Grant;
use crate::session::{Event, Outside, Session};
use crate::wire;

const MOST_CONNECTIONS: usize = 64;

/// Records what the process with this id caused. False if that failed.
type Record<'a> = &'a (dyn Fn(u32, Event) -> bool + Sync);

struct Connection<'a> {
    agents: Vec<Option<UnixStream>>,
    pid: u32,
    record: Record<'a>,
}

impl Outside for Connection<'_> {
    fn ask(&mut self, agent: usize, request: &[u8]) -> Option<Vec<u8>> {
        wire::ask(self.agents.get(agent)?.as_ref()?, request).ok()
    }

    fn record(&mut self, event: Event) -> bool {
        (self.record)(self.pid, event)
    }
}

/// Serves `listener` for as long as it works.
pub fn serve(listener: &UnixListener, grant: &Grant, record: Record<'_>) {
    let open = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for stream in listener.incoming().map_while(Result::ok) {
            let peer = rustix::net::sockopt::socket_peercred(&stream);
            let pid = peer.map_or(0, |peer| peer.pid.as_raw_pid() as u32);
            let talk = move || {
                talk(&stream, grant, pid, record);
                open.fetch_sub(1, Relaxed);
            };
            if open.fetch_add(1, Relaxed) >= MOST_CONNECTIONS
                || std::thread::Builder::new().spawn_scoped(scope, talk).is_err()
            {
                open.fetch_sub(1, Relaxed);
                record(pid, Event::refusal("a connection, since too many are open"));
            }
        }
    });
}

fn talk(stream: &UnixStream, grant: &Grant, pid: u32, record: Record<'_>) {
    let agents = grant.agents.iter().map(|socket| UnixStream::connect(socket).ok()).collect();
    let mut session = Session::new(grant, Connection { agents, pid, record });
    let end = loop {
        if let Err(error) =
            wire::receive(stream).and_then(|it| wire::send(stream, &session.answer(&it)))
        {
            break error;
        }
    };
    if end.kind() == ErrorKind::InvalidData {
        session.outside.record(Event::refusal("a request that is too long"));
    }
}
