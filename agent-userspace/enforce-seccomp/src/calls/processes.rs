//! Keeps signals, tracing and new processes inside the run.
//!
//! Landlock already refuses tracing, and signals since Linux 6.12. The checks here record those
//! refusals, and stand in for it on older kernels.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;

use cerco_core::Builtin;
use cerco_linux::procfs::{exists, processes};
use rustix::io::Errno;

use super::numbers::NEW_NAMESPACES;
use super::reply::{DONE, Reply};
use super::{namespaces, restrictions};
use crate::caller::Call;
use crate::errno::{Result, checked, errno};
use crate::naming::Area;
use crate::object::Object;
use crate::procfs;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PERF_FLAG_PID_CGROUP: u64 = 4;
const PIDFD_SIGNAL_PROCESS_GROUP: u32 = 4;

pub(super) fn clone(call: &Call) -> Result<Reply> {
    if call.int(0) & (libc::CLONE_FILES | libc::CLONE_THREAD) == libc::CLONE_FILES {
        call.run.tables_shared.store(true, Ordering::SeqCst);
    }
    if call.unsigned(0) & NEW_NAMESPACES == 0 { Ok(Reply::Resume) } else { namespaces::make(call) }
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
    if !call.rights.is_powerless() {
        call.run.identity.vary();
    }
    Ok(Reply::Resume)
}

pub(super) const PRCTLS: &[u32] = &[
    libc::PR_CAPBSET_DROP as u32,
    libc::PR_SET_SECUREBITS as u32,
    libc::PR_SET_DUMPABLE as u32,
    libc::PR_GET_DUMPABLE as u32,
];

pub(super) fn prctl(call: &Call) -> Result<Reply> {
    match call.int(0) {
        libc::PR_SET_DUMPABLE => restrictions::set_dumpable(call),
        libc::PR_GET_DUMPABLE => restrictions::get_dumpable(call),
        _ => change_credentials(call),
    }
}

/// Whether no pid that the caller gives can lead a signal out of the run.
pub(super) fn kernel_confines_signals(call: &Call) -> Result<bool> {
    Ok(call.run.signals_scoped || call.pid_namespace()?.is_some())
}

fn is_inside(call: &Call, pid: u32) -> bool {
    call.is_own(pid) || call.run.contains(pid)
}

fn refuse(call: &Call, verb: &str, target: std::fmt::Arguments<'_>) -> Errno {
    call.refuse_system(&format!("{verb} {target}"), Builtin::OutsideProcess, Errno::PERM)
}

/// Resumes a call that takes a pid in a register, if that process is in the run.
fn reach(call: &Call, pid: i32, verb: &str) -> Result<Reply> {
    // A pid namespace that the run made shows no other process.
    if call.pid_namespace()?.is_some() { Ok(Reply::Resume) } else { reach_ours(call, pid, verb) }
}

/// The same, for a call that the kernel refuses if the process isn't dumpable.
pub(super) fn inspect(call: &Call, pid: i32, verb: &str) -> Result<Reply> {
    let resume = reach(call, pid, verb)?;
    if pid > 0 && call.run.tags.any_hidden() {
        let ours = Some(call.our_id(pid as u32)?).filter(|&pid| exists(pid));
        check_shown(call, ours.ok_or(Errno::SRCH)?)?;
    }
    Ok(resume)
}

fn check_shown(call: &Call, pid: u32) -> Result<()> {
    if !call.is_own(pid) && call.run.tags.is_hidden(pid) { Err(Errno::PERM) } else { Ok(()) }
}

/// [`reach`] for a pid as we count them.
fn reach_ours(call: &Call, pid: i32, verb: &str) -> Result<Reply> {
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
    if call.pid_namespace()?.is_some() { Ok(Reply::Resume) } else { signal_ours(call, pid, signal) }
}

fn signal_ours(call: &Call, pid: i32, signal: i32) -> Result<Reply> {
    match u32::try_from(pid) {
        // Signal 0 only asks whether the process is there, and the error says that it is.
        Ok(pid @ 1..) if signal == 0 && !is_inside(call, pid) && exists(pid) => Err(Errno::PERM),
        _ => reach_ours(call, pid, "signal"),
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
        // Its own group may have members outside its pid namespace.
        0 => Some(procfs::stat(call.tid)?.pgrp as u32),
        _ if call.pid_namespace()?.is_some() => return Ok(Reply::Resume),
        -1 => None,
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
    } else if !kernel_confines_signals(call)? && members(call, Some(group))?.1 {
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
    signal_ours(call, pid, number)?;
    if call.run.signals_scoped {
        return Ok(Reply::Resume);
    }
    if flags & PIDFD_SIGNAL_PROCESS_GROUP != 0 && members(call, Some(pid as u32))?.1 {
        return Err(refuse(call, "signal", format_args!("process group {pid}")));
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
    // Another thread could put a hidden process's pidfd in its place.
    if call.run.tags.any_hidden() && !call.is_alone() {
        return Err(call.unmediated("pidfd_getfd with several threads", Errno::PERM));
    }
    let pid = process_behind(call, call.int(0))?.1;
    let resume = reach_ours(call, pid, "take a descriptor from")?;
    check_shown(call, pid as u32).map(|()| resume)
}

pub(super) fn prlimit(call: &Call) -> Result<Reply> {
    let only_reads = call.word(2) == 0;
    if only_reads {
        return Ok(Reply::Resume);
    }
    let resume = reach(call, call.int(0), "set the limits of")?;
    if call.unsigned(1) == libc::RLIMIT_LOCKS {
        return restrictions::set_lock_limit(call, call.word(2), call.word(3));
    }
    Ok(resume)
}

pub(super) fn perf_event_open(call: &Call) -> Result<Reply> {
    if call.int(1) < 0 || call.word(4) & PERF_FLAG_PID_CGROUP != 0 {
        return Err(refuse(call, "profile", format_args!("every process")));
    }
    inspect(call, call.int(1), "profile")
}
