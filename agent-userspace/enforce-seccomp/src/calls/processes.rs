//! Keeps signals, tracing and new processes inside the run.
//!
//! Landlock already refuses tracing, and signals since Linux 6.12. The checks here record those
//! refusals, and stand in for it on older kernels.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;

use cerco_core::Builtin;
use cerco_linux::procfs::{exists, processes};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::numbers::NEW_NAMESPACES;
use super::reply::{DONE, Reply};
use crate::caller::Call;
use crate::errno::{Result, checked, errno};
use crate::naming::Area;
use crate::object::Object;
use crate::procfs;

pub(super) const NEW_NAMESPACE: &str = "new namespace";

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PERF_FLAG_PID_CGROUP: u64 = 4;
const PIDFD_SIGNAL_PROCESS_GROUP: u32 = 4;

pub(super) fn clone(call: &Call) -> Result<Reply> {
    if call.unsigned(0) & NEW_NAMESPACES != 0 {
        return Err(call.refuse_system(NEW_NAMESPACE, Builtin::Unsupported, Errno::PERM));
    }
    call.run.tables_shared.store(true, Ordering::SeqCst);
    Ok(Reply::Resume)
}

/// Its flags are in memory, where they could change. Programs fall back to `clone`.
pub(super) fn clone3(call: &Call) -> Result<Reply> {
    if call.read::<u64>(call.word(0)).is_ok_and(|flags| flags & CLONE_INTO_CGROUP != 0) {
        call.refuse_system("clone into a cgroup", Builtin::Cgroup, Errno::NOSYS);
    }
    Err(Errno::NOSYS)
}

/// For a call that takes `count` ids, where -1 means no change.
pub(super) fn change_ids(call: &Call, count: usize, current: &[u32; 4]) -> Result<Reply> {
    // Ids that differ among themselves have been noted already.
    if (0..count).any(|index| ![u32::MAX, current[0]].contains(&call.unsigned(index))) {
        call.run.identity.vary();
    }
    Ok(Reply::Resume)
}

pub(super) fn change_credentials(call: &Call) -> Result<Reply> {
    call.run.identity.vary();
    Ok(Reply::Resume)
}

pub(super) fn prctl(call: &Call) -> Result<Reply> {
    match (call.int(0), call.word(1)) {
        // Without the capability, we could read no later call of a process that isn't dumpable.
        (libc::PR_SET_DUMPABLE, 0) if !call.rights.has(CapabilitySet::SYS_PTRACE) => Ok(DONE),
        (libc::PR_SET_DUMPABLE, _) => Ok(Reply::Resume),
        _ => change_credentials(call),
    }
}

fn is_inside(call: &Call, pid: u32) -> bool {
    call.is_own(pid) || call.run.contains(pid)
}

fn refuse(call: &Call, verb: &str, target: std::fmt::Arguments<'_>) -> Errno {
    call.refuse_system(&format!("{verb} {target}"), Builtin::OutsideProcess, Errno::PERM)
}

/// Resumes a call that takes a pid in a register, if that process is in the run.
pub(super) fn reach(call: &Call, pid: i32, verb: &str) -> Result<Reply> {
    match u32::try_from(pid) {
        Ok(pid @ 1..) if !is_inside(call, pid) => Err(if exists(pid) {
            refuse(call, verb, format_args!("process {pid}"))
        } else {
            Errno::SRCH
        }),
        _ => Ok(Reply::Resume),
    }
}

pub(super) fn signal(call: &Call, pid: i32, signal: i32) -> Result<Reply> {
    match u32::try_from(pid) {
        // Signal 0 only asks whether the process is there, and the error says that it is.
        Ok(pid @ 1..) if signal == 0 && !is_inside(call, pid) && exists(pid) => Err(Errno::PERM),
        _ => reach(call, pid, "signal"),
    }
}

/// The run's processes in `group`, or in any group, and whether there are others too.
fn members(call: &Call, group: Option<u32>) -> Result<(Vec<u32>, bool)> {
    let (inside, outside): (Vec<_>, Vec<_>) = processes()
        .map_err(errno)?
        .filter(|&pid| {
            group.is_none_or(|group| procfs::stat(pid).is_ok_and(|it| it.pgrp as u32 == group))
        })
        .partition(|&pid| is_inside(call, pid));
    Ok((inside, outside.into_iter().any(exists)))
}

