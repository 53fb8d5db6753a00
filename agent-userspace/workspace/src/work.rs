//! What one run changed, ready to be shown.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::access::{Access, Top};
use crate::git::InRepository;
use crate::item::{Content, Item, Place, Version, is_folder, same};
use crate::record::{By, Changes, History, Record};
use crate::restore::look;
use crate::run::{Evidence, add_checkpoint, attribute};
use crate::snapshot::DEFAULT_LIMIT;
use crate::store::Store;

pub struct Work<'a> {
    pub(crate) store: &'a Store,
    pub record: Record,
    pub(crate) changes: Changes,
}

/// One path that a run left different.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub path: &'a Place,
    pub(crate) before: &'a Version,
    pub(crate) after: &'a Version,
    pub(crate) is_secret: bool,
    /// Whether it is one of a repository's own files.
    pub is_in_repository: bool,
    /// Whether somebody else changed it too, or may have been the one.
    pub is_shared: bool,
    /// The run's last event on it.
    pub event: Option<u64>,
    /// The last checkpoint before which it changed.
    pub checkpoint: usize,
}

impl Change<'_> {
    /// `added`, `deleted` or `modified`.
    pub fn status(&self) -> &'static str {
        match (self.before, self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    /// What it is, or else was: `file`, `link`, `folder`, `pipe` or `socket`.
    pub fn kind(&self) -> &'static str {
        match self.after.as_ref().or(self.before.as_ref()).map(|item| &item.content) {
            Some(Content::Link(_)) => "link",
            Some(Content::Folder(_) | Content::Rebuilt | Content::Closed) => "folder",
            Some(Content::Pipe) => "pipe",
            Some(Content::Special) => "socket",
            _ => "file",
        }
    }

    /// Whether it is a folder on each side that has it.
    pub fn is_folder(&self) -> bool {
        [self.before, self.after].into_iter().all(|side| side.is_none() || is_folder(side))
    }

    /// Before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        [self.before, self.after].map(|side| side.as_ref().map(|item| item.mode))
    }
}

/// Whether `path` is among those that a command names. With none, all are.
pub(crate) fn is_chosen(path: &Path, chosen: &[PathBuf]) -> bool {
    chosen.is_empty() || chosen.iter().any(|it| path.starts_with(it))
}

impl Store {
    /// What the run of `record` has changed: by its last checkpoint, if it is in progress.
    pub fn work(&self, mut record: Record, evidence: Option<Evidence<'_>>) -> Result<Work<'_>> {
        if let Some(changes) = self.changes(&record.id)? {
            return Ok(Work { store: self, record, changes });
        }
        if !record.has_ended && !self.is_in_progress(&record.id) {
            let (_turn, _held) = (self.take_turn()?, self.hold()?);
            record = self.record(&record.id)?.context("its snapshots were just removed")?;
            crate::fork::complete_start(self, &mut record, &Top::open()?, DEFAULT_LIMIT)?;
            let limit = if record.dry().is_some() { u64::MAX } else { DEFAULT_LIMIT };
            if !record.has_ended && !add_checkpoint(self, &mut record, limit)?.has_changes {
                record.checkpoints.pop();
            }
            // Until the run is sealed, it may have processes that go on.
            record.has_ended = evidence.is_none_or(|it| it.run.sealed);
            self.write_record(&record)?;
        }
        Work::settle(self, record, evidence)
    }
}

impl<'a> Work<'a> {
    /// Works it out, and stores it if nothing more can be learnt.
    pub(crate) fn settle(
        store: &'a Store,
        record: Record,
        evidence: Option<Evidence<'_>>,
    ) -> Result<Self> {
        let changes = attribute(store, &record, evidence)?;
        if record.has_ended && evidence.is_some_and(|it| it.run.sealed) {
            // On a full disk it is only worked out again.
            if store.write_changes(&record, &changes).is_ok() {
                let _ = std::fs::remove_file(store.record_folder(&record.id).join("notices"));
            }
        }
        Ok(Self { store, record, changes })
    }

