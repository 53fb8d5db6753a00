//! Undo, apply and discard.
//!
//! The first two save what they will replace, write a record of their own, and only then change files.
//! So each can be undone like a run, and finished after a kill.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::access::{Access, Top};
use crate::item::{Place, is_folder, same};
use crate::record::{By, Changes, DryState, History, Kind, Record, Step};
use crate::restore::{
    Action, Actions, Conflict, Planner, Wish, Writer, draft_name, to_apply, to_undo,
};
use crate::snapshot::read_file;
use crate::work::{Work, is_chosen};

/// How to undo or apply.
#[derive(Default)]
pub struct Order {
    /// Absolute. With none, everything.
    pub paths: Vec<PathBuf>,
    /// For an undo, the checkpoint to go back to.
    pub checkpoint: usize,
    /// Whether to go on past conflicts.
    pub force: bool,
    /// Whether only to say what would be done.
    pub only_lists: bool,
}

/// What an undo or an apply came to. With a conflict, it changed nothing.
pub struct Restored<'a> {
    pub conflicts: Vec<Conflict>,
    /// What it changed or would change, as a record that can be undone in its turn.
    pub work: Work<'a>,
    /// Files of which no copy was saved.
    pub lost: Vec<Place>,
    /// Folders that would have gone, but hold files that aren't the run's.
    pub kept: Vec<Place>,
}

