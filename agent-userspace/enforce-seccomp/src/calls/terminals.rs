//! Terminals that a caller reaches without naming them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::PoisonError;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::reply::Reply;
use crate::caller::Call;
use crate::errno::{Result, owned};
use crate::object::{Facts, Object};
use crate::procfs;

/// /dev/tty.
pub(super) const OWN_TERMINAL: (u32, u32) = (5, 0);
/// /dev/ptmx.
pub(super) const NEW_TERMINAL: (u32, u32) = (5, 2);
const PSEUDO_TERMINALS: u32 = 136;

pub(super) fn is_device(facts: &Facts, device: (u32, u32)) -> bool {
    facts.kind == FileType::CharacterDevice && facts.device == device
}

/// Notes which terminal a session takes. Its number alone doesn't say on which `devpts` it is.
pub(super) fn take_control(call: &Call) -> Result<Reply> {
    let open = call.duplicate(call.int(0))?;
    rustix::termios::tcgetattr(&open)?;
    let caller = call.confirm(procfs::stat(call.tid))?;
    if caller.session as u32 != call.process {
        return Err(Errno::PERM);
    }
    // Holding it open would keep its other end from seeing it closed.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let terminal = Object::new(rustix::fs::open(procfs::path_to(&open), flags, Mode::empty())?)?;
    let mut known = call.run.memory.terminals.lock().unwrap_or_else(PoisonError::into_inner);
    // A session loses its terminal when its leader ends.
    known.retain(|&leader, _| cerco_linux::procfs::exists(leader));
    if caller.tty_nr == 0 || call.may_be_nested() && !known.contains_key(&call.process) {
        known.insert(call.process, terminal);
    }
    Ok(Reply::Resume)
}

/// /dev/tty is the caller's terminal, which need not be ours.
pub(super) fn open_own(call: &Call, alias: &Object, flags: OFlags) -> Result<OwnedFd> {
    let caller = call.confirm(procfs::stat(call.tid))?;
    if caller.tty_nr == 0 {
        return Err(Errno::NXIO);
    }
    match call.reopen(alias, flags) {
        opened if caller.session == procfs::stat(std::process::id())?.session => return opened,
        // The caller's own sandbox refuses it.
        Err(Errno::ACCESS) => return Err(Errno::ACCESS),
        _ => {}
    }
    let device = u64::from(caller.tty_nr.cast_unsigned());
    let device = (libc::major(device), libc::minor(device));
    let known = call.run.memory.terminals.lock().unwrap_or_else(PoisonError::into_inner);
    let found = match known.get(&(caller.session as u32)) {
        Some(taken) if is_device(&taken.facts, device) => rustix::io::fcntl_dupfd_cloexec(taken, 0),
        Some(_) if call.may_be_nested() => Err(Errno::NXIO),
        // The session is older than the run, or took its terminal through another device.
        _ => {
            let path = match device {
                (PSEUDO_TERMINALS, number) => format!("/dev/pts/{number}"),
                (major, minor) => format!("/dev/char/{major}:{minor}"),
            };
            rustix::fs::openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        }
    };
    drop(known);
    match found.and_then(Object::new) {
        Ok(terminal) if is_device(&terminal.facts, device) => terminal.reopen(flags),
        _ => Err(Errno::NXIO),
    }
}

/// Opens the other end of a pseudo-terminal, which Landlock keeps the caller from.
pub(super) fn open_peer(call: &Call) -> Result<Reply> {
    let master = Object::new(call.duplicate(call.int(0))?)?;
    if !is_device(&master.facts, NEW_TERMINAL) {
        return Err(Errno::NOTTY);
    }
    let flags = call.int(2);
    let file = call.within_ruleset(|| {
        let flags = flags | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: the request takes flags, and returns a new descriptor.
        unsafe { owned(libc::ioctl(master.fd.as_raw_fd(), libc::TIOCGPTPEER, flags).into()) }
    })?;
    Ok(Reply::File { file, writable: false, close_on_exec: flags & libc::O_CLOEXEC != 0 })
}
