//! Comparing wishes with the files as they are now. Nothing is changed.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Obstacle, Wish};
use crate::access::{Access, child, is_absent, names_in};
use crate::git::InRepository;
use crate::item::{Content, Item, Place, Version, is_folder, same};
use crate::record::Record;
use crate::snapshot::{describe, read_file};

#[derive(Debug)]
pub struct Conflict {
    pub path: Place,
    pub obstacle: Obstacle,
}

pub(crate) struct Action {
    pub(crate) from: Version,
    pub(crate) to: Version,
    pub(crate) is_secret: bool,
}

/// By path. Boxed, since half of the room in a map that is filled in order stays empty.
pub(crate) type Actions = BTreeMap<PathBuf, Box<Action>>;

pub(crate) struct Planner<'a> {
    pub(crate) access: &'a Access,
    pub(crate) record: &'a Record,
    pub(crate) force: bool,
    /// Paths that an unfinished restore may have removed, on the way to replacing them.
    pub(crate) begun: HashSet<&'a Path>,
    pub(crate) draft: &'a str,
    pub(crate) actions: Actions,
    pub(crate) conflicts: Vec<Conflict>,
    /// Files of which no copy was saved.
    pub(crate) lost: Vec<Place>,
    /// Folders that would go, but hold files that aren't the run's.
    pub(crate) kept: Vec<Place>,
}