pub(super) fn kill(call: &Call) -> Result<Reply> {
    let number = call.int(1);
    let group = match call.int(0) {
        pid @ 1.. => return signal(call, pid, number),
        -1 => None,
        0 => Some(procfs::stat(call.tid)?.pgrp as u32),
        group => Some(group.unsigned_abs()),
    };
    let (mut inside, others) = members(call, group)?;
    inside.retain(|&pid| group.is_some() || pid != call.process);
    match (group, inside.is_empty(), others) {
        (_, true, false) => Err(Errno::SRCH),
        (_, true, true) if number == 0 => Err(Errno::PERM),
        (Some(group), true, true) => {
            Err(refuse(call, "signal", format_args!("process group {group}")))
        }
        (None, true, true) => Err(refuse(call, "signal", format_args!("every process"))),
        (Some(_), false, false) => Ok(Reply::Resume),
        _ if call.run.signals_scoped => Ok(Reply::Resume),
        _ => {
            // SAFETY: the call takes numbers.
            let send = |pid: u32| checked(unsafe { libc::kill(pid as i32, number) });
            let results = call.confirm(Ok(inside))?.into_iter().map(send);
            results.reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(Reply::Value)
        }
    }
}

/// Refuses to make a process, or a group if negative, the target of a descriptor's signals unless
/// it is wholly inside the run.
pub(super) fn check_signal_target(call: &Call, target: i32) -> Result<()> {
    let group = target.unsigned_abs();
    if target >= 0 {
        reach(call, target, "signal").map(drop)
    } else if !call.run.signals_scoped && members(call, Some(group))?.1 {
        Err(refuse(call, "signal", format_args!("process group {group}")))
    } else {
        Ok(())
    }
}

/// The caller's pidfd or folder in /proc, and the process behind it.
fn process_behind(call: &Call, fd: i32) -> Result<(OwnedFd, i32)> {
    let handle = Object::new(call.duplicate(fd)?)?;
    let pid = match call.run.namer.name(&handle)?.area {
        Area::Process(pid) => pid,
        Area::Anonymous => procfs::pid_behind(&handle)?,
        _ => return Err(Errno::BADF),
    };
    Ok((handle.fd, pid as i32))
}

pub(super) fn pidfd_send_signal(call: &Call) -> Result<Reply> {
    let (number, flags) = (call.int(1), call.unsigned(3));
    if call.int(0) < 0 && call.run.signals_scoped {
        // Newer kernels have numbers that stand for the caller itself.
        return Ok(Reply::Resume);
    }
    let (handle, pid) = process_behind(call, call.int(0))?;
    signal(call, pid, number)?;
    if call.run.signals_scoped {
        return Ok(Reply::Resume);
    }
    if flags & PIDFD_SIGNAL_PROCESS_GROUP != 0 {
        check_signal_target(call, -pid)?;
    }
    if call.is_alone() && process_behind(call, call.int(0))?.1 == pid {
        return Ok(Reply::Resume);
    }
    let info: Option<[u64; 16]> =
        (call.word(2) != 0).then(|| call.read(call.word(2))).transpose()?;
    let info = info.as_ref().map_or(std::ptr::null(), |info| info.as_ptr());
    // SAFETY: `info` is null or as large as a `siginfo_t`.
    checked(unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, handle.as_raw_fd(), number, info, flags)
    })?;
    Ok(DONE)
}

pub(super) fn pidfd_getfd(call: &Call) -> Result<Reply> {
    reach(call, process_behind(call, call.int(0))?.1, "take a descriptor from")
}

pub(super) fn prlimit(call: &Call) -> Result<Reply> {
    let only_reads = call.word(2) == 0;
    if only_reads { Ok(Reply::Resume) } else { reach(call, call.int(0), "set the limits of") }
}

pub(super) fn perf_event_open(call: &Call) -> Result<Reply> {
    if call.int(1) < 0 || call.word(4) & PERF_FLAG_PID_CGROUP != 0 {
        return Err(refuse(call, "profile", format_args!("every process")));
    }
    reach(call, call.int(1), "profile")
}
