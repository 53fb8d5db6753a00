//! What a dry run starts from: the workspace as it is, or as another run left it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Fork;
use crate::access::{Access, Top};
use crate::git::InRepository;
use crate::item::{Content, Item, Place, is_folder, moved};
use crate::record::{Checkpoint, DryState, Record, Root};
use crate::restore::{Action, Writer, draft_name};
use crate::run::{Scanner, note_rebuilt};
use crate::snapshot::{Difference, compare};
use crate::store::Store;

/// Takes a dry run's first snapshot, unless it has one. `top` shows no overlay. Hold the store.
pub(crate) fn complete_start(
    store: &Store,
    record: &mut Record,
    top: &Top,
    limit: u64,
) -> Result<()> {
    if !record.checkpoints.is_empty() {
        return Ok(());
    }
    let (mut start, is_copy) =
        (Checkpoint::start(), record.dry().is_some_and(|it| it.copy.is_some()));
    for root in record.roots.clone() {
        let scanner = Scanner { store, top, skipped: &record.skipped, limit, progress: &|_, _| () };
        let taken = scanner.first(&root.path, if is_copy { &root.source } else { &root.path })?;
        note_rebuilt(record, taken.rebuilt);
        start.versions.push(taken.version);
    }
    record.checkpoints.push(Checkpoint { began: record.started, ..start });
    store.write_record(record)
}

/// Brings the fork to where `parent` ended. Hold the store.
pub(super) fn start_from(fork: &mut Fork, parent: &Record) -> Result<()> {
    let (top, end) = (Top::open()?, parent.checkpoints.len().saturating_sub(1));
    let (mut start, mut base) = (Checkpoint::start(), Checkpoint::start());
    let is_copy = fork.refusal.is_some();
    for Root { path, source } in fork.record.roots.clone() {
        let (store, skipped) = (&fork.store, &fork.record.skipped[..]);
        let scanner = Scanner {
            store,
            top: &top,
            skipped,
            limit: crate::DEFAULT_LIMIT,
            progress: &|_, _| (),
        };
        let root = Root { source: if is_copy { source } else { path.clone() }, path };
        let wanted = parent.version(end, &root.path).filter(|version| is_folder(version));
        let mut taken = scanner.later(&root, wanted.unwrap_or(&None), None)?;
        if let Some(wanted) = wanted {
            let whole = Difference {
                path: root.path.0.clone(),
                before: taken.version.clone(),
                after: wanted.clone(),
            };
            if rewind(fork, &root, whole)? {
                taken = scanner.later(&root, &taken.version, None)?;
            }
        }
        start.versions.push(parent.version(0, &root.path).unwrap_or(&taken.version).clone());
        base.versions.push(taken.version);
        note_rebuilt(&mut fork.record, taken.rebuilt);
    }
    // The work of a dry run that wasn't applied is applied with this one's.
    let inherited = parent.dry().filter(|dry| dry.state != DryState::Applied);
    fork.record.checkpoints = match inherited {
        Some(_) => vec![start, Checkpoint { name: Some(parent.id.clone()), ..base }],
        None => vec![base],
    };
    let dry = fork.dry();
    dry.since = i64::MAX;
    if let Some(earlier) = inherited {
        (dry.base, dry.since, dry.discarded) = (1, earlier.since, earlier.discarded.clone());
    }
    Ok(())
}

/// Makes one side of `whole` into the other, as far as that was saved. False if nothing differs.
fn rewind(fork: &Fork, root: &Root, whole: Difference) -> Result<bool> {
    let (mut actions, mut staying) = (BTreeMap::new(), Vec::<Place>::new());
    let lacks = |item: &Item| {
        matches!(
            item.content,
            Content::Unsaved | Content::Rebuilt | Content::Closed | Content::Special
        )
    };
    let pointer = fork.record.tree.join(".git");
    compare(&fork.store.objects, whole, |Difference { path, before: from, after: to }| {
        let in_git = InRepository::of(&path, &fork.record.repository).is_some();
        // A copy has its own links between a work tree and its repository.
        let is_pointer = in_git
            && (path == pointer || path.ends_with("gitdir"))
            && from.is_some()
            && !is_folder(&from);
        let Some(place) = moved(&path, &root.path, &root.source) else { return };
        match is_pointer
            || to.as_ref().is_some_and(lacks)
            || from.as_ref().is_some_and(|it| it.is_folder() && lacks(it))
        {
            true => staying.extend(from.map(|_| Place(place))),
            false => _ = actions.insert(place, Action { from, to, is_secret: false }.into()),
        }
    })?;
    for folder in staying.iter().flat_map(|path| path.ancestors()) {
        actions.remove(folder);
    }
    let (access, draft) = (Access::new(Top::open()?), draft_name(&fork.record.id));
    let writer =
        Writer { access: &access, objects: &fork.store.objects, draft: &draft, keeps_times: false };
    writer.carry_out(&actions).map(|()| !actions.is_empty())
}
