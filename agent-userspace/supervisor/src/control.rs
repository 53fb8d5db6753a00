//! The control protocol: orders to a run in progress, from the command line or the dashboard.
//!
//! A client connects to the socket in the run's folder, writes one [`Order`] as JSON, closes its
//! side, and reads one [`Reply`]. Questions go the other way as the reply to [`Order::Questions`].

use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use cerco_enforce_bpf::Runtime;
use cerco_helper::protocol::CONTROL_SOCKET;
use cerco_linux::{User, at_socket};
use cerco_project::Grant;
use cerco_trace::Run;
use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, UCred};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::question::Answer;

/// The most operators that can be in the middle of an order. One more pushes out the oldest.
const OPERATORS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(60);

/// What a supervisor is asked. It may be an older build's, so variants are only added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Permit what this event was denied.
    Allow {
        seq: u64,
    },
    Reload,
    Pause,
    Resume,
    Stop,
    /// Permit this for the rest of the run, and perhaps `save` it in the project's settings.
    Grant {
        grant: Grant,
        save: bool,
    },
    /// Gives [`crate::question::Questions`] as JSON. Whoever asks is present for a few seconds.
    Questions,
    Answer {
        question: u64,
        answer: Answer,
    },
    /// Take a checkpoint, and give its number.
    Checkpoint {
        name: Option<String>,
    },
}

/// Text to show, or why the order wasn't carried out.
pub type Reply = Result<String, String>;

/// The folder of the run `id`: in the user's own, if it has no root.
fn folder(id: &str) -> PathBuf {
    let own = User::caller().map(|user| Runtime::at(user.record_folder()).run_folder(id));
    own.ok().filter(|own| own.exists()).unwrap_or_else(|| Runtime::find().run_folder(id))
}

fn socket(id: &str) -> PathBuf {
    folder(id).join(CONTROL_SOCKET)
}

/// Whether `run` has a supervisor on this host that takes orders from this process.
pub fn reaches(run: &Run) -> bool {
    let user = rustix::process::geteuid();
    // The id becomes part of a path, and the trace may be someone else's.
    run.id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && (user.is_root() || user.as_raw() == run.uid)
        && socket(&run.id).exists()
}

/// Gives an order to the run `id`.
pub fn send(id: &str, order: Order) -> Result<Reply> {
    let stream = post(id, &order)
        .map_err(|error| anyhow!("run {id} has no supervisor on this host to ask: {error}"))?;
    reply_on(&stream, PATIENCE).with_context(|| format!("run {id}'s supervisor didn't answer"))
}

/// Gives an order without waiting, even if the supervisor is stopped and has a full backlog.
pub(crate) fn post(id: &str, order: &Order) -> std::io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    at_socket(&socket(id), |path| Ok(rustix::net::connect(&stream, &SocketAddrUnix::new(path)?)?))?;
    let mut stream = UnixStream::from(stream);
    stream.set_nonblocking(false)?;
    // A supervisor that refuses us may close before it has read, and its reply says why.
    let _ = stream.write_all(&serde_json::to_vec(order)?);
    let _ = stream.shutdown(Shutdown::Write);
    Ok(stream)
}

pub(crate) fn reply_on(stream: &UnixStream, patience: Duration) -> Option<Reply> {
    stream.set_read_timeout(Some(patience)).ok()?;
    serde_json::Deserializer::from_reader(BufReader::new(stream)).into_iter().next()?.ok()
}

/// Waits until the run `id` has been cleaned up.
pub fn wait_for_end(id: &str) {
    let (folder, deadline) = (folder(id), Instant::now() + PATIENCE);
    while folder.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The supervisor's side of the socket. Nothing here blocks.
pub(crate) struct Server {
    listener: UnixListener,
    /// Those who may give an order and have connected, with their names and processes.
    operators: Vec<(UnixStream, String, Pid)>,
}

/// An order, and the way to answer it.
pub(crate) struct Received {
    pub(crate) order: serde_json::Result<Order>,
    pub(crate) author: String,
    pub(crate) pid: Pid,
    stream: UnixStream,
}

impl Server {
    pub(crate) fn new(listener: UnixListener) -> Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, operators: Vec::new() })
    }

    /// What to wait for. An order is read only once all of it is there.
    pub(crate) fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let operators =
            self.operators.iter().map(|(stream, ..)| PollFd::new(stream, PollFlags::RDHUP));
        operators.chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    /// Deals with the `index`th of what is watched. `name` gives that of whoever may give orders.
    pub(crate) fn take(
        &mut self,
        index: usize,
        name: impl Fn(UCred) -> Option<String>,
    ) -> Option<Received> {
        if index < self.operators.len() {
            let (stream, author, pid) = self.operators.remove(index);
            let text = std::io::Read::take(BufReader::new(&stream), 32 << 10);
            return Some(Received { order: serde_json::from_reader(text), author, pid, stream });
        }
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        let peer = rustix::net::sockopt::socket_peercred(&stream).ok()?;
        match name(peer) {
            Some(name) => self.operators.push((stream, name, peer.pid)),
            None => reply(
                &stream,
                &Err("only root and the user who started the run can control it".into()),
            ),
        }
        self.operators.drain(..self.operators.len().saturating_sub(OPERATORS));
        None
    }
}

impl Received {
    pub(crate) fn answer(self, result: Result<String>) {
        reply(&self.stream, &result.map_err(|error| format!("{error:#}")));
    }
}

fn reply(mut stream: &UnixStream, reply: &Reply) {
    // In one piece, since each write takes room in the socket's buffer.
    let _ = serde_json::to_vec(reply).map(|text| stream.write_all(&text));
}
