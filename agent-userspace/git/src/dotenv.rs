//! Which files with a name like `.env` hold no secret.
//!
//! That a path is in the index proves nothing, since a run can put any there. That the index has the
//! hash of the file's very content does: whoever wrote the entry knew that content.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};

use crate::files::{as_path, read, read_up_to};
use crate::objects::{Id, blobs_behind, distance, id_of, to_hex};

const MOST_INDEX_BYTES: u64 = 256 << 20;
/// Each is a literal in the policy.
pub(crate) const MOST_OPEN: usize = 256;

/// The presets open these everywhere, so they need no literal.
pub(crate) const EXAMPLES: [&str; 4] =
    [".env.example", ".env.sample", ".env.template", ".env.dist"];

/// Whether the catalog's `dotenv` has this name.
pub fn is_dotenv(name: &[u8]) -> bool {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    };
    Catalog::get().all(Fact::Dotenv).iter().any(|item| matches(item.text()))
}

/// The content of a file that no link leads to.
fn content(path: &Path) -> Option<Vec<u8>> {
    path.canonicalize().ok().filter(|real| real == path).and_then(|_| read(path))
}

/// What tells whether the file has changed.
pub(crate) fn fingerprint(path: &Path) -> Option<String> {
    Some(to_hex(&id_of("blob", &content(path)?, 32)))
}

/// Those in the work tree `tree` that are as the index in `folder` has them.
pub(crate) fn committed(folder: &Path, tree: &Path) -> Vec<PathBuf> {
    let index = read_up_to(&folder.join("index"), MOST_INDEX_BYTES).unwrap_or_default();
    // The index doesn't say how wide its ids are, but only one width fits.
    let entries = [20, 32].into_iter().find_map(|width| entries(&index, width));
    let is_unchanged = |(path, id): &(PathBuf, Id)| {
        content(path).is_some_and(|content| blobs_behind(&content, id.len()).contains(id))
    };
    let placed = entries.into_iter().flatten().map(|(path, id)| (tree.join(path), id));
    let inside = placed.filter(|(path, _)| path.starts_with(tree));
    inside.filter(is_unchanged).map(|(path, _)| path).collect()
}

/// gitformat-index(5) has the format.
fn entries(index: &[u8], width: usize) -> Option<Vec<(PathBuf, Id)>> {
    const STAT_BYTES: usize = 40;
    const IS_EXTENDED: u16 = 1 << 14;
    const LENGTH: usize = 0xfff;
    let mut rest = index.strip_prefix(b"DIRC")?;
    let mut number = || Some(u32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?));
    let (version, count) = (number()?, number()?);
    let (mut found, mut path) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let before = rest.len();
        let id = &rest.split_off(..STAT_BYTES + width)?[STAT_BYTES..];
        let flags = u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?);
        rest.split_off(..if flags & IS_EXTENDED == 0 { 0 } else { 2 })?;
        let mut bytes = std::iter::from_fn(|| rest.split_off_first().copied());
        let dropped = if version == 4 { distance(&mut bytes)? as usize } else { path.len() };
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
        (path.len() < LENGTH && usize::from(flags) & LENGTH == path.len()).then_some(())?;
        rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
        let name = as_path(&path).file_name().unwrap_or_default();
        if found.len() < MOST_OPEN && is_dotenv(name.as_bytes()) {
            found.push((as_path(&path).into(), id.into()));
        }
    }
    Some(found)
}
