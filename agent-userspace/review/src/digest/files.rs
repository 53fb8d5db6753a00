//! What a run did to which files.

use std::collections::BTreeMap;

use cerco_core::Action;
use cerco_trace::{About, Event};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::room::Room;
use crate::places::{is_generated, is_scratch, within};

/// Deeper folders aren't listed. Looking up each one on a long path would be quadratic.
const DEEPEST: usize = 24;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Operations. All but `denied` count those that went ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileCounts {
    /// Reads and executions.
    #[serde(skip_serializing_if = "is_default")]
    pub read: u64,
    /// Writes and changes of attributes.
    #[serde(skip_serializing_if = "is_default")]
    pub written: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub created: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: u64,
    /// Those that were denied, or would have been.
    #[serde(skip_serializing_if = "is_default")]
    pub denied: u64,
}

impl FileCounts {
    /// Writes, creations and deletions.
    pub fn changed(&self) -> u64 {
        self.written + self.created + self.deleted
    }

    /// Adds the counts of `other` to these.
    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.written += other.written;
        self.created += other.created;
        self.deleted += other.deleted;
        self.denied += other.denied;
    }

    fn of(event: &Event) -> Self {
        let mut counts = Self::default();
        match event.ruling.action {
            _ if !event.ruling.went_ahead() => {}
            Action::Write | Action::SetAttributes => counts.written = event.count,
            Action::Create => counts.created = event.count,
            Action::Delete => counts.deleted = event.count,
            _ => counts.read = event.count,
        }
        counts.denied = if event.ruling.is_denial() { event.count } else { 0 };
        counts
    }
}

/// What became of a path, all in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Created,
    Changed,
    Deleted,
    /// Created, then deleted.
    Temporary,
}

impl Change {
    /// Its name in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Deleted => "deleted",
            Self::Temporary => "temporary",
        }
    }

    fn then(before: Option<Self>, counts: &FileCounts) -> Option<Self> {
        use Change::{Changed, Created, Deleted, Temporary};
        Some(match before {
            _ if counts.changed() == 0 => return before,
            Some(Created | Temporary) if counts.deleted > 0 => Temporary,
            Some(Created | Temporary) => Created,
            _ if counts.deleted > 0 => Deleted,
            None if counts.created > 0 => Created,
            _ => Changed,
        })
    }
}

/// One level of the file tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Node {
    pub name: String,
    pub path: String,
    /// For it and everything beneath it.
    pub counts: FileCounts,
    pub change: Option<Change>,
    /// Whether anything beneath it was touched.
    pub is_folder: bool,
}

/// The files that a run touched. Past a bound, they are counted by folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    files: HashMap<String, (FileCounts, Option<Change>)>,
    /// Operations on files that aren't listed, under the nearest folder that is.
    folders: HashMap<String, FileCounts>,
    /// Kinds of file have their own room, so that a flood of one hides no other.
    rooms: [Room; 10],
}

impl Files {
    /// The listed paths that the run changed, in order.
    pub fn changes(&self) -> Vec<(&str, Change, &FileCounts)> {
        let changed = self
            .files
            .iter()
            .filter_map(|(path, (counts, change))| Some((path.as_str(), (*change)?, counts)));
        let mut changes: Vec<_> = changed.collect();
        changes.sort_unstable_by_key(|(path, ..)| *path);
        changes
    }

    /// Folders, with the operations on files in or beneath them that have no entry of their own.
    pub fn unlisted(&self) -> impl Iterator<Item = (&str, &FileCounts)> {
        self.folders.iter().map(|(folder, counts)| (folder.as_str(), counts))
    }

    /// What lies directly in `folder`, by name. The root is `/`.
    pub fn children(&self, folder: &str) -> Vec<Node> {
        let folder = folder.trim_end_matches('/');
        let files = self
            .files
            .iter()
            .map(|(path, (counts, change))| (path.as_str(), counts, *change, false));
        let folders = self.unlisted().map(|(path, counts)| (path, counts, None, true));
        let mut nodes: BTreeMap<&str, Node> = BTreeMap::new();
        for (path, counts, change, is_folder) in files.chain(folders) {
            // Paths such as `memfd:name` have no leading slash, and lie in the root.
            let rest = path.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/'));
            let Some(rest) = rest.or(folder.is_empty().then_some(path)) else { continue };
            let name = rest.split('/').next().unwrap_or(rest);
            if name.is_empty() {
                continue;
            }
            let node = nodes.entry(name).or_insert_with(|| Node {
                name: name.to_owned(),
                path: path[..path.len() - rest.len() + name.len()].to_owned(),
                ..Node::default()
            });
            node.counts.add(counts);
            node.is_folder |= is_folder || name.len() < rest.len();
            node.change =
                if name.len() == rest.len() { change.or(node.change) } else { node.change };
        }
        nodes.into_values().collect()
    }

    pub(super) fn add(&mut self, path: &str, event: &Event, run: &About) {
        let counts = FileCounts::of(event);
        if let Some((known, change)) = self.files.get_mut(path) {
            known.add(&counts);
            *change = Change::then(*change, &counts);
            return;
        }
        let inside = within(path, &run.workspace);
        let (room, kib) = match (counts.denied, counts.changed()) {
            (_, 1..) if is_generated(path, run) || is_scratch(path, run) => (0, 64),
            (_, 1..) if inside => (1, 256),
            (_, 1..) => (2, 96),
            (1.., _) => (3, 64),
            _ if inside => (4, 128),
            _ => (5, 96),
        };
        if self.rooms[room].take(path, kib) {
            self.files.insert(path.to_owned(), (counts, Change::then(None, &counts)));
        } else {
            self.add_to_folder(path, &counts, if inside { run.workspace.len() } else { 0 });
        }
    }

    /// `base` is the length of a folder whose top three levels each have room in reserve.
    fn add_to_folder(&mut self, mut path: &str, counts: &FileCounts, base: usize) {
        if let Some(slash) = memchr::memchr_iter(b'/', &path.as_bytes()[base..]).nth(DEEPEST) {
            path = &path[..=base + slash];
        }
        loop {
            path = &path[..memchr::memrchr(b'/', path.as_bytes()).unwrap_or(0)];
            if let Some(known) = self.folders.get_mut(path) {
                return known.add(counts);
            }
            let below_base = path.as_bytes().get(base..).unwrap_or_default();
            let depth = memchr::memchr_iter(b'/', below_base).take(4).count();
            let reserve = self.rooms[7..].get_mut(depth.wrapping_sub(1));
            if depth == 0
                || reserve.is_some_and(|room| room.take(path, 32))
                || self.rooms[6].take(path, 160)
            {
                self.folders.insert(path.to_owned(), *counts);
                return;
            }
        }
    }
}