impl Planner<'_> {
    /// `wishes` are in the order of their paths.
    pub(crate) fn plan(&mut self, wishes: &[Wish<'_>]) -> Result<()> {
        let goes = |folder: &Path| {
            let found = wishes.binary_search_by(|wish| (*wish.history.path).cmp(folder));
            found.is_ok_and(|at| wishes[at].target.is_none())
        };
        for wish in wishes {
            let path = &wish.history.path;
            let in_git = InRepository::of(path, &self.record.repository);
            if !in_git
                .as_ref()
                .is_some_and(|it| it.is_object() && wish.target.is_none() && !goes(it.folder))
            {
                self.consider(wish, in_git).with_context(|| format!("can't look at {path}"))?;
            }
        }
        self.check_removed_folders()?;
        self.check_parents()
    }

    /// Whether to go on all the same.
    fn overrides(&mut self, path: &Path, obstacle: Obstacle) -> bool {
        self.conflicts.extend((!self.force).then(|| Conflict { path: path.into(), obstacle }));
        self.force
    }

    fn consider(&mut self, wish: &Wish<'_>, in_git: Option<InRepository<'_>>) -> Result<()> {
        let (history, path) = (wish.history, &*wish.history.path);
        let from = look(self.access, path, history.versions())?;
        if same(&from, wish.target) {
            return Ok(());
        }
        let to = match wish.target.clone() {
            // Only the mode of these is known.
            Some(item) if item.digest().is_none() && item.is_file() => {
                match from.as_ref().filter(|from| from.has_content_of(&item)) {
                    Some(from) => Some(Item { mode: item.mode, ..from.clone() }),
                    None => {
                        self.lost.push(path.into());
                        return Ok(());
                    }
                }
            }
            Some(Item { content: Content::Rebuilt | Content::Closed, .. }) if !is_folder(&from) => {
                None
            }
            Some(Item { content: Content::Special, .. }) => None,
            target => target,
        };
        let is_known = history.versions().any(|version| same(version, &from))
            || (is_folder(&from) && history.versions().any(is_folder))
            || (from.is_none() && self.begun.contains(path));
        // A folder has nothing of its own to lose.
        let is_harmless = |it: &Obstacle| *it == Obstacle::ChangedMeanwhile && is_folder(&from);
        let obstacle = wish
            .obstacle
            .filter(|it| !is_harmless(it))
            .or((!is_known).then_some(Obstacle::ChangedSince));
        let goes_on = match (obstacle, in_git) {
            _ if same(&from, &to) => false,
            (Some(Obstacle::ChangedMeanwhile | Obstacle::ChangedSince), Some(it))
                if it.is_object() || it.is_note() =>
            {
                from.is_none()
            }
            (Some(obstacle), _) => self.overrides(path, obstacle),
            (None, _) => true,
        };
        if goes_on {
            self.actions
                .insert(path.into(), Action { from, to, is_secret: history.is_secret }.into());
        }
        Ok(())
    }

    /// Those entries of `folder` that no action removes.
    fn remaining(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let names = names_in(&self.access.open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let paths =
            names.iter().filter(|it| **it != self.draft.as_bytes()).map(|it| child(folder, it));
        Ok(paths.filter(|path| self.actions.get(path).is_none_or(|it| it.to.is_some())).collect())
    }

    fn check_removed_folders(&mut self) -> Result<()> {
        let removed =
            self.actions.iter().filter(|(_, it)| is_folder(&it.from) && !is_folder(&it.to));
        for (folder, is_replaced) in
            Vec::from_iter(removed.rev().map(|(path, it)| (path.clone(), it.to.is_some())))
        {
            let mut remaining = self
                .remaining(&folder)
                .with_context(|| format!("can't list {}", Place::from(&folder)))?;
            if !remaining.is_empty() && !is_replaced {
                self.actions.remove(&folder);
                self.kept.retain(|inner| !inner.starts_with(&folder));
                self.kept.push(Place(folder));
            } else if !remaining.is_empty() && self.overrides(&folder, Obstacle::InTheWay) {
                self.kept.retain(|inner| !inner.starts_with(&folder));
                while let Some(path) = remaining.pop() {
                    let from = look(self.access, &path, std::iter::empty())?;
                    remaining.extend(if is_folder(&from) {
                        self.remaining(&path)?
                    } else {
                        Vec::new()
                    });
                    self.actions.insert(path, Action { from, to: None, is_secret: true }.into());
                }
            }
        }
        Ok(())
    }

    fn check_parents(&mut self) -> Result<()> {
        let made = self.actions.iter().filter(|(_, action)| action.from.is_none());
        let mut pending =
            Vec::from_iter(made.filter_map(|(path, _)| Some(path.parent()?.to_owned())));
        let mut seen = HashSet::new();
        while let Some(folder) = pending.pop() {
            if !seen.insert(folder.clone())
                || self.actions.get(&folder).is_some_and(|it| is_folder(&it.to))
            {
                continue;
            }
            let from = look(self.access, &folder, std::iter::empty())?;
            if is_folder(&from) {
                continue;
            }
            let is_inside = self.record.covers(&folder);
            ensure!(from.is_none() || is_inside, "{} is no longer a folder", Place(folder));
            let is_removed = self.actions.get(&folder).is_some_and(|it| it.to.is_none());
            if from.is_none() || is_removed || self.overrides(&folder, Obstacle::InTheWay) {
                pending.extend(folder.parent().map(PathBuf::from));
                self.actions.insert(
                    folder,
                    Action { from, to: Some(Item::folder(0o755)), is_secret: true }.into(),
                );
            }
        }
        Ok(())
    }
}

/// What is at `path`. A file is read unless it is as one of `known` was.
pub(crate) fn look<'v>(
    access: &Access,
    path: &Path,
    mut known: impl Iterator<Item = &'v Version>,
) -> Result<Version> {
    let file = match access.open(path, OFlags::PATH) {
        Err(errno) if is_absent(errno) => return Ok(None),
        file => file?,
    };
    let mut item = describe(&file, b"", &rustix::fs::fstat(&file)?, cerco_linux::time::now())?;
    item.mode = access.usual_mode(path).unwrap_or(item.mode);
    let is_it = |it: &&Item| it.is_file() && it.is_settled && it.has_times_of(&item);
    match known.find_map(|version| version.as_ref().filter(is_it)) {
        _ if item.is_folder() => item.content = Content::Folder([0; 32]),
        Some(known) if item.is_file() => item.content = known.content.clone(),
        _ if item.is_file() => match read_file(access, path, &mut item, None) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::ACCESS) => {}
            read => read?,
        },
        _ => {}
    }
    Ok(Some(item))
}

pub(super) fn split(path: &Path) -> (&Path, &[u8]) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_bytes())
}
