//! `openat2` with `O_PATH`.
//!
//! Such a descriptor can't be handed over. Nor can the call resume, since its flags are in memory
//! and could change. So the caller is made to call `openat`, whose flags are in a register.

use std::os::unix::ffi::OsStringExt;
use std::sync::mpsc;

use rustix::fs::{OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};

use super::reply::Reply;
use crate::caller::Call;
use crate::errno::Result;
use crate::inner_mounts::join;
use crate::object::Object;
use crate::procfs;
use crate::resolve::Location;
use crate::tracing::orders::Order;
use crate::tracing::ptrace::{self, Stop};
use crate::tracing::substitute::Substitute;
use crate::tracing::tree::Tree;

pub(super) fn open(call: &Call, location: &Location, flags: OFlags) -> Result<Reply> {
    let refuse = || call.unmediated("openat2 with O_PATH", Errno::NOSYS);
    // The kernel walks the path again, with no limits, and the run must not change it meanwhile.
    let opening = (!location.limits.is_empty()).then(|| call.run.memory.names.write());
    let mut path = None;
    if opening.is_some() {
        let object = call.find(location, flags)?;
        // Some runtimes give their threads stacks with no room to spare.
        let is_single = procfs::threads(call.tid).count() == 1;
        path = Some(plain_path(call, &object).filter(|_| is_single).ok_or_else(refuse)?);
    }
    let substitute = Substitute::new(path, flags.bits().into(), [call.word(1), call.word(2)]);
    let is_made = match call.run.tree().filter(|tree| tree.traced(call.tid).is_some()) {
        Some(tree) => through_tracer(call, tree, substitute),
        None => by_tracing(call, substitute),
    };
    if is_made { Ok(Reply::Given) } else { Err(refuse()) }
}

fn through_tracer(call: &Call, tree: &Tree, substitute: Substitute) -> bool {
    let (unfinished, finished) = mpsc::channel();
    let is_taken =
        tree.orders.give(Order::Substitute(call.tid, Box::new((substitute, unfinished))));
    if is_taken {
        call.listener.restart(call.id);
        let _ = finished.recv();
    }
    is_taken
}

/// False if a debugger has the caller.
fn by_tracing(call: &Call, mut substitute: Substitute) -> bool {
    if ptrace::seize(call.tid, 0).is_err() {
        return false;
    }
    let is_caller = call.confirm(Ok(())).is_ok();
    let _ = ptrace::request(libc::PTRACE_INTERRUPT, call.tid, 0);
    call.listener.restart(call.id);
    loop {
        let (tid, stop) = match retry_on_intr(ptrace::wait) {
            Err(_) | Ok((_, Stop::Ended(_))) => return true,
            Ok(stopped) => stopped,
        };
        if is_caller && !substitute.step(tid, stop) {
            let _ = ptrace::request(libc::PTRACE_SYSCALL, tid, 0);
        } else if ptrace::request(libc::PTRACE_DETACH, tid, stop.signal()).is_ok() {
            return true;
        }
    }
}

/// A path with no link on the way that leads to `object`, from the call's folder or from the root.
fn plain_path(call: &Call, object: &Object) -> Option<Vec<u8>> {
    let start = call.int(0);
    let relative = call
        .anchor(start)
        .and_then(Object::new)
        .ok()
        .and_then(|start| Some(join(".".as_ref(), &object.path_from(&start)?)));
    let leads_there = |path: &Vec<u8>| {
        let location = call.place(start, path.clone(), ResolveFlags::NO_SYMLINKS);
        let found = location.and_then(|location| call.find(&location, OFlags::NOFOLLOW));
        found.is_ok_and(|found| found.facts.is_at(&object.facts))
    };
    let paths = relative.into_iter().chain(call.path_from_root(object));
    paths.map(|path| path.into_os_string().into_vec()).find(leads_there)
}
