//! Looking at files that a run could have written.

use std::fs::{self, FileType};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The longest config that is read.
pub const MOST_BYTES: u64 = 1 << 20;

/// None for anything but a regular file of a sensible size. A pipe would block for ever.
pub(crate) fn read(path: &Path) -> Option<Vec<u8>> {
    fs::metadata(path).ok().filter(|it| it.is_file() && it.len() <= MOST_BYTES)?;
    fs::read(path).ok()
}

/// The real place that a file such as `.git` or `commondir` names, after `prefix`.
pub(crate) fn target(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read(file)?;
    let named = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
    file.parent()?.join(std::ffi::OsStr::from_bytes(named)).canonicalize().ok()
}

/// What is in `folder`. Links are not followed.
pub(crate) fn list(folder: &Path) -> std::io::Result<Vec<(PathBuf, FileType)>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect())
}

pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
