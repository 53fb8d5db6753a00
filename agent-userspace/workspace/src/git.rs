//! What undo must know of git's own files.

use std::path::{Path, PathBuf};

use crate::item::is_within;

/// Git writes these on the way to something else, and editors do so in the background.
const NOTES: [&str; 5] =
    ["COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "gc.log", "multi-pack-index"];

/// A path in a repository's folder.
pub(crate) struct InRepository<'a> {
    pub(crate) folder: &'a Path,
    rest: &'a Path,
}

impl<'a> InRepository<'a> {
    /// `common` is the folder of the workspace's repository, which can have any name.
    pub(crate) fn of(path: &'a Path, common: &Path) -> Option<Self> {
        let has_git = path.as_os_str().as_encoded_bytes().windows(4).any(|it| it == b".git");
        (has_git || is_within(path, common)).then_some(())?;
        let folder = path.ancestors().find(|it| *it == common || it.ends_with(".git"))?;
        Some(Self { folder, rest: path.strip_prefix(folder).ok()? })
    }

    fn in_objects(&self) -> Option<PathBuf> {
        let mut parts = self.rest.iter().take_while(|part| *part != "refs" && *part != "logs");
        parts.find(|part| *part == "objects").map(|_| parts.collect())
    }

    /// Whether it is named after what it holds, so that anybody's commit may come to need it.
    pub(crate) fn is_object(&self) -> bool {
        self.in_objects().is_some() && !self.is_note()
    }

    /// Whether nobody would miss a version of it.
    pub(crate) fn is_note(&self) -> bool {
        let is_summary = |it: PathBuf| it.starts_with("info") && !it.ends_with("alternates");
        NOTES.iter().any(|name| self.rest.ends_with(name))
            || self.in_objects().is_some_and(is_summary)
    }
}

/// Whether the repository in `folder` names its objects with SHA-256.
pub(crate) fn has_long_hashes(folder: &Path) -> bool {
    let config = Some(folder.join("config"))
        .filter(|it| it.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20));
    let text = config.and_then(|config| std::fs::read_to_string(config).ok()).unwrap_or_default();
    text.lines().any(|line| line.trim() == "objectformat = sha256")
}

/// A hash of what an index stages, without the times and sizes that git keeps beside that.
pub(crate) fn staged(index: &[u8]) -> Option<[u8; 16]> {
    // The file doesn't say whether its hashes are SHA-1 or SHA-256.
    [20, 32].into_iter().find_map(|hash| staged_with(index, hash))
}

fn staged_with(index: &[u8], hash: usize) -> Option<[u8; 16]> {
    const EXTENDED: u8 = 0x40;
    let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let version =
        number(4).filter(|version| index.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let (mut hasher, mut at) = (blake3::Hasher::new(), 12);
    for _ in 0..number(8)? {
        let flags = at + 40 + hash;
        let name = flags + if index.get(flags)? & EXTENDED == 0 { 2 } else { 4 };
        // Version 4 starts a name with how much of the last one to drop.
        let dropped = index.get(name..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
        let name = name + if version == 4 { dropped } else { 0 };
        let end = name + index.get(name..)?.iter().position(|byte| *byte == 0)?;
        hasher.update(&index[at + 24..at + 28]).update(&index[at + 40..=end]);
        at = if version == 4 { end + 1 } else { at + (end - at + 8) / 8 * 8 };
    }
    // An extension whose name starts with a capital is only a cache.
    while at + hash < index.len() {
        let end = at + 8 + number(at + 4)? as usize;
        if !index[at].is_ascii_uppercase() {
            hasher.update(index.get(at..end)?);
        }
        at = end;
    }
    (at + hash == index.len()).then(|| hasher.finalize().as_bytes().first_chunk().copied())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_of_any_version_changes_only_with_what_is_staged() -> std::io::Result<()> {
        for (format, version) in
            [("sha1", 2), ("sha1", 3), ("sha1", 4), ("sha256", 2), ("sha256", 4)]
        {
            let folder = tempfile::tempdir()?;
            let after = |script: &str| {
                let mut shell = std::process::Command::new("sh");
                shell.env_clear().env("HOME", folder.path()).env("PATH", "/usr/bin:/bin");
                assert!(shell.args(["-ec", script]).current_dir(&folder).status()?.success());
                std::fs::read(folder.path().join(".git/index"))
            };
            let first = after(&format!(
                "git init -q --object-format={format}; mkdir deep; touch a deep/b deep/cc; git add a deep/b
                 [ {version} = 2 ] || git add -N deep/cc; git update-index --index-version {version}"
            ))?;
            let refreshed = after("touch -d 2001-01-01 a; git add a; git write-tree >tree")?;
            assert!(
                first != refreshed
                    && staged(&first).is_some_and(|it| Some(it) == staged(&refreshed))
            );
            assert_ne!(staged(&after("echo >a; git add a")?), staged(&first));
            assert_eq!(has_long_hashes(&folder.path().join(".git")), format == "sha256");
            // One that is cut in its checksum may pass for one with shorter hashes.
            let read = (0..first.len()).filter(|end| staged(&first[..*end]).is_some());
            assert!(read.min().is_none_or(|end| end > first.len() / 2));
        }
        Ok(())
    }
}
