//! Telling a dry run's overlay of a folder that is about to be renamed.

use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::object::Object;

/// Called with the folder's path, while the rename waits.
pub type BeforeMove = Arc<dyn Fn(&Path) + Send + Sync>;

/// The calls that rename, but for x86's oldest. Each starts with a descriptor and a path from it.
pub(crate) const RENAMES_AT: [i64; 2] =
    [if cfg!(target_arch = "x86_64") { 264 } else { 38 }, libc::SYS_renameat2];

/// The folder that a stopped call would rename, if it is one.
pub(crate) fn folder_of(call: &libc::seccomp_notif) -> Option<Object> {
    let (start, address) = match call.data.args {
        [start, path, ..] if RENAMES_AT.contains(&call.data.nr.into()) => (start as i32, path),
        #[cfg(target_arch = "x86_64")]
        [path, ..] if i64::from(call.data.nr) == libc::SYS_rename => (libc::AT_FDCWD, path),
        _ => return None,
    };
    let copy = |at, buffer: &mut [u8]| crate::remote::read(call.pid, at, buffer);
    let path = crate::remote::read_string(copy, address, libc::PATH_MAX as usize).ok()?;
    let (link, limits) = match start {
        _ if path.starts_with(b"/") => ("root".into(), ResolveFlags::IN_ROOT),
        libc::AT_FDCWD => ("cwd".into(), ResolveFlags::NO_MAGICLINKS),
        number => (format!("fd/{number}"), ResolveFlags::NO_MAGICLINKS),
    };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let start =
        rustix::fs::open(format!("/proc/{}/{link}", call.pid), flags, Mode::empty()).ok()?;
    let folder = rustix::fs::openat2(start, path, flags | OFlags::NOFOLLOW, Mode::empty(), limits);
    folder.and_then(Object::new).ok()
}