impl<'a> Work<'a> {
    /// Takes the run's changes back.
    pub fn undo(&self, order: &Order) -> Result<Restored<'a>> {
        let id = &self.record.id;
        ensure!(
            self.record.dry().is_none(),
            "run {id} was a dry run, and changed nothing; `cerco discard {id}` drops it"
        );
        self.restore(order, |history| to_undo(&self.record, history, order.checkpoint))
    }

    /// Makes a dry run's changes in the workspace.
    pub fn apply(&mut self, order: &Order) -> Result<Restored<'a>> {
        self.check_dry()?;
        let restored = self.restore(order, to_apply)?;
        if restored.is_whole() && !order.only_lists && order.paths.is_empty() {
            self.update_dry(|dry| (dry.state, dry.layers) = (DryState::Applied, Vec::new()))?;
        }
        Ok(restored)
    }

    /// Drops a dry run, or only its changes at and beneath `paths`.
    pub fn discard(&mut self, paths: &[PathBuf]) -> Result<()> {
        self.check_dry()?;
        if !paths.is_empty() {
            return self.update_dry(|dry| dry.discarded.extend(paths.iter().map(Place::from)));
        }
        let _alone = self.store.hold_alone(true)?;
        self.store.remove(&self.record)?;
        self.store.remove_unused_layers()
    }

    pub(crate) fn check_dry(&self) -> Result<()> {
        let id = &self.record.id;
        ensure!(
            self.record.dry().is_some(),
            "run {id} wasn't a dry run; `cerco undo {id}` takes its changes back"
        );
        ensure!(!self.is_in_progress(), "run {id} is still going on; `cerco stop {id}` ends it");
        Ok(())
    }

    pub(crate) fn update_dry(
        &mut self,
        change: impl FnOnce(&mut crate::record::Dry),
    ) -> Result<()> {
        let _turn = self.store.take_turn()?;
        self.record = self.store.record(&self.record.id)?.context("it was discarded just now")?;
        if let Kind::Dry(dry) = &mut self.record.kind {
            change(dry);
        }
        self.store.write_record(&self.record)?;
        // Otherwise the next tidying removes them.
        self.store.hold_alone(false).map_or(Ok(()), |_alone| self.store.remove_unused_layers())
    }

    /// The record of the last undo or apply of this run if that wasn't finished, or else a new one.
    fn next_restore(&self) -> Result<Work<'a>> {
        let Record { id: of, workspace, tree, repository, roots, .. } = self.record.clone();
        for id in (1..).map(|number| format!("{of}-{number}")) {
            let changes = self.store.changes(&id)?.unwrap_or_default();
            match self.store.record(&id)? {
                Some(record) if record.has_ended => {}
                Some(record) => return Ok(Work { store: self.store, record, changes }),
                None => {
                    let (kind, started) = (Kind::Restore(of), cerco_linux::time::now());
                    let record = Record {
                        id,
                        kind,
                        started,
                        workspace,
                        tree,
                        repository,
                        roots,
                        ..Record::default()
                    };
                    return Ok(Work { store: self.store, record, changes: Changes::default() });
                }
            }
        }
        unreachable!("the numbers don't end")
    }

    fn restore<'s>(
        &'s self,
        order: &Order,
        wish: impl Fn(&'s History) -> Option<Wish<'s>>,
    ) -> Result<Restored<'a>> {
        let (store, objects) = (self.store, &self.store.objects);
        let (_turn, _held) = (store.take_turn()?, store.hold()?);
        let access = Access::with_journal(Top::open()?, store.path("opened"));
        let mut work = self.next_restore()?;
        let (draft, earlier) =
            (draft_name(&work.record.id), std::mem::take(&mut work.changes.files));

        // The folders above a chosen path come back with it.
        let is_above = |wish: &Wish<'_>| {
            is_folder(wish.target)
                && !wish.history.versions().all(is_folder)
                && order.paths.iter().any(|it| it.starts_with(&*wish.history.path))
        };
        let wishes = self.histories(&[]).filter_map(wish);
        let wishes = Vec::from_iter(
            wishes.filter(|it| is_chosen(&it.history.path, &order.paths) || is_above(it)),
        );
        let (actions, conflicts, lost, kept) = Default::default();
        let begun = earlier
            .iter()
            .filter(|it| is_folder(&it.first) != is_folder(it.before(1)))
            .map(|it| &*it.path)
            .collect();
        let mut planner = Planner {
            access: &access,
            record: &self.record,
            force: order.force,
            begun,
            draft: &draft,
            actions,
            conflicts,
            lost,
            kept,
        };
        planner.plan(&wishes)?;
        let Planner { mut actions, conflicts, lost, mut kept, .. } = planner;
        kept.retain(|folder| !self.changes.rebuilt.contains(folder));
        drop(wishes);
        if !conflicts.is_empty() || order.only_lists || (actions.is_empty() && earlier.is_empty()) {
            work.changes.files = merge(Vec::new(), &actions);
            return Ok(Restored { conflicts, work, lost, kept });
        }

        let mut saved = Vec::new();
        for (path, action) in &mut actions {
            let Action { from, to, .. } = &mut **action;
            let has = |item: &crate::item::Item| {
                item.digest().is_some_and(|it| objects.has(it, item.size))
            };
            let is_mode_only =
                from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from.content == to.content);
            let is_there = is_mode_only || to.iter().all(|to| !to.is_file() || has(to));
            ensure!(
                is_there,
                "nothing was changed, because the saved copy of {} is missing",
                Place::from(path)
            );
            if let Some(item) = from.as_mut().filter(|it| it.is_file() && !is_mode_only && !has(it))
            {
                read_file(&access, path, item, Some(objects)).with_context(|| {
                    format!(
                        "nothing was changed, because {} can't be saved first",
                        Place::from(&path)
                    )
                })?;
                saved.extend(item.digest());
                store.note_growth(item.size);
            }
        }
        objects.sync(&saved)?;
        let keeps_times = self.record.dry().is_none();
        let writer = Writer { access: &access, objects, draft: &draft, keeps_times };
        let folders: HashSet<_> = earlier.iter().map(|it| it.path.with_file_name(&draft)).collect();
        folders.iter().for_each(|path| writer.remove_draft(path));
        work.changes.files = merge(earlier, &actions);
        let _claim = store.claim(&work.record.id)?;
        store.write_changes(&work.record, &work.changes)?;
        store.write_record(&work.record)?;
        writer
            .carry_out(&actions)
            .context("it is only partly done, and the same command will finish it")?;
        work.record.has_ended = true;
        store.write_record(&work.record)?;
        Ok(Restored { conflicts, work, lost, kept })
    }
}

/// The history of `actions`, carrying on from that of an unfinished restore.
fn merge(earlier: Vec<History>, actions: &Actions) -> Vec<History> {
    let mut earlier = BTreeMap::from_iter(earlier.into_iter().map(|it| (it.path.0.clone(), it)));
    let mut all = Vec::from_iter(actions.iter().map(|(path, action)| {
        let Action { from, to, is_secret } = &**action;
        // Somebody's edit since the first try is what this one replaces.
        let is_edited = |history: &History| {
            from.as_ref().is_some_and(|it| !it.is_folder())
                && !history.versions().any(|it| same(it, from))
        };
        let begun = earlier.remove(path).filter(|it| !is_edited(it));
        History {
            path: path.into(),
            first: begun.map_or_else(|| from.clone(), |it| it.first),
            steps: vec![Step { checkpoint: 1, version: to.clone(), by: By::Run, event: 0 }],
            is_secret: *is_secret,
        }
    }));
    all.extend(earlier.into_values());
    all.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    all
}
