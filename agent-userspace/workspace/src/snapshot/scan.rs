//! What a snapshot is given, and what it comes to.

use std::path::{Path, PathBuf};

use crate::access::Top;
use crate::item::{Place, Version};
use crate::objects::Objects;

/// The most that a snapshot holds, unless a run is given another limit.
pub const DEFAULT_LIMIT: u64 = 4 << 30;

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
