//! What the store keeps of one run, or of one undo or apply. These types are stored.

use std::path::Path;

use cerco_git::Repository;
use cerco_linux::time::now;
use cerco_policy::{HostMounts, Setting};
use serde::{Deserialize, Serialize};

use crate::item::{Place, Version};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: Option<String>,
    pub kind: Kind,
    /// In nanoseconds since the Unix epoch, as are all times here.
    pub started: i64,
    pub workspace: Place,
    /// The work tree that the workspace is in, or else the workspace. Patches start from here.
    pub(crate) tree: Place,
    /// The repository's common folder, which needn't exist.
    pub(crate) repository: Place,
    /// Whether git names its objects with SHA-256.
    pub(crate) has_long_hashes: bool,
    pub(crate) roots: Vec<Root>,
    pub(crate) skipped: Vec<Place>,
    /// Where the trace has another name for a folder: that name, and the one used here.
    pub(crate) aliases: Vec<(Place, Place)>,
    pub(crate) rebuilt: Vec<Place>,
    /// What cerco renamed when the run ended, because git could have run it: each old and new name.
    pub(crate) set_aside: Vec<(Place, Place)>,
    /// The first is the start.
    pub checkpoints: Vec<Checkpoint>,
    /// Whether the last is the end.
    pub has_ended: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Run,
    Dry(Dry),
    /// An undo or an apply of the record with this id.
    Restore(String),
}

/// What only a dry run has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dry {
    pub state: DryState,
    /// The folder beneath which it has copies, if it has no layers.
    pub(crate) copy: Option<Place>,
    /// The runs whose layers it lies on, its own first.
    pub(crate) layers: Vec<String>,
    /// The checkpoint at which it started. Any before that are of the run that it came from.
    pub(crate) base: usize,
    /// When the first of those runs started.
    pub(crate) since: i64,
    /// The paths whose changes were dropped.
    pub(crate) discarded: Vec<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DryState {
    #[default]
    Pending,
    Applied,
    OnBranch,
}

/// A file or folder that is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    pub(crate) path: Place,
    /// Where the run's version of it is.
    pub(crate) source: Place,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub name: Option<String>,
    pub(crate) began: i64,
    pub(crate) ended: i64,
    /// Whether every folder was watched since the last one.
    pub(crate) is_watched: bool,
    /// One for each root.
    pub(crate) versions: Vec<Version>,
}

impl Checkpoint {
    /// The first, with no root yet.
    pub(crate) fn start() -> Self {
        Self { name: Some("start".into()), began: now(), ended: now(), ..Self::default() }
    }
}

impl Record {
    /// For a run that starts now.
    pub(crate) fn new(id: &str, setting: &Setting) -> std::io::Result<Self> {
        let home = setting.home.canonicalize().unwrap_or_else(|_| setting.home.clone());
        let (workspace, repository) = (
            &setting.workspace,
            Repository::find(&setting.workspace, &home, &setting.git_variables).folder,
        );
        let is_tree = |folder: &&Path| repository.exists() && folder.join(".git").exists();
        Ok(Self {
            id: id.into(),
            started: now(),
            tree: workspace.ancestors().find(is_tree).unwrap_or(workspace).into(),
            workspace: workspace.into(),
            has_long_hashes: crate::git::has_long_hashes(&repository),
            repository: repository.into(),
            skipped: crate::skipped::skipped(setting, &HostMounts::read()?),
            ..Self::default()
        })
    }

    pub fn dry(&self) -> Option<&Dry> {
        if let Kind::Dry(dry) = &self.kind { Some(dry) } else { None }
    }

    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| crate::item::is_within(path, &root.path))
    }

    /// What the root at `path` was at a checkpoint.
    pub(crate) fn version(&self, checkpoint: usize, path: &Path) -> Option<&Version> {
        let root = self.roots.iter().position(|root| *root.path == *path)?;
        self.checkpoints.get(checkpoint)?.versions.get(root)
    }

    /// The checkpoint with this number or name, the latest if several have it.
    pub fn checkpoint(&self, word: &str) -> Option<usize> {
        let named = self.checkpoints.iter().rposition(|it| it.name.as_deref() == Some(word));
        named.or(word.parse().ok().filter(|number| *number < self.checkpoints.len()))
    }
}

