//! Mounts in a namespace of the run's own.
//!
//! Landlock lets the caller mount nothing, so a stand-in does it, from arguments that were read once.
//! Binding changes no file's name, so only new filesystems matter.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use cerco_core::Builtin;
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, UnmountFlags,
};

use super::namespaces::require_own;
use super::reply::{DONE, Reply};
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::inner_mounts::Fresh;
use crate::object::Object;
use crate::remote::PAGE;

const PROPAGATION: u64 = libc::MS_SHARED | libc::MS_PRIVATE | libc::MS_SLAVE | libc::MS_UNBINDABLE;

/// The filesystems that a run may mount, and the kind of namespace that each describes. The first
/// three start empty.
const FILESYSTEMS: [(&str, Option<&str>); 7] = [
    ("tmpfs", None),
    ("ramfs", None),
    ("devpts", None),
    ("proc", Some("pid")),
    ("sysfs", Some("net")),
    ("mqueue", Some("ipc")),
    ("cgroup2", Some("cgroup")),
];

/// The flags of `mount` that belong to a mount, and those that belong to its filesystem.
const ATTRIBUTES: [(u64, MountAttrFlags); 8] = [
    (libc::MS_RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY),
    (libc::MS_NOSUID, MountAttrFlags::MOUNT_ATTR_NOSUID),
    (libc::MS_NODEV, MountAttrFlags::MOUNT_ATTR_NODEV),
    (libc::MS_NOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC),
    (libc::MS_NOATIME, MountAttrFlags::MOUNT_ATTR_NOATIME),
    (libc::MS_STRICTATIME, MountAttrFlags::MOUNT_ATTR_STRICTATIME),
    (libc::MS_NODIRATIME, MountAttrFlags::MOUNT_ATTR_NODIRATIME),
    (libc::MS_NOSYMFOLLOW, MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW),
];
const OPTIONS: [(u64, &str); 4] = [
    (libc::MS_RDONLY, "ro"),
    (libc::MS_SYNCHRONOUS, "sync"),
    (libc::MS_DIRSYNC, "dirsync"),
    (libc::MS_LAZYTIME, "lazytime"),
];

/// Makes one system call in the caller's mount namespace. It names our descriptors by [`path_to`].
fn change(call: &Call, work: impl FnOnce() -> Result<()> + Send) -> Result<Reply> {
    // The stand-in's root need have no /proc.
    let procfs = rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let stand_in = call.stand_in(&["mnt"], call.root()?)?;
    let work = || stand_in.run(|| rustix::process::fchdir(&procfs).and_then(|()| work()));
    let _making = call.run.memory.names.read();
    call.run.namer.inner.change(|| call.within_ruleset(work)).map(|()| DONE)
}

fn path_to(object: &Object) -> CString {
    CString::new(format!("self/fd/{}", object.fd.as_raw_fd())).unwrap_or_default()
}

fn find(call: &Call, address: u64, flags: i32) -> Result<Object> {
    call.find_at(AT_FDCWD, call.read_path(address)?, flags)
}

fn optional_text(call: &Call, address: u64) -> Result<Vec<u8>> {
    if address == 0 { Ok(Vec::new()) } else { call.read_string(address, PAGE as usize) }
}

/// For what acts on a filesystem itself, and so on the host unless it is the run's own.
fn require_private(call: &Call, object: &Object) -> Result<()> {
    match call.run.namer.fresh(object)? {
        Some(Fresh::Private) => Ok(()),
        _ => Err(call.refuse_system("remount", Builtin::Mount, Errno::PERM)),
    }
}

pub(super) fn mount(call: &Call) -> Result<Reply> {
    require_own(call, "mount", Builtin::Mount)?;
    let mut flags = call.word(3);
    if flags & libc::MS_MGC_MSK == libc::MS_MGC_VAL {
        flags &= !libc::MS_MGC_MSK;
    }
    let has = |bits| flags & bits != 0;
    let target = find(call, call.word(1), 0)?;
    let (mut source, mut options) = (None, CString::default());
    if has(libc::MS_REMOUNT) {
        if !has(libc::MS_BIND) {
            require_private(call, &target)?;
            options = CString::new(optional_text(call, call.word(4))?).unwrap_or_default();
        }
    } else if has(libc::MS_BIND) || has(libc::MS_MOVE) && !has(PROPAGATION) {
        let path = Some(optional_text(call, call.word(0))?).filter(|path| !path.is_empty());
        source = Some(call.find_at(AT_FDCWD, path.ok_or(Errno::INVAL)?, 0)?);
    } else if !has(PROPAGATION) {
        return attach(call, &make(call, flags)?, &target, MoveMountFlags::empty());
    }
    let (from, to) = (source.as_ref().map(path_to).unwrap_or_default(), path_to(&target));
    change(call, || {
        let options = if options.is_empty() { std::ptr::null() } else { options.as_ptr().cast() };
        // SAFETY: each pointer is null or leads to a C string. With no type, nothing new is mounted.
        checked(unsafe {
            libc::mount(from.as_ptr(), to.as_ptr(), std::ptr::null(), flags, options)
        })
        .map(drop)
    })
}

