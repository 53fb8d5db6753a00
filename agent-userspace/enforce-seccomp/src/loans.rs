//! Getting a copy of a caller's descriptor where `pidfd_getfd` is denied, as Docker does by default.
//!
//! The caller is given a socket, and its tracer has it pass the descriptor over that. Its call then
//! starts again, and finds the copy here.

use std::collections::HashMap;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use crate::errno::{RESTART, Result, checked, errno};
use crate::listener::Listener;
use crate::object::Facts;
use crate::tracing::injection::{HARMLESS, Injected, message};
use crate::tracing::orders::{Order, Orders};

/// Whether this host denies `pidfd_getfd`.
pub(crate) fn are_needed() -> bool {
    static IS_DENIED: LazyLock<bool> = LazyLock::new(|| {
        let copy = |own: OwnedFd| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty());
        matches!(
            pidfd_open(getpid(), PidfdFlags::empty()).and_then(copy),
            Err(Errno::PERM | Errno::NOSYS)
        )
    });
    *IS_DENIED
}

/// Whether a descriptor can be passed with the flags that the filter lets through.
pub(crate) fn are_possible() -> bool {
    UnixStream::pair()
        .is_ok_and(|(one, other)| pass(one.as_fd(), &one).and_then(|()| take(&other)).is_ok())
}

/// Does in this process what [`Injected::Pass`] has a caller do.
pub(crate) fn pass(fd: BorrowedFd<'_>, over: &UnixStream) -> Result<()> {
    let mut words = message(0, 0);
    words = message(words.as_ptr() as u64, fd.as_raw_fd());
    // SAFETY: the words are a `msghdr`, which points only into itself.
    checked(unsafe { libc::syscall(libc::SYS_sendmsg, over.as_raw_fd(), words.as_ptr(), HARMLESS) })
        .map(drop)
}

/// The descriptor that comes over `channel`.
pub(crate) fn take(channel: &UnixStream) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        channel,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let first = |message| match message {
        RecvAncillaryMessage::ScmRights(mut passed) => passed.next(),
        _ => None,
    };
    control.drain().find_map(first).ok_or(Errno::BADF)
}

enum Loan {
    Asked(UnixStream),
    Given(OwnedFd),
}

/// By thread and descriptor, until the thread's call has been answered.
#[derive(Default)]
pub(crate) struct Loans(Mutex<HashMap<u32, HashMap<i32, Loan>>>);

impl Loans {
    fn all(&self) -> MutexGuard<'_, HashMap<u32, HashMap<i32, Loan>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A copy of the thread's `fd`, which leads to `file` now. It fails with [`RESTART`] at first.
    pub(crate) fn copy(
        &self,
        (listener, id): (&Listener, u64),
        orders: &Orders,
        (tid, fd): (u32, i32),
        file: &Facts,
    ) -> Result<OwnedFd> {
        let earlier = self.all().get_mut(&tid).and_then(|loans| loans.remove(&fd));
        let given = match earlier {
            Some(Loan::Asked(channel)) => Some(take(&channel).map_err(|_| Errno::IO)?),
            Some(Loan::Given(copy)) => Some(copy),
            None => None,
        };
        let is_current = |copy: &OwnedFd| Facts::at(copy, b"").is_ok_and(|it| it.id == file.id);
        if let Some(given) = given.filter(is_current) {
            let copy = fcntl_dupfd_cloexec(&given, 0);
            self.all().entry(tid).or_default().insert(fd, Loan::Given(given));
            return copy;
        }
        let (ours, theirs) = UnixStream::pair().map_err(errno)?;
        ours.set_nonblocking(true).map_err(errno)?;
        let over = listener.add_descriptor(id, theirs.as_fd())?;
        for call in [Injected::Pass(fd, over), Injected::Close(over)] {
            // A debugger has the thread.
            orders.give(Order::Inject(tid, call)).then_some(()).ok_or(Errno::PERM)?;
        }
        self.all().entry(tid).or_default().insert(fd, Loan::Asked(ours));
        Err(RESTART)
    }

    pub(crate) fn end(&self, tid: u32) {
        if are_needed() {
            self.all().remove(&tid);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    use rustix::net::{SendFlags, SocketAddrUnix, sendto};

    use super::*;

    #[test]
    fn the_flags_pass_a_descriptor_and_send_no_datagram() {
        assert!(are_possible());
        let flags = [SendFlags::from_bits_retain(HARMLESS as u32), SendFlags::empty()];
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let (socket, mut data) = (UdpSocket::bind(address).unwrap(), [0; 8]);
            for (text, flags) in [&b"passed"[..], b"plain"].into_iter().zip(flags) {
                let _ = sendto(&socket, text, flags, &socket.local_addr().unwrap());
            }
            assert_eq!(socket.recv(&mut data).unwrap(), 5, "{address}");
        }
        let name = format!("cerco-test-{}", std::process::id());
        let socket =
            UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let to = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
        assert_eq!(
            flags.map(|flags| sendto(&socket, b"x", flags, &to)),
            [Err(Errno::OPNOTSUPP), Ok(1)]
        );
    }
}
