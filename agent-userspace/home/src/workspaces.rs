//! Tells the user's own settings from those that a run could have written.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The folder in the user's home with what cerco remembers of each private home. No run reaches it.
pub(crate) const RECORDS: &str = ".cerco/records";
/// The record that holds the workspace's path. Each run holds a shared lock on it, and touches it.
pub(crate) const WORKSPACE: &str = "workspace";

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The folders that runs have been able to write: this workspace, and every earlier one.
#[derive(Clone)]
pub(crate) struct Workspaces {
    home: PathBuf,
    current: PathBuf,
    all: OnceLock<Vec<PathBuf>>,
}

impl Workspaces {
    pub(crate) fn new(home: &Path, current: &Path) -> Self {
        Self { home: home.into(), current: current.into(), all: OnceLock::new() }
    }

    /// One that holds the home is left out, since the presets' forbids keep the settings there.
    fn all(&self) -> &[PathBuf] {
        self.all.get_or_init(|| {
            let records =
                std::fs::read_dir(self.home.join(RECORDS)).into_iter().flatten().flatten();
            let earlier =
                records.filter_map(|it| std::fs::read_to_string(it.path().join(WORKSPACE)).ok());
            let all = earlier.map(PathBuf::from).chain([self.current.clone()]);
            all.filter(|it| it.is_absolute() && !self.home.starts_with(it)).collect()
        })
    }

    /// Whether a run could have written the file at `path`.
    pub(crate) fn hold(&self, path: &Path) -> bool {
        let real = path.canonicalize();
        real.is_ok_and(|real| self.all().iter().any(|it| real.starts_with(it)))
            || self.mislead(path)
    }

    /// Whether a link in any workspace leads `path` out of there. Where settings are kept in a
    /// repository, a run could have made it, to have a secret copied in their place.
    pub(crate) fn mislead(&self, path: &Path) -> bool {
        let (mut links, mut current) = (Vec::new(), path.to_owned());
        while links.len() < MAX_LINKS
            && let Some(link) = current.ancestors().filter(|it| it.is_symlink()).last()
            && let (Ok(target), Ok(rest)) = (link.read_link(), current.strip_prefix(link))
            && let Some(folder) = link.parent().and_then(|it| it.canonicalize().ok())
        {
            current = folder.join(target).iter().chain(rest).collect();
            links.push(folder);
        }
        let (Ok(real), false) = (path.canonicalize(), links.is_empty()) else { return false };
        let is_hidden =
            real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
        self.all().iter().any(|workspace| {
            links.iter().any(|folder| folder.starts_with(workspace))
                && (is_hidden || !real.starts_with(workspace))
        })
    }
}