/// Who changed a file between two checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum By {
    Run,
    Other,
    Both,
    /// The trace has a gap there.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) checkpoint: usize,
    pub(crate) version: Version,
    pub(crate) by: By,
    /// The run's last event on it by then, or 0.
    pub(crate) event: u64,
}

/// The versions that one path had during a run. There is at least one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) path: Place,
    pub(crate) first: Version,
    pub(crate) steps: Vec<Step>,
    /// Whether its name or the run's policy says that it holds secrets.
    pub(crate) is_secret: bool,
}

impl History {
    /// What it was before the step at `index`, which may be one past the last.
    pub(crate) fn before(&self, index: usize) -> &Version {
        index.checked_sub(1).map_or(&self.first, |index| &self.steps[index].version)
    }

    pub(crate) fn versions(&self) -> impl Iterator<Item = &Version> {
        (0..=self.steps.len()).map(|index| self.before(index))
    }
}

/// What a run changed. It is kept apart from the snapshots, so that undo reads nothing else.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    /// In the order of their paths. What only others changed isn't among them.
    pub(crate) files: Vec<History>,
    /// Folders that the run changed, and that no snapshot has.
    pub(crate) rebuilt: Vec<Place>,
    /// Some of what it changed outside the roots.
    pub(crate) outside: Vec<Place>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::item::{Content, Item};

    /// If this fails, stores that exist would be misread: give the format a new number, and migrate.
    #[test]
    fn the_format_is_as_it_was() -> postcard::Result<()> {
        use Content::*;
        let contents = [
            File([1; 32]),
            Index([2; 32], [3; 16]),
            Unsaved,
            Link(vec![4]),
            Folder([5; 32]),
            Rebuilt,
            Closed,
            Pipe,
            Special,
        ];
        let item = |content| {
            Some(Item {
                content,
                mode: 6,
                owner: (7, 8),
                size: 9,
                modified: 10,
                changed: 11,
                inode: 12,
                is_settled: true,
            })
        };
        let (place, versions) = (|name| Place::from(name), Vec::from(contents.map(item)));
        let dry = |state| Dry {
            state,
            copy: Some(place("a")),
            layers: vec!["b".into()],
            base: 1,
            since: 2,
            discarded: vec![place("c")],
        };
        let states =
            [DryState::Pending, DryState::Applied, DryState::OnBranch].map(|it| Kind::Dry(dry(it)));
        let record = Record {
            id: "d".into(),
            name: Some("e".into()),
            kind: Kind::Restore("f".into()),
            started: 3,
            workspace: place("g"),
            tree: place("h"),
            repository: place("i"),
            has_long_hashes: true,
            roots: vec![Root { path: place("j"), source: place("k") }],
            skipped: vec![place("l")],
            aliases: vec![(place("m"), place("n"))],
            rebuilt: vec![place("o")],
            set_aside: vec![(place("p"), place("q"))],
            checkpoints: vec![Checkpoint {
                name: None,
                began: 4,
                ended: 5,
                is_watched: true,
                versions,
            }],
            has_ended: false,
        };
        let steps = [By::Run, By::Other, By::Both, By::Unknown].map(|by| Step {
            checkpoint: 6,
            version: None,
            by,
            event: 7,
        });
        let files =
            vec![History { path: place("r"), first: None, steps: steps.into(), is_secret: true }];
        let changes = Changes { files, rebuilt: vec![place("s")], outside: vec![place("t")] };
        let bytes = postcard::to_stdvec(&(Kind::Run, states, record, changes))?;
        assert_eq!(&blake3::hash(&bytes).to_hex()[..16], "ca727ffe87879887");
        Ok(())
    }
}