    /// Whether the run is still going on.
    pub fn is_in_progress(&self) -> bool {
        !self.record.has_ended && self.store.is_in_progress(&self.record.id)
    }

    /// Those at or beneath `chosen`, less any of a dry run's that were discarded.
    pub(crate) fn histories<'s>(
        &'s self,
        chosen: &'s [PathBuf],
    ) -> impl Iterator<Item = &'s History> {
        let discarded = self.record.dry().map_or(&[][..], |dry| &dry.discarded);
        let is_kept = |path: &Path| !discarded.iter().any(|it| path.starts_with(&**it));
        self.changes.files.iter().filter(move |it| is_chosen(&it.path, chosen) && is_kept(&it.path))
    }

    /// Whether it changed anything at or beneath `path`, even if only for a while.
    pub fn has_touched(&self, path: &Path) -> bool {
        self.changes.files.iter().any(|history| history.path.starts_with(path))
    }

    /// What it changed at or beneath `chosen`, in the order of their paths.
    pub fn changes<'s>(&'s self, chosen: &'s [PathBuf]) -> impl Iterator<Item = Change<'s>> {
        self.histories(chosen).filter_map(|history| {
            let is_runs = |step: &crate::record::Step| step.by != By::Other;
            let (first, last) =
                (history.steps.iter().position(is_runs)?, history.steps.iter().rposition(is_runs)?);
            self.change(history, first, last)
        })
    }

    /// The same, with a change for each checkpoint at which a path was different.
    pub fn steps(&self) -> impl Iterator<Item = Change<'_>> {
        self.histories(&[]).flat_map(|history| {
            let own = history.steps.iter().enumerate().filter(|(_, step)| step.by != By::Other);
            own.filter_map(|(index, _)| self.change(history, index, index))
        })
    }

    /// What the steps from `first` to `last` come to.
    fn change<'s>(&self, history: &'s History, first: usize, last: usize) -> Option<Change<'s>> {
        let (before, after) = (history.before(first), history.before(last + 1));
        let is_rebuilt = |it: &Version| matches!(it, Some(Item { content: Content::Rebuilt, .. }));
        let is_unlisted = [before, after].iter().all(|it| it.is_none() || is_rebuilt(it));
        (!same(before, after) && !is_unlisted).then(|| Change {
            path: &history.path,
            before,
            after,
            is_secret: history.is_secret,
            is_in_repository: InRepository::of(&history.path, &self.record.repository).is_some(),
            is_shared: history.steps[first..=last].iter().any(|step| step.by != By::Run),
            event: Some(history.steps[last].event).filter(|event| *event != 0),
            checkpoint: history.steps[last].checkpoint,
        })
    }

    /// Whether the user's file is as it was before the change, and whether it is as it was after.
    pub fn stands_at(&self, change: &Change<'_>) -> [bool; 2] {
        let sides = [change.before, change.after];
        let now = Top::open()
            .ok()
            .and_then(|top| look(&Access::new(top), change.path, sides.into_iter()).ok());
        sides.map(|side| now.as_ref().is_some_and(|now| same(now, side)))
    }

    /// For each checkpoint, how many files the run changed on the way to it.
    pub(crate) fn changes_by_checkpoint(&self) -> Vec<u64> {
        let mut counts = vec![0; self.record.checkpoints.len()];
        for history in self
            .histories(&[])
            .filter(|it| InRepository::of(&it.path, &self.record.repository).is_none())
        {
            for (index, step) in history.steps.iter().enumerate() {
                let is_file = [history.before(index), &step.version]
                    .iter()
                    .any(|it| it.is_some() && !is_folder(it));
                counts
                    .get_mut(step.checkpoint)
                    .into_iter()
                    .for_each(|it| *it += u64::from(is_file && step.by != By::Other));
            }
        }
        counts
    }

    /// `path` from the workspace if it is in there, as harmless text.
    pub fn show(&self, path: &Path) -> String {
        let inner = path.strip_prefix(&*self.record.workspace).ok();
        Place::from(inner.map_or(path, |it| if it == Path::new("") { ".".as_ref() } else { it }))
            .to_string()
    }
}
