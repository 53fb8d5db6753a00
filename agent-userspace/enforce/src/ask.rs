//! Holding an operation while a person is asked about it.
//!
//! Whoever holds it sends a [`Wish`] with one end of a new socket pair. A byte on that pair says
//! that the policy has changed, and its end says no. Either side can go away at any time.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use cerco_core::Action;
use cerco_core::event::{Decision, Resource};
use cerco_linux::{Channel, wait_for};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

/// An operation that no rule permits, and none forbids.
#[derive(Serialize, Deserialize)]
pub struct Wish {
    pub pid: u32,
    pub action: Action,
    pub resource: Resource,
    /// Of the policy that said so.
    pub policy_version: u32,
}

/// Why an operation is worth judging again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// The policy has changed.
    Changed,
    /// The same, but only until the operation [is done](Waiting::say_done).
    Once,
}

/// The way to a supervisor that has a person to ask.
pub struct Asker(Mutex<Channel>);

impl From<OwnedFd> for Asker {
    fn from(channel: OwnedFd) -> Self {
        Self(Mutex::new(channel.into()))
    }
}

impl Asker {
    /// Asks about a denial that has had no effect yet.
    pub fn ask(&self, denial: &Decision) -> io::Result<Waiting> {
        let Decision { process, action, resource, policy_version, .. } = denial.clone();
        let (ours, theirs) = UnixStream::pair()?;
        let wish = Wish { pid: process.pid, action, resource, policy_version };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).send(&wish, &[theirs.as_fd()])?;
        Ok(Waiting(ours))
    }
}

fn send(stream: &UnixStream, byte: u8) -> bool {
    rustix::net::send(stream, &[byte], SendFlags::NOSIGNAL | SendFlags::DONTWAIT).is_ok()
}

fn receive(mut stream: &UnixStream) -> io::Result<Option<u8>> {
    let mut byte = [0];
    Ok((stream.read(&mut byte)? == 1).then_some(byte[0]))
}

/// The end of whoever holds the operation.
pub struct Waiting(UnixStream);

impl AsFd for Waiting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Waiting {
    /// None means no. A signal ends the wait with an error.
    pub fn wait(&self) -> io::Result<Option<Retry>> {
        Ok(receive(&self.0)?
            .map(|it| if it == Retry::Once as u8 { Retry::Once } else { Retry::Changed }))
    }

    /// Says that a permit for one use is no longer needed. [`Self::wait`] then returns once it is gone.
    pub fn say_done(&self) {
        send(&self.0, 0);
    }

    /// Stops waiting with no record, since the operation may be made again.
    pub fn leave(self) {
        self.say_done();
    }
}

/// The supervisor's end. Dropping it says no.
pub struct Waiter(UnixStream);

impl From<OwnedFd> for Waiter {
    fn from(end: OwnedFd) -> Self {
        Self(end.into())
    }
}

impl AsFd for Waiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Waiter {
    /// False if it has gone.
    pub fn release(&self, retry: Retry) -> bool {
        send(&self.0, retry as u8)
    }

    /// Says no, and leaves the other end to close when it has recorded that.
    pub fn refuse(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    /// Whether it has spoken or closed by `deadline`.
    pub fn has_ended(&self, deadline: Instant) -> bool {
        wait_for([self], Some(deadline.saturating_duration_since(Instant::now())))
    }

    /// Whether it has said by `deadline` that it is done, or that it leaves.
    pub fn has_spoken(&self, deadline: Instant) -> bool {
        self.has_ended(deadline) && receive(&self.0).is_ok_and(|byte| byte.is_some())
    }
}
