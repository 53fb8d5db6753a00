//! Snapshots of all of a record's roots.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cerco_linux::time::now;

use crate::access::Top;
use crate::item::{Place, Version, moved};
use crate::record::{Checkpoint, Record, Root};
use crate::snapshot::{Difference, Progress, Scan, Taken, compare};
use crate::store::Store;

/// The most folders to rebuild that a record lists.
const MOST_REBUILT: usize = 10_000;

pub(crate) struct Scanner<'a> {
    pub(crate) store: &'a Store,
    pub(crate) top: &'a Top,
    pub(crate) skipped: &'a [Place],
    pub(crate) limit: u64,
    pub(crate) progress: Progress<'a>,
}

impl Scanner<'_> {
    fn scan<'a>(&'a self, root: &'a Path, source: &'a Path, previous: &'a Version) -> Scan<'a> {
        let Self { store, top, skipped, limit, progress } = *self;
        let (base, continues, is_doubtful) = (None, false, false);
        let objects = &store.objects;
        Scan {
            objects,
            top,
            root,
            source,
            base,
            previous,
            continues,
            is_doubtful,
            skipped,
            limit,
            progress,
        }
    }

    /// The first of a run. It reads only what has changed since the last run there.
    pub(crate) fn first(&self, root: &Path, source: &Path) -> Result<Taken> {
        let (previous, is_doubtful) = self.store.latest(root);
        let taken = Scan { is_doubtful, ..self.scan(root, source, &previous) }.take()?;
        if root == source {
            self.store.set_latest(root, &taken.version)?;
        }
        self.store.note_growth(taken.added);
        Ok(taken)
    }

    pub(crate) fn later(
        &self,
        root: &Root,
        previous: &Version,
        base: Option<&Version>,
    ) -> Result<Taken> {
        let taken = Scan { base, continues: true, ..self.scan(&root.path, &root.source, previous) }
            .take()?;
        self.store.note_growth(taken.added);
        Ok(taken)
    }
}

/// What a checkpoint came to.
#[derive(Default)]
pub(crate) struct Added {
    pub(crate) bytes: u64,
    /// Where the run has them.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) has_changes: bool,
}

pub(crate) fn note_rebuilt(record: &mut Record, rebuilt: Vec<PathBuf>) {
    record.rebuilt.extend(rebuilt.into_iter().map(Place));
    record.rebuilt.sort();
    record.rebuilt.dedup();
    record.rebuilt.truncate(MOST_REBUILT);
}

/// Adds one to `record`, which has its first, and doesn't store that. Hold the store meanwhile.
pub(crate) fn add_checkpoint(store: &Store, record: &mut Record, mut limit: u64) -> Result<Added> {
    let (began, top, mut added, mut versions) = (now(), Top::open()?, Added::default(), Vec::new());
    let mut rebuilt = Vec::new();
    for root in &record.roots {
        let scanner =
            Scanner { store, top: &top, skipped: &record.skipped, limit, progress: &|_, _| () };
        let previous = record.version(record.checkpoints.len() - 1, &root.path).unwrap_or(&None);
        let layered = record.dry().filter(|dry| dry.copy.is_none());
        let taken = scanner.later(
            root,
            previous,
            layered.and_then(|it| record.version(it.base, &root.path)),
        )?;
        let (before, after) = (previous.clone(), taken.version.clone());
        compare(&store.objects, Difference { path: PathBuf::new(), before, after }, |_| {
            added.has_changes = true
        })?;
        (added.bytes, limit) = (added.bytes + taken.added, limit.saturating_sub(taken.added));
        added
            .folders
            .extend(taken.folders.iter().filter_map(|it| moved(it, &root.path, &root.source)));
        rebuilt.extend(taken.rebuilt);
        versions.push(taken.version);
    }
    note_rebuilt(record, rebuilt);
    record.checkpoints.push(Checkpoint {
        name: None,
        began,
        ended: now(),
        is_watched: false,
        versions,
    });
    Ok(added)
}
