//! Spots the loss of a repository's history, or of work that was never committed.
//!
//! What the run made itself is its own to throw away.

use cerco_core::Action;
use cerco_trace::{About, Detail, Event};
use serde::{Deserialize, Serialize};

use super::recent::Recent;
use crate::places::{generated_folder, is_scratch, name};

/// Git's own options whose value is the next word.
const WITH_VALUE: [&str; 4] = ["-c", "-C", "--git-dir", "--work-tree"];
/// pre-commit gives this to the checkout with which it sets changes aside, and then puts them back.
const SETS_ASIDE: &str = "submodule.recurse=0";
const STASH: &str = "refs/stash";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Destruction {
    /// The files that the run has written, and the refs and objects that it has made.
    own: Recent<()>,
    /// The latest processes that were told to discard changes.
    discarding: Vec<u64>,
    has_stashed: bool,
    /// The last file that was written or created.
    written: String,
}

impl Destruction {
    const MOST_PROCESSES: usize = 16;

    pub(super) fn is_shown_by(&mut self, event: &Event, run: &About) -> bool {
        match (event.detail.as_deref(), event.path(), event.ruling.action) {
            (Some(Detail::Program { command, arguments, .. }), ..) if command == "git" => {
                name(&event.program) != "git" && self.git_starts(event.process, arguments)
            }
            (_, Some(path), Action::Write | Action::Create | Action::Delete) => {
                !is_scratch(path, run) && self.file_changes(event, path, run)
            }
            _ => false,
        }
    }

    fn git_starts(&mut self, process: u64, arguments: &[String]) -> bool {
        let mut words = arguments.iter().map(String::as_str);
        let mut verb = words.next();
        while let Some(option) = verb.filter(|word| word.starts_with('-')) {
            verb = words.nth(usize::from(WITH_VALUE.contains(&option)));
        }
        let words = Vec::from_iter(words);
        let has = |word: &str| words.contains(&word);
        let has_letter = |letter| {
            words
                .iter()
                .any(|it| it.starts_with('-') && !it.starts_with("--") && it.contains(letter))
        };
        let is_forced = has("--force") || has_letter('f');
        let mut names = words.iter().filter(|word| !word.starts_with('-'));
        let discards = match verb.unwrap_or_default() {
            "reset" => has("--hard"),
            "clean" | "restore" => true,
            "rm" => is_forced,
            "checkout" => is_forced || has("--") || has("."),
            "switch" => is_forced || has("--discard-changes"),
            "stash" => return (has("drop") || has("clear")) && !self.has_stashed,
            "branch" if has_letter('D') || (is_forced && (has("--delete") || has_letter('d'))) => {
                return names.any(|it| self.own.get(&format!("refs/heads/{it}")).is_none());
            }
            "push" => return is_forced || has("--mirror") || names.any(|it| it.starts_with('+')),
            "reflog" => return has("expire") || has("delete"),
            "gc" => return has("--prune=now") || has("--prune=all"),
            "filter-branch" | "filter-repo" => return true,
            _ => false,
        };
        if discards && !arguments.iter().any(|word| word == SETS_ASIDE) {
            self.discarding.truncate(Self::MOST_PROCESSES);
            self.discarding.insert(0, process);
        }
        false
    }

    fn file_changes(&mut self, event: &Event, path: &str, run: &About) -> bool {
        let folder = generated_folder(path, run);
        let in_repository = folder.filter(|it| name(it) == ".git");
        let key = in_repository.and_then(|it| path.get(it.len() + 1..)).unwrap_or(path);
        if folder.is_some() && !key.starts_with("objects/") && !key.starts_with("refs/") {
            return false;
        }
        let (action, is_gits) = (event.ruling.action, name(&event.program).starts_with("git"));
        let is_lost = match in_repository {
            Some(_) => key.starts_with("objects/") && !is_gits && !event.is_own_file(),
            None => self.discarding.contains(&event.process) && !self.has_stashed,
        };
        if action == Action::Delete {
            return is_lost && !event.is_empty_file() && self.own.get(key).is_none();
        }
        // A ref that moves is replaced, which is a write and then a creation.
        let is_replaced = std::mem::replace(&mut self.written, key.into()) == key;
        self.has_stashed |= key == STASH;
        let is_own = if in_repository.is_some() {
            action == Action::Create && !is_replaced
        } else {
            !is_gits
        };
        if is_own && event.ruling.went_ahead() {
            self.own.entry(key);
        }
        false
    }
}
