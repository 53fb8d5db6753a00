//! The kernel's keyrings, System V IPC and message queues, which a user's processes share.

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::{MutexGuard, PoisonError};

use cerco_core::event::Resource;
use cerco_core::{Action, IPC, KEYRING};
use rustix::io::Errno;

use super::reply::Reply;
use crate::caller::Call;
use crate::errno::{Result, checked, owned};

/// Each kind of object is known by the number of the call that makes it.
pub(super) const MEMORY: i64 = libc::SYS_shmget;
pub(super) const SEMAPHORES: i64 = libc::SYS_semget;
pub(super) const QUEUE: i64 = libc::SYS_msgget;

/// Neither can be used without being changed, so both rights are needed.
fn permit_use(call: &Call, path: &str) -> Result<()> {
    permit(call, [Action::Read, Action::Write], path.as_bytes())
}

fn permit(call: &Call, actions: impl IntoIterator<Item = Action>, path: &[u8]) -> Result<()> {
    actions.into_iter().try_for_each(|action| call.enact(call.ask(action, Resource::file(path))?))
}

pub(super) fn keys(call: &Call) -> Result<Reply> {
    permit_use(call, KEYRING).map(|()| Reply::Resume)
}

/// In a namespace that the run made, every object is its own.
fn has_own_namespace(call: &Call) -> Result<bool> {
    let theirs = rustix::fs::fstat(call.follow_link(format_args!("ns/ipc"))?)?;
    Ok(theirs.st_ino != rustix::fs::stat("/proc/self/ns/ipc")?.st_ino)
}

fn own<'a>(call: &'a Call) -> MutexGuard<'a, HashSet<(i64, i32)>> {
    call.run.memory.ipc.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes or finds an object. It is done here, since only the result tells which happened.
pub(super) fn get(call: &Call, kind: i64) -> Result<Reply> {
    if has_own_namespace(call)? {
        return Ok(Reply::Resume);
    }
    let flags = call.int(if kind == QUEUE { 1 } else { 2 });
    let attempt = |flags: i32| {
        let second = if kind == QUEUE { flags as u64 } else { call.word(1) };
        // SAFETY: these calls take only numbers.
        checked(unsafe { libc::syscall(kind, call.int(0), second, flags) })
    };
    let mut made = own(call);
    let found = loop {
        if flags & libc::IPC_CREAT != 0 || call.int(0) == libc::IPC_PRIVATE {
            match attempt(flags | libc::IPC_EXCL) {
                Err(Errno::EXIST) if flags & libc::IPC_EXCL == 0 => {}
                new => {
                    return new.inspect(|id| _ = made.insert((kind, *id as i32))).map(Reply::Value);
                }
            }
        }
        match attempt(flags & !libc::IPC_CREAT) {
            Err(Errno::NOENT) if flags & libc::IPC_CREAT != 0 => {}
            found => break found?,
        }
    };
    if !made.contains(&(kind, found as i32)) {
        permit_use(call, IPC)?;
    }
    Ok(Reply::Value(found))
}

/// A call whose first argument is an object's id.
pub(super) fn operate(call: &Call, kind: i64) -> Result<Reply> {
    let is_own = own(call).contains(&(kind, call.int(0)));
    if !is_own && !has_own_namespace(call)? {
        permit_use(call, IPC)?;
    }
    Ok(Reply::Resume)
}

pub(super) fn control(call: &Call, kind: i64) -> Result<Reply> {
    const IPC_64: i32 = 0x100;
    let command = call.int(if kind == SEMAPHORES { 2 } else { 1 }) & !IPC_64;
    // The request for the system's totals, and the two that take a place in its table for an id.
    let (totals, by_place) = match kind {
        MEMORY => (14, [13, 15]),
        SEMAPHORES => (19, [18, 20]),
        _ => (12, [11, 13]),
    };
    if command == libc::IPC_INFO || command == totals || has_own_namespace(call)? {
        return Ok(Reply::Resume);
    }
    if by_place.contains(&command) {
        return permit_use(call, IPC).map(|()| Reply::Resume);
    }
    let reply = operate(call, kind)?;
    // Ids come round again.
    if command == libc::IPC_RMID {
        own(call).remove(&(kind, call.int(0)));
    }
    Ok(reply)
}

/// A POSIX queue is a file in a filesystem that need not be mounted.
pub(super) fn open_queue(call: &Call) -> Result<Reply> {
    if has_own_namespace(call)? {
        return Ok(Reply::Resume);
    }
    let (name, flags) = (call.read_path(call.word(0))?, call.int(1));
    let needs = [
        (Action::Create, flags & libc::O_CREAT != 0),
        (Action::Read, flags & libc::O_ACCMODE != libc::O_WRONLY),
        (Action::Write, flags & libc::O_ACCMODE != libc::O_RDONLY),
    ];
    let actions = needs.into_iter().filter(|need| need.1).map(|need| need.0);
    permit(call, actions, &[b"/dev/mqueue/", &name[..]].concat())?;
    let limits = (call.word(3) != 0).then(|| call.read::<[i64; 8]>(call.word(3))).transpose()?;
    let limits = limits.as_ref().map_or(std::ptr::null(), |it| it.as_ptr());
    let name = CString::new(name).map_err(|_| Errno::INVAL)?;
    call.adopt_umask()?;
    // SAFETY: the kernel reads the name and the limits, and returns a new descriptor.
    let file = unsafe {
        owned(libc::syscall(libc::SYS_mq_open, name.as_ptr(), flags, call.word(2), limits))
    }?;
    Ok(Reply::File { file, writable: false, close_on_exec: true })
}
