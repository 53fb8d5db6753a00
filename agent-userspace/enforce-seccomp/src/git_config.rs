//! Lets a harmless change to a git config land.
//!
//! Git writes `config.lock` and renames it. What lands is a copy of what was read, since the run may
//! still have the lock open.

use std::fs::File;
use std::io::{Read, Write};

use cerco_git::{MOST_BYTES, is_config};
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

/// A regular file that is shorter than `most`. A link is not followed.
pub(crate) fn read(folder: &Object, name: &[u8], most: u64) -> Option<(Vec<u8>, Stat)> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).ok()?);
    let about = rustix::fs::fstat(&file).ok()?;
    FileType::from_raw_mode(about.st_mode).is_file().then_some(())?;
    let mut text = Vec::new();
    (file.take(most).read_to_end(&mut text).ok()? < most as usize).then_some((text, about))
}

impl<'a> Harmless<'a> {
    /// Reads the lock of the config at `path`, which is in `folder`. From the old text and the new,
    /// `accept` gives what is to land.
    pub(crate) fn read(
        folder: &'a Object,
        path: &'a [u8],
        accept: impl FnOnce(&[u8], &[u8]) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let name = cerco_core::last_part(path);
        let lock = [name, b".lock"].concat();
        let (new, about) = read(folder, &lock, MOST_BYTES)?;
        let old = read(folder, name, MOST_BYTES).map(|(text, _)| text).unwrap_or_default();
        Some(Self { folder, name, lock, text: accept(&old, &new)?, about })
    }

    /// Does what the rename would.
    pub(crate) fn install(&self) -> Result<()> {
        let Self { folder, name, lock, text, about } = self;
        let owner = (Uid::from_raw(about.st_uid), Gid::from_raw(about.st_gid));
        install(folder, name, text, (Some(owner), about.st_mode))?;
        let _ = rustix::fs::unlinkat(folder, &lock[..], AtFlags::empty());
        Ok(())
    }
}

/// Makes `text` the config `name` in one step.
pub(crate) fn install(
    folder: &Object,
    name: &[u8],
    text: &[u8],
    (owner, mode): (Option<(Uid, Gid)>, u32),
) -> Result<()> {
    let _ = rustix::fs::unlinkat(folder, COPY, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(rustix::fs::openat(folder, COPY, flags, Mode::empty())?);
    let mut write = || {
        copy.write_all(text).map_err(errno)?;
        // Some filesystems keep neither.
        let _ = rustix::fs::fchown(&copy, owner.map(|it| it.0), owner.map(|it| it.1));
        let _ = rustix::fs::fchmod(&copy, Mode::from_bits_truncate(mode & 0o777));
        rustix::fs::renameat(folder, COPY, folder, name)
    };
    write().inspect_err(|_| _ = rustix::fs::unlinkat(folder, COPY, AtFlags::empty()))
}
