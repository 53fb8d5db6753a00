//! Where systemd keeps a slice.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// systemd puts `_` before a name that could be taken for one of a cgroup's files.
const RESERVED: [&str; 10] =
    ["", "cgroup", "cpu", "cpuacct", "cpuset", "io", "blkio", "memory", "devices", "pids"];

/// The path in the hierarchy, if `name` is a slice's name and not a path. Each dash is a level.
pub(super) fn path_of(name: &Path) -> Result<Option<PathBuf>> {
    let bare = name.to_str().filter(|name| !name.contains('/'));
    let Some(stem) = bare.and_then(|name| name.strip_suffix(".slice")) else { return Ok(None) };
    if stem == "-" {
        return Ok(Some("/".into()));
    }
    ensure!(
        !stem.split('-').any(str::is_empty),
        "{stem}.slice is no name for a slice; write words with single dashes between them"
    );
    let level = |end| {
        let name = format!("{}.slice", &stem[..end]);
        let first_word = name.split('.').next().unwrap_or_default();
        if name.starts_with('_') || RESERVED.contains(&first_word) {
            format!("_{name}")
        } else {
            name
        }
    };
    Ok(Some(stem.match_indices('-').map(|(end, _)| end).chain([stem.len()]).map(level).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_slice_where_systemd_puts_it() {
        for (name, path) in [
            ("agent.slice", Some("agent.slice")),
            ("a-b-c.slice", Some("a.slice/a-b.slice/a-b-c.slice")),
            (r"my\x2dagent.slice", Some(r"my\x2dagent.slice")),
            ("cpu-bound.slice", Some("_cpu.slice/cpu-bound.slice")),
            ("-.slice", Some("/")),
            ("/a-b.slice", None),
            ("a.slice/a-b.slice", None),
            ("a-b", None),
        ] {
            assert_eq!(path_of(name.as_ref()).unwrap(), path.map(PathBuf::from), "{name}");
        }
        for name in [".slice", "-a.slice", "a-.slice", "a--b.slice"] {
            assert!(path_of(name.as_ref()).is_err(), "{name}");
        }
    }
}
