//! Looking at files that a run could have written.

use std::fs::{self, File, FileType};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The longest config that is read.
pub const MOST_BYTES: u64 = 1 << 20;

/// None for anything but a regular file. A pipe would block for ever.
pub(crate) fn open(path: &Path) -> Option<File> {
    fs::metadata(path).ok().filter(|it| it.is_file())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

/// None if it is longer than `most`.
pub(crate) fn read_up_to(path: &Path, most: u64) -> Option<Vec<u8>> {
    let (file, mut text) = (open(path)?, Vec::new());
    (file.metadata().ok()?.len() <= most).then_some(())?;
    (file.take(most + 1).read_to_end(&mut text).ok()? as u64 <= most).then_some(text)
}

pub(crate) fn read(path: &Path) -> Option<Vec<u8>> {
    read_up_to(path, MOST_BYTES)
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

/// The real place that a file such as `.git` or `commondir` names, after `prefix`.
pub(crate) fn target(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read(file)?;
    let named = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
    file.parent()?.join(as_path(named)).canonicalize().ok()
}

/// What is in `folder`. Links are not followed.
pub(crate) fn list(folder: &Path) -> std::io::Result<Vec<(PathBuf, FileType)>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect())
}

pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether git would take a folder with these entries for a repository.
pub(crate) fn is_repository(inside: &[(PathBuf, FileType)]) -> bool {
    let has = |wanted: &str| inside.iter().any(|(path, _)| name(path) == wanted);
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}
