//! Lets a harmless change to a git config land.
//!
//! Git writes `config.lock` and renames it. What lands is a copy of what was read, since the run may
//! still have the lock open.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cerco_git::{MOST_BYTES, is_config, is_harmless_change};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::process::{Gid, Uid};

use crate::errno::{Result, errno};
use crate::object::Object;

/// The presets let no run open this name.
const COPY: &str = "config.cerco";

/// Whether renaming `old` to `new`, which may be whole paths, is how git commits a config.
pub(crate) fn is_commit(old: &[u8], new: &[u8]) -> bool {
    is_config(cerco_core::last_part(new)) && old.strip_suffix(b".lock") == Some(new)
}

/// A new config that has been read, and names nothing new to run.
pub(crate) struct Harmless<'a> {
    folder: &'a Object,
    name: &'a [u8],
    lock: Vec<u8>,
    text: Vec<u8>,
    pub(crate) about: Stat,
}

fn read(folder: &Object, name: &[u8]) -> Option<(Vec<u8>, Stat)> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).ok()?);
    let about = rustix::fs::fstat(&file).ok()?;
    FileType::from_raw_mode(about.st_mode).is_file().then_some(())?;
    let mut text = Vec::new();
    (file.take(MOST_BYTES).read_to_end(&mut text).ok()? < MOST_BYTES as usize)
        .then_some((text, about))
}

impl<'a> Harmless<'a> {
    /// Reads the lock of the config at `path`, which is in `folder`.
    pub(crate) fn read(folder: &'a Object, path: &'a [u8]) -> Option<Self> {
        let name = cerco_core::last_part(path);
        let lock = [name, b".lock"].concat();
        let (text, about) = read(folder, &lock)?;
        let old = read(folder, name).map(|(text, _)| text).unwrap_or_default();
        is_harmless_change(Path::new(OsStr::from_bytes(path)), &old, &text).then_some(Self {
            folder,
            name,
            lock,
            text,
            about,
        })
    }

    /// Does what the rename would.
    pub(crate) fn install(&self) -> Result<()> {
        let Self { folder, about, .. } = self;
        let _ = rustix::fs::unlinkat(folder, COPY, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(rustix::fs::openat(folder, COPY, flags, Mode::RUSR)?);
        let mut write = || {
            // Some filesystems keep neither.
            let (owner, group) = (Uid::from_raw(about.st_uid), Gid::from_raw(about.st_gid));
            let _ = rustix::fs::fchown(&copy, Some(owner), Some(group));
            let _ = rustix::fs::fchmod(&copy, Mode::from_bits_truncate(about.st_mode & 0o777));
            copy.write_all(&self.text).map_err(errno)?;
            rustix::fs::renameat(folder, COPY, folder, self.name)
        };
        let written = write();
        let left = if written.is_ok() { &self.lock[..] } else { COPY.as_bytes() };
        let _ = rustix::fs::unlinkat(folder, left, AtFlags::empty());
        written
    }
}
