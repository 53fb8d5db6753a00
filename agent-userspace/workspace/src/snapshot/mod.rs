//! Taking snapshots and comparing them.
//!
//! A snapshot is a tree of objects, as in git. Each entry also has the file's times, so the last
//! snapshot tells the next which files it needn't read.

mod compare;
mod limit;
mod list;
mod parallel;
mod save;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub(crate) use compare::{Difference, compare, find};
pub(crate) use limit::weight;
pub(crate) use list::{describe, may_be_rebuilt};
pub(crate) use save::read_file;

use crate::access::{Access, Top};
use crate::item::{Place, Version};
use crate::objects::Objects;

/// Told how many bytes have been saved, and how many there are to save.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// A snapshot to take.
pub(crate) struct Scan<'a> {
    pub(crate) objects: &'a Objects,
    pub(crate) top: &'a Top,
    /// The file or folder that it is of.
    pub(crate) root: &'a Path,
    /// Where to read that: there, in a copy, or in the upper layer of an overlay.
    pub(crate) source: &'a Path,
    /// What such a layer lies on.
    pub(crate) base: Option<&'a Version>,
    pub(crate) previous: &'a Version,
    /// Whether `previous` is of the same run, so that what it left out stays out, and nothing more.
    pub(crate) continues: bool,
    /// Whether the objects of `previous` may have been lost to a power cut.
    pub(crate) is_doubtful: bool,
    /// Paths to pass over, as they are beneath `root`.
    pub(crate) skipped: &'a [Place],
    /// The most bytes to hold, or to add if it `continues`.
    pub(crate) limit: u64,
    pub(crate) progress: Progress<'a>,
}

/// A snapshot that was taken. Its paths are beneath the root.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) version: Version,
    /// The bytes that count against the limit, and those of them that had to be read.
    pub(crate) counted: u64,
    pub(crate) added: u64,
    /// Files and folders that hold all that was too large or couldn't be read.
    pub(crate) unsaved: Vec<PathBuf>,
    pub(crate) rebuilt: Vec<PathBuf>,
    /// Those that were listed, the shallowest first.
    pub(crate) folders: Vec<PathBuf>,
}

impl Scan<'_> {
    pub(crate) fn take(&self) -> Result<Taken> {
        let (access, mut taken) = (Access::new(self.top.clone()), Taken::default());
        let mut folders = list::list(self, &access, &mut taken)?;
        limit::fit(self, &mut folders, &mut taken)?;
        save::save(self, &access, folders, &mut taken)?;
        Ok(taken)
    }
}
