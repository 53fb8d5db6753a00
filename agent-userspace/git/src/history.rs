//! Whether a file is as some commit has it, among those that the user's own refs lead to.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::objects::{Id, Store, blobs_behind, from_hex, id_of};
use crate::refs::alternates;

const MOST_COMMITS: usize = 20_000;
const MOST_REMEMBERED: usize = 200_000;
/// For one question. Git waits for the answer.
const PATIENCE: Duration = Duration::from_secs(20);

/// What is at a path.
#[derive(Clone, Copy)]
pub enum Version<'a> {
    File(&'a [u8]),
    Link(&'a [u8]),
    Folder,
}

/// The start of its mode, which says what it is, and its id.
type Entry = ([u8; 2], Id);

pub(crate) struct History {
    store: Store,
    /// The top trees of the commits that have been read, the last to match first.
    trees: VecDeque<Id>,
    unread: VecDeque<Id>,
    seen: HashSet<Id>,
    /// By tree and name.
    entries: HashMap<(Id, Vec<u8>), Option<Entry>>,
}

impl History {
    /// Of the repository in `folder`. It reads nothing until it is asked.
    pub(crate) fn new(folder: &Path, tips: &[String]) -> Self {
        let store = Store::new([vec![folder.join("objects")], alternates(folder)].concat());
        let mut seen = HashSet::new();
        let tips = tips.iter().filter_map(|tip| from_hex(tip.as_bytes()));
        let unread = tips.filter(|tip| seen.insert(tip.clone())).collect();
        Self { store, trees: VecDeque::new(), unread, seen, entries: HashMap::new() }
    }

    /// `path` is from the top of the work tree.
    pub(crate) fn has(&mut self, path: &Path, version: Version<'_>) -> bool {
        let Some(width) = self.seen.iter().next().map(Vec::len) else { return false };
        let wanted: Vec<Entry> = match version {
            Version::File(content) => blobs_behind(content, width).map(|id| (*b"10", id)).into(),
            Version::Link(target) => vec![(*b"12", id_of("blob", target, width))],
            Version::Folder => Vec::new(),
        };
        // A checkout makes a folder for a submodule too.
        let is_wanted = |entry: Entry| match version {
            Version::Folder => matches!(&entry.0, b"40" | b"16"),
            _ => wanted.contains(&entry),
        };
        let (start, mut next) = (Instant::now(), 0);
        while start.elapsed() < PATIENCE {
            let Some(tree) = self.trees.get(next).cloned() else {
                let Some(commit) = self.unread.pop_front() else { break };
                self.read_commit(&commit);
                continue;
            };
            let top = (*b"40", tree);
            let found =
                path.iter().try_fold(top, |(_, tree), name| self.entry(tree, name.as_bytes()));
            if found.is_some_and(&is_wanted) {
                self.trees.remove(next).into_iter().for_each(|tree| self.trees.push_front(tree));
                return true;
            }
            next += 1;
        }
        false
    }

    fn read_commit(&mut self, id: &[u8]) {
        let content = self.store.read("commit", id);
        let lines = content.iter().flat_map(|content| content.split(|byte| *byte == b'\n'));
        for line in lines.take_while(|line| !line.is_empty()) {
            self.trees.extend(line.strip_prefix(b"tree ").and_then(from_hex));
            let next = line.strip_prefix(b"parent ");
            let is_new = |id: &Id| self.seen.len() < MOST_COMMITS && self.seen.insert(id.clone());
            self.unread.extend(next.and_then(from_hex).filter(is_new));
        }
    }

    fn entry(&mut self, tree: Id, name: &[u8]) -> Option<Entry> {
        if self.entries.len() >= MOST_REMEMBERED {
            self.entries.clear();
        }
        let find = |(tree, name): &(Id, Vec<u8>)| {
            let content = self.store.read("tree", tree)?;
            let mut rest = &content[..];
            loop {
                let head = rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?;
                let id = &rest.split_off(..1 + tree.len())?[1..];
                if head.splitn(2, |byte| *byte == b' ').nth(1)? == name {
                    return Some((*head.first_chunk()?, id.into()));
                }
            }
        };
        self.entries.entry((tree, name.into())).or_insert_with_key(find).clone()
    }
}

#[cfg(test)]
mod tests;