/// The entry of [`FILESYSTEMS`] whose name is at `address`.
fn permitted_kind(call: &Call, address: u64) -> Result<(&'static str, Option<&'static str>)> {
    let name = Some(optional_text(call, address)?).filter(|name| !name.is_empty());
    let name = name.ok_or(Errno::INVAL)?;
    FILESYSTEMS.into_iter().find(|kind| kind.0.as_bytes() == name).ok_or_else(|| {
        let text = format!("mount {}", String::from_utf8_lossy(&name));
        call.refuse_system(&text, Builtin::Mount, Errno::PERM)
    })
}

/// Makes a filesystem, and notes it before the run can reach it.
fn make(call: &Call, flags: u64) -> Result<Object> {
    let (kind, namespace) = permitted_kind(call, call.word(2))?;
    let (source, text) = (optional_text(call, call.word(0))?, optional_text(call, call.word(4))?);
    let named = OPTIONS.iter().filter(|option| flags & option.0 != 0);
    let options = named.map(|option| option.1.as_bytes()).chain(text.split(|&byte| byte == b','));
    let attributes = ATTRIBUTES.iter().filter(|attribute| flags & attribute.0 != 0);
    let attributes = attributes.map(|attribute| attribute.1).collect();
    let namespaces: Vec<_> = namespace.into_iter().chain(["mnt"]).collect();
    let build = || -> Result<OwnedFd> {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        if !source.is_empty() {
            mount::fsconfig_set_string(&context, "source", &source[..])?;
        }
        for option in options.filter(|option| !option.is_empty()) {
            match option.iter().position(|&byte| byte == b'=') {
                Some(at) => mount::fsconfig_set_string(&context, &option[..at], &option[at + 1..]),
                None => mount::fsconfig_set_flag(&context, option),
            }?;
        }
        mount::fsconfig_create(&context)?;
        mount::fsmount(context.as_fd(), FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    let top = Object::new(call.stand_in(&namespaces, None)?.run(build)?)?;
    let fresh = match namespace {
        None => Some(Fresh::Private),
        Some("pid") => call.pid_namespace()?.map(Fresh::Processes),
        Some(_) => None,
    };
    fresh.map_or(Ok(()), |fresh| call.run.namer.inner.note_fresh(&top, fresh))?;
    Ok(top)
}

fn attach(call: &Call, tree: &Object, target: &Object, flags: MoveMountFlags) -> Result<Reply> {
    let held = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    change(call, || mount::move_mount(tree, c"", target, c"", flags | held))
}

pub(super) fn move_mount(call: &Call) -> Result<Reply> {
    require_own(call, "move_mount", Builtin::Mount)?;
    let flags = MoveMountFlags::from_bits_retain(call.unsigned(4));
    // The target's flags are the source's, four bits up.
    let end = |index: usize, flags: u32| {
        let has = |flag: MoveMountFlags| flags & flag.bits() != 0;
        let follow =
            if has(MoveMountFlags::MOVE_MOUNT_F_SYMLINKS) { 0 } else { AT_SYMLINK_NOFOLLOW };
        let empty = if has(MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH) { AT_EMPTY_PATH } else { 0 };
        call.find_at(call.int(index), optional_text(call, call.word(index + 1))?, follow | empty)
    };
    attach(call, &end(0, flags.bits())?, &end(2, flags.bits() >> 4)?, flags)
}

pub(super) fn unmount(call: &Call) -> Result<Reply> {
    require_own(call, "umount", Builtin::Mount)?;
    let flags = UnmountFlags::from_bits_retain(call.unsigned(1));
    let follow = if flags.contains(UnmountFlags::NOFOLLOW) { AT_SYMLINK_NOFOLLOW } else { 0 };
    let target = find(call, call.word(0), follow)?;
    let detaches = flags.contains(UnmountFlags::DETACH);
    // Unmounting the root remounts it read-only.
    let is_root = call.root()?.is_some_and(|root| root.facts.is_at(&target.facts));
    if flags.contains(UnmountFlags::FORCE) || is_root && !detaches {
        require_private(call, &target)?;
    }
    if detaches {
        // What stays open in it will be in no `mountinfo`.
        call.run.namer.inner.learn(call.tid);
        let path = path_to(&target);
        return change(call, || mount::unmount(&*path, flags - UnmountFlags::NOFOLLOW));
    }
    let path = call.path_from_root(&target).ok_or(Errno::INVAL)?;
    // Our descriptor would keep it busy.
    drop(target);
    change(call, || mount::unmount(&path, flags))
}

pub(super) fn pivot_root(call: &Call) -> Result<Reply> {
    require_own(call, "pivot_root", Builtin::Mount)?;
    let (new, old) = (find(call, call.word(0), 0)?, find(call, call.word(1), 0)?);
    let paths = [&new, &old].map(path_to);
    change(call, || rustix::process::pivot_root(&*paths[0], &*paths[1]))
}

/// A copy of a tree is in no `mountinfo` until it is attached, so its top is noted here.
pub(super) fn copy_tree(call: &Call) -> Result<Reply> {
    let resume = require_own(call, "open_tree", Builtin::Mount)?;
    let flags = call.int(2) & (AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
    let top = call.find_at(call.int(0), optional_text(call, call.word(1))?, flags)?;
    let namer = &call.run.namer;
    namer.inner.note_detached(OsString::from_vec(namer.name(&top)?.path).into());
    Ok(resume)
}

/// We would not see the filesystem being made. Programs fall back to `mount`.
pub(super) fn open_filesystem(call: &Call) -> Result<Reply> {
    require_own(call, "fsopen", Builtin::Mount)?;
    permitted_kind(call, call.word(0))?;
    Err(Errno::NOSYS)
}
