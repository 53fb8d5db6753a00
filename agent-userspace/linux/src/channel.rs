//! Typed messages, with descriptors, between two of cerco's processes.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the largest policy, and for the largest datagram.
const MAX_BYTES: u32 = 256 << 20;
/// Room for as many descriptors as the kernel passes at once.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(253));

/// One end of a Unix stream. Each message is its length, and then its `postcard` encoding.
pub struct Channel {
    stream: UnixStream,
    /// Held from a request to its answer.
    turn: Mutex<()>,
}

/// The descriptors that came with a message.
#[derive(Default)]
pub struct Descriptors(pub Vec<OwnedFd>);

impl Descriptors {
    /// Fails unless there are exactly `N`.
    pub fn take<const N: usize>(self) -> Result<[OwnedFd; N]> {
        self.0.try_into().map_err(|all: Vec<_>| anyhow!("{} descriptors came, not {N}", all.len()))
    }
}

/// What [`Channel::serve`] sends back for a request that succeeded.
pub struct Answer {
    body: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Answer {
    /// `value`, with no descriptor.
    pub fn of(value: impl Serialize) -> Result<Self> {
        Self::with(value, [])
    }

    /// `value`, and `descriptors` beside it.
    pub fn with(
        value: impl Serialize,
        descriptors: impl IntoIterator<Item = OwnedFd>,
    ) -> Result<Self> {
        let body = postcard::to_stdvec(&Ok::<_, ()>(value))?;
        Ok(Self { body, descriptors: descriptors.into_iter().collect() })
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self { stream: socket.into(), turn: Mutex::default() }
    }
}

impl Channel {
    /// One end, and the other for passing on.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(one, other)| (OwnedFd::from(one).into(), other.into()))
    }

    /// Answers requests on a thread of its own, until the end that this gives is closed.
    pub fn answering<T: DeserializeOwned>(
        answer: impl Fn(T, Descriptors) -> Result<Answer> + Send + 'static,
    ) -> io::Result<OwnedFd> {
        let (ours, theirs) = Self::pair()?;
        std::thread::Builder::new().spawn(move || while ours.serve(&answer).is_ok() {})?;
        Ok(theirs)
    }

    /// Sends a message that gets no answer.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(io::Error::other)?, descriptors)
    }

    fn send_bytes(&self, body: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits =
            descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
        if !fits || body.len() > MAX_BYTES as usize {
            return Err(ErrorKind::InvalidInput.into());
        }
        let length = (body.len() as u32).to_ne_bytes();
        let mut rest = &mut [IoSlice::new(&length), IoSlice::new(body)][..];
        while !rest.is_empty() {
            let sent = retry_on_intr(|| sendmsg(self, rest, &mut control, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut rest, sent);
            control.clear();
        }
        Ok(())
    }

    /// Waits for a message. Fails once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Descriptors)> {
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let first = retry_on_intr(|| {
            recvmsg(self, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        })?;
        let mut descriptors = Descriptors::default();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                descriptors.0.extend(passed);
            }
        }
        (&self.stream).read_exact(&mut length[first.bytes..])?;
        let length = Some(u32::from_ne_bytes(length)).filter(|&length| length <= MAX_BYTES);
        let mut body = vec![0; length.ok_or(ErrorKind::InvalidData)? as usize];
        (&self.stream).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }

    /// Sends a request, and waits for the answer. Threads take turns.
    pub fn call<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(T, Descriptors)> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (answer, descriptors) = (self.send(request, descriptors))
            .and_then(|()| self.receive::<Result<T, String>>())
            .context("another of cerco's processes has ended")?;
        Ok((answer.map_err(anyhow::Error::msg)?, descriptors))
    }

    /// [`Self::call`], with no descriptors either way.
    pub fn ask<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T> {
        self.call(request, &[]).map(|(answer, _)| answer)
    }

    /// Answers one request. Fails if the other end is closed, or has sent something else.
    pub fn serve<T: DeserializeOwned>(
        &self,
        answer: impl FnOnce(T, Descriptors) -> Result<Answer>,
    ) -> io::Result<()> {
        let (request, descriptors) = self.receive()?;
        match answer(request, descriptors) {
            Ok(Answer { body, descriptors }) => {
                self.send_bytes(&body, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))
            }
            Err(error) => self.send(&Err::<(), _>(format!("{error:#}")), &[]),
        }
    }

    /// Has the other end see this one closed, whoever else has a copy of it.
    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn carries_long_messages_descriptors_and_errors() {
        let (client, server) = Channel::pair().unwrap();
        let server = Channel::from(server);
        let thread = std::thread::spawn(move || {
            let echo =
                |words: Vec<u32>, passed: Descriptors| Answer::with(words, passed.take::<1>()?);
            std::iter::from_fn(|| server.serve(echo).ok()).count()
        });
        let (words, mut file) = (Vec::from_iter(0..500_000), tempfile::tempfile().unwrap());
        let (echoed, passed) = client.call::<Vec<u32>>(&words, &[file.as_fd()]).unwrap();
        file.write_all(b"shared").unwrap();
        assert_eq!(echoed, words);
        assert_eq!(rustix::fs::fstat(&passed.0[0]).unwrap().st_size, 6);
        let refusal = client.ask::<Vec<u32>>(&[0_u8]).unwrap_err();
        assert_eq!(refusal.to_string(), "0 descriptors came, not 1");

        (&client.stream).write_all(&u32::MAX.to_ne_bytes()).unwrap();
        assert_eq!(thread.join().unwrap(), 2, "a length past the limit ends the talk");
    }
}
