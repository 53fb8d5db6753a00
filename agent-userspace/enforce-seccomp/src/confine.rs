//! Confines the run's first process, and passes its listener to the supervisor.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::calls::rootless;
use crate::errno::{Result, checked, owned};
use crate::filter::{self, Variant};
use crate::listener::{Listener, filter_flags};
use crate::run::Run;
use crate::{credentials, landlock, loans};

/// What the child needs.
pub(crate) struct Confinement {
    ruleset: OwnedFd,
    signals_scoped: bool,
    is_rootless: bool,
    channel: UnixStream,
    supervisor: Pid,
    supervisor_end: RawFd,
}

impl Confinement {
    pub(crate) fn new(ours: &UnixStream, theirs: UnixStream, run: &Run) -> anyhow::Result<Self> {
        Ok(Self {
            ruleset: landlock::build()?,
            signals_scoped: run.signals_scoped,
            is_rootless: run.tree().is_some(),
            channel: theirs,
            supervisor: rustix::process::getpid(),
            supervisor_end: ours.as_raw_fd(),
        })
    }

    pub(crate) fn apply(&self) -> Result<()> {
        let pid = rustix::process::getpid();
        if pid == self.supervisor {
            return Err(Errno::INVAL);
        }
        // SAFETY: this is the fork's copy, whose owner never runs here. Closing it lets the read
        // below end if the supervisor dies.
        unsafe { libc::close(self.supervisor_end) };
        let privileged = credentials::shed_capabilities()?;
        // SAFETY: the call takes a descriptor and no memory.
        checked(unsafe {
            libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0)
        })?;
        let first_pid = self.signals_scoped.then(|| pid.as_raw_pid() as u32 - 1);
        let mut filter = if self.is_rootless { rootless::filter() } else { Vec::new() };
        filter.extend(filter::assemble(Variant { privileged, first_pid }));
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads `program`, and returns a new descriptor.
        let listener = unsafe {
            owned(libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                filter_flags(),
                &raw const program,
            ))
        }?;
        // `sendmsg` is mediated by now, so the supervisor fetches the descriptor itself.
        let offer = [pid.as_raw_pid(), listener.as_raw_fd()];
        retry_on_intr(|| rustix::io::write(&self.channel, bytemuck::bytes_of(&offer)))?;
        if loans::are_needed() {
            loans::pass(listener.as_fd(), &self.channel)?;
        }
        match retry_on_intr(|| rustix::io::read(&self.channel, &mut [0]))? {
            0 => Err(Errno::CONNABORTED),
            _ => Ok(()),
        }
    }
}

/// Waits for the child's offer. Returns its listener and its pid.
pub(crate) fn accept(mut channel: &UnixStream) -> io::Result<(Listener, u32)> {
    let mut offer = [0_i32; 2];
    channel.read_exact(bytemuck::bytes_of_mut(&mut offer))?;
    let [pid, fd] = offer;
    if loans::are_needed() {
        return Ok((Listener::new(loans::take(channel)?), pid as u32));
    }
    let child = pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    Ok((Listener::new(pidfd_getfd(child, fd, PidfdGetfdFlags::empty())?), pid as u32))
}

/// Lets the child go on.
pub(crate) fn release(mut channel: &UnixStream) -> io::Result<()> {
    channel.write_all(&[0])
}
