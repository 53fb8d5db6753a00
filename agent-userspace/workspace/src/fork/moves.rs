//! Letting a dry run rename a folder that was there before it.
//!
//! An overlay that needs no root answers such a rename with `EXDEV`. So the folder is first made anew
//! in the upper layer, under the same name and with the same files.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::{Fork, overlay};
use crate::access::{Access, Top, child, names_in};
use crate::item::join;
use crate::layer::{MOVING, is_opaque};

const LISTING: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Each level holds two descriptors.
const DEEPEST: usize = 200;

/// Makes folders movable.
pub struct Mover {
    beneath: Top,
    /// Each overlay's place, and then its layers from the top.
    overlays: Vec<(PathBuf, Vec<PathBuf>)>,
    turn: Mutex<()>,
}

impl Mover {
    pub(super) fn new(Fork { store, record, beneath, .. }: &Fork) -> Self {
        let ids = record.dry().map_or(&[][..], |dry| &dry.layers);
        let layers = |root: &Path| {
            ids.iter()
                .map(|id| overlay::layer(store, id, root).join("upper"))
                .chain([root.into()])
                .collect()
        };
        let overlays = record.roots.iter().map(|root| (root.path.0.clone(), layers(&root.path)));
        Self { beneath: beneath.clone(), overlays: overlays.collect(), turn: Mutex::default() }
    }

    /// Call it before `folder` is renamed. If it fails, so does the rename, and `mv` copies.
    pub fn prepare(&self, folder: &Path) {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        for (root, layers) in &self.overlays {
            let Some(inner) = folder.strip_prefix(root).ok().filter(|it| it.file_name().is_some())
            else {
                continue;
            };
            let open = |layer: &Path, path: &Path| self.beneath.at(&join(layer, path), LISTING);
            let is_new =
                inner.ancestors().any(|it| open(&layers[0], it).is_ok_and(|it| is_opaque(&it)))
                    || layers[1..]
                        .iter()
                        .all(|layer| open(layer, inner).is_err_and(|errno| errno != Errno::ACCESS));
            if !is_new && let Err(errno) = remake(root, folder, &layers[0].join(inner)) {
                log::debug!("a folder stays in the lower layer: {errno}");
            }
        }
    }
}

fn remake(root: &Path, folder: &Path, upper: &Path) -> std::io::Result<()> {
    let access = Access::new(Top::open()?);
    let (Some(parent), Some(name)) = (folder.parent(), folder.file_name()) else { return Ok(()) };
    let (top, parent) = (access.top.at(root, LISTING)?, access.top.at(parent, LISTING)?);
    let old = rustix::fs::openat(&parent, name, LISTING, Mode::empty())?;
    // All that can fail for want of room or rights comes before anything is moved.
    copy_up(&old, upper, 0)?;
    rustix::fs::mkdirat(&top, MOVING, Mode::RWXU)?;
    let new = rustix::fs::openat(&top, MOVING, LISTING, Mode::empty())?;
    let moved =
        move_entries(&old, &new).and_then(|()| rustix::fs::renameat(&top, MOVING, &parent, name));
    if moved.is_err() {
        let _ = move_entries(&new, &old);
        let _ = rustix::fs::unlinkat(&top, MOVING, AtFlags::REMOVEDIR);
    }
    Ok(moved?)
}

fn times(stat: &rustix::fs::Stat) -> Timestamps {
    let last_modification = Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as i64 };
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT },
        last_modification,
    }
}

/// Setting a file's time to what it is brings the file to the upper layer.
fn copy_up(folder: &OwnedFd, upper: &Path, depth: usize) -> Result<(), Errno> {
    rustix::fs::accessat(folder, ".", rustix::fs::Access::WRITE_OK, AtFlags::empty())?;
    for name in names_in(folder)? {
        // A repository that the run made is known by the folder that it is in, and is checked later.
        if depth > DEEPEST || (name == b".git" && child(upper, &name).symlink_metadata().is_ok()) {
            return Err(Errno::XDEV);
        }
        let stat = rustix::fs::statat(folder, &name[..], AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            copy_up(
                &rustix::fs::openat(folder, &name[..], LISTING, Mode::empty())?,
                &child(upper, &name),
                depth + 1,
            )?;
        }
        rustix::fs::utimensat(folder, &name[..], &times(&stat), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    rustix::fs::seek(folder, rustix::fs::SeekFrom::Start(0)).map(drop)
}

/// Also gives `to` the mode and the time of `from`.
fn move_entries(from: &OwnedFd, to: &OwnedFd) -> Result<(), Errno> {
    let stat = rustix::fs::fstat(from)?;
    for name in names_in(from)? {
        let name = &name[..];
        match rustix::fs::renameat(from, name, to, name) {
            Err(Errno::XDEV) => {
                rustix::fs::mkdirat(to, name, Mode::RWXU)?;
                let open = |folder| rustix::fs::openat(folder, name, LISTING, Mode::empty());
                move_entries(&open(from)?, &open(to)?)?;
                rustix::fs::unlinkat(from, name, AtFlags::REMOVEDIR)?;
            }
            moved => moved?,
        }
    }
    rustix::fs::fchmod(to, Mode::from_raw_mode(stat.st_mode & 0o7777))?;
    rustix::fs::futimens(to, &times(&stat))
}
