//! Opens an executed program, to be hashed.
//!
//! The run controls these paths. So no link is followed, and only regular executable files are opened.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::Location;
use crate::store::signer::PRIVATE;

const LARGEST: u64 = 2 << 30;

/// Opens the program at `path` for reading, unless it is a file of the trace or the key. It never blocks.
///
/// `/proc/PID/exe/PATH` means the program that process PID is running, if it knows it as PATH. That
/// finds one in a container, or one that was deleted. `overlays` are what a dry run has at some places.
pub fn open_program(
    location: &Location,
    overlays: &[(PathBuf, OwnedFd)],
    path: &Path,
) -> Option<File> {
    let handle = match split_running(path) {
        Some((pid, name)) => by_process(pid, name)?,
        None if path.is_absolute() => {
            let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
            let mut inside = overlays
                .iter()
                .filter_map(|(place, top)| Some((top.as_fd(), path.strip_prefix(place).ok()?)));
            let (top, path) = inside.next().unwrap_or((CWD, path));
            rustix::fs::openat2(top, path, flags, Mode::empty(), resolve).ok()?.into()
        }
        None => return None,
    };
    let file = handle.metadata().ok()?;
    let is_file = |own: PathBuf| {
        fs::metadata(own).is_ok_and(|own| (own.dev(), own.ino()) == (file.dev(), file.ino()))
    };
    let mut own = Location::files(&location.file).into_iter().chain([location.state.join(PRIVATE)]);
    if !file.is_file() || file.mode() & 0o111 == 0 || file.len() > LARGEST || own.any(is_file) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Some(rustix::fs::open(reopening(&handle), flags, Mode::empty()).ok()?.into())
}

/// What [`open_program`] takes for the program that `pid` is running as `path`.
pub(crate) fn running(pid: u32, path: &[u8]) -> PathBuf {
    OsString::from_vec([format!("/proc/{pid}/exe/").as_bytes(), path].concat()).into()
}

fn split_running(path: &Path) -> Option<(u32, &[u8])> {
    let rest = path.as_os_str().as_bytes().strip_prefix(b"/proc/")?;
    let (pid, rest) = rest.split_at(memchr::memchr(b'/', rest)?);
    Some((str::from_utf8(pid).ok()?.parse().ok()?, rest.strip_prefix(b"/exe/")?))
}

fn by_process(pid: u32, name: &[u8]) -> Option<File> {
    let (link, flags) = (format!("/proc/{pid}/exe"), OFlags::PATH | OFlags::CLOEXEC);
    let handle = File::from(rustix::fs::open(link, flags, Mode::empty()).ok()?);
    let target = fs::read_link(reopening(&handle)).ok()?;
    let target = target.as_os_str().as_bytes();
    let deleted = target.strip_suffix(b" (deleted)");
    deleted.map_or(target == name, |path| path.ends_with(name)).then_some(handle)
}

fn reopening(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
