//! What a snapshot knows of one name. These types are stored, so their order is the format.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cerco_trace::printable;
use rustix::fs::Stat;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) const SECOND: i64 = 1_000_000_000;

/// The BLAKE3 hash of an object in the store.
pub(crate) type Digest = [u8; 32];

/// A folder's entries, in the order of their names.
pub(crate) type Tree = Vec<(Vec<u8>, Item)>;

/// What is at a path, or `None` if nothing is.
pub(crate) type Version = Option<Item>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    File(Digest),
    /// Git's index, and a hash of what is staged. Git rewrites the file without changing that.
    Index(Digest, [u8; 16]),
    /// A file that was too large, or couldn't be read.
    Unsaved,
    Link(Vec<u8>),
    Folder(Digest),
    /// A folder that a tool can make again.
    Rebuilt,
    /// A folder that couldn't be listed.
    Closed,
    Pipe,
    /// A socket or a device.
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) content: Content,
    pub(crate) mode: u32,
    pub(crate) owner: (u32, u32),
    /// The rest are zero for a folder.
    pub(crate) size: u64,
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    pub(crate) inode: u64,
    /// Whether it was old enough, when it was read, for any later change to move `changed`.
    pub(crate) is_settled: bool,
}

impl Item {
    pub(crate) fn folder(mode: u32) -> Self {
        let (content, size, modified, changed, inode) = (Content::Folder([0; 32]), 0, 0, 0, 0);
        let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Self { content, mode, owner, size, modified, changed, inode, is_settled: false }
    }

    /// `now` is a time before `stat` was taken.
    pub(crate) fn new(content: Content, stat: &Stat, now: i64) -> Self {
        let time = |seconds: i64, rest| seconds.saturating_mul(SECOND).saturating_add(rest);
        let changed = time(stat.st_ctime, stat.st_ctime_nsec as i64);
        let tick = if stat.st_ctime_nsec == 0 { 2 * SECOND } else { SECOND / 50 };
        let item = Self {
            content,
            mode: stat.st_mode & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size as u64,
            modified: time(stat.st_mtime, stat.st_mtime_nsec as i64),
            changed,
            inode: stat.st_ino,
            is_settled: changed < now - tick,
        };
        match item.is_folder() {
            true => Self { size: 0, modified: 0, changed: 0, inode: 0, is_settled: false, ..item },
            false => item,
        }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self.content, Content::Folder(_) | Content::Rebuilt | Content::Closed)
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.content, Content::File(_) | Content::Index(..) | Content::Unsaved)
    }

    /// The object that holds a file's bytes.
    pub(crate) fn digest(&self) -> Option<&Digest> {
        match &self.content {
            Content::File(digest) | Content::Index(digest, _) => Some(digest),
            _ => None,
        }
    }

    /// The object that lists a folder.
    pub(crate) fn tree(&self) -> Option<Digest> {
        if let Content::Folder(digest) = self.content { Some(digest) } else { None }
    }

    /// Whether the kernel has seen no change to the file between this and `later`.
    pub(crate) fn has_times_of(&self, later: &Self) -> bool {
        let stamp = |item: &Self| (item.inode, item.changed, item.modified, item.size);
        stamp(self) == stamp(later)
    }

    /// For a folder, that leaves out what is in it.
    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        match (&self.content, &other.content) {
            (Content::Index(_, ours), Content::Index(_, theirs)) => ours == theirs,
            (Content::Unsaved, _) | (_, Content::Unsaved) if self.is_file() && other.is_file() => {
                (self.size, self.modified) == (other.size, other.modified)
            }
            (ours, theirs) => ours == theirs || (self.is_folder() && other.is_folder()),
        }
    }
}

/// Whether the two have the same content and mode.
pub(crate) fn same(first: &Version, second: &Version) -> bool {
    match (first, second) {
        (Some(first), Some(second)) => first.has_content_of(second) && first.mode == second.mode,
        (first, second) => first.is_none() && second.is_none(),
    }
}

pub(crate) fn is_folder(version: &Version) -> bool {
    version.as_ref().is_some_and(Item::is_folder)
}

/// A path that can be stored, whatever its bytes. It is displayed as harmless text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub PathBuf);

impl Place {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }
}

impl<P: Into<PathBuf>> From<P> for Place {
    fn from(path: P) -> Self {
        Self(path.into())
    }
}

impl Deref for Place {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&printable(self.bytes()))
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Place {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::deserialize(from).map(|bytes| OsString::from_vec(bytes).into())
    }
}

/// [`Path::join`] that adds no final slash.
pub(crate) fn join(folder: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { folder.into() } else { folder.join(rest) }
}

/// [`Path::starts_with`] for paths in their plainest form, at a fraction of its cost.
pub(crate) fn is_within(path: &Path, folder: &Path) -> bool {
    let [path, folder] = [path, folder].map(|it| it.as_os_str().as_bytes());
    let rest = path.strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder));
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Where `path` would be if the folder `old` were `new`.
pub(crate) fn moved(path: &Path, old: &Path, new: &Path) -> Option<PathBuf> {
    Some(join(new, path.strip_prefix(old).ok()?))
}
