//! What the front and the supervisor tell each other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::Exit;

#[derive(Clone, Copy)]
pub(super) enum Message {
    /// To the front: the process that its signals are for.
    RelayTo(i32),
    /// From the front, before it stops itself with this signal.
    Stopping(i32),
    /// From the front, afterwards.
    Continued,
    /// From the front, how the command ended. To the front, how it is to end.
    Exit(Exit),
    /// The other side has no more to say.
    Closed,
}

pub(super) struct Channel(OwnedFd);

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (one, other) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    /// If the other side is gone, [`Self::receive`] says so.
    pub(super) fn send(&self, message: Message) {
        let words: [i32; 2] = match message {
            Message::Closed => [0, 0],
            Message::RelayTo(pid) => [1, pid],
            Message::Stopping(signal) => [2, signal],
            Message::Continued => [3, 0],
            Message::Exit(Exit::Code(code)) => [4, code.into()],
            Message::Exit(Exit::Signal(signal)) => [5, signal],
        };
        let _ = rustix::net::send(&self.0, bytemuck::bytes_of(&words), SendFlags::NOSIGNAL);
    }

    /// Doesn't wait.
    pub(super) fn receive(&self) -> Option<Message> {
        let mut words = [0_i32; 2];
        let buffer = bytemuck::bytes_of_mut(&mut words);
        if rustix::net::recv(&self.0, buffer, RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
            return None;
        }
        Some(match words {
            [1, pid] => Message::RelayTo(pid),
            [2, signal] => Message::Stopping(signal),
            [3, _] => Message::Continued,
            [4, code] => Message::Exit(Exit::Code(code as u8)),
            [5, signal] => Message::Exit(Exit::Signal(signal)),
            _ => Message::Closed,
        })
    }
}
