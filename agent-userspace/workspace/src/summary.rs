//! What is said of a run's changes when it ends, and of an undo or an apply.

use cerco_review::words::count;

use crate::branch::Committed;
use crate::item::Place;
use crate::undo::Restored;
use crate::work::Work;

/// The most paths in a line, and the most lines of them.
const IN_A_LINE: usize = 3;
const LINES: usize = 8;

impl Work<'_> {
    fn some(&self, paths: &[Place]) -> String {
        let shown =
            Vec::from_iter(paths.iter().take(IN_A_LINE).map(|path| self.show(path))).join(", ");
        match paths.len().saturating_sub(IN_A_LINE) {
            0 => shown,
            more => format!("{shown} and {more} more"),
        }
    }

    /// As in `3 files and git's own`. None if it changed nothing.
    pub fn extent(&self) -> Option<String> {
        let (mut files, mut folders, mut of_git) = (0, 0, 0);
        for change in self.changes(&[]) {
            *(if change.is_in_repository {
                &mut of_git
            } else if change.is_folder() {
                &mut folders
            } else {
                &mut files
            }) += 1;
        }
        let parts = [
            (files, count(files, "file")),
            (folders, count(folders, "folder")),
            (of_git, "the repository".into()),
        ];
        let mut parts =
            Vec::from_iter(parts.into_iter().filter(|part| part.0 > 0).map(|part| part.1));
        let last = parts.pop()?;
        Some(if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) })
    }

    /// Lines about what it changed that no snapshot has.
    pub fn omissions(&self) -> Vec<String> {
        let (rebuilt, outside) = (&self.changes.rebuilt, &self.changes.outside);
        let (left, unsaved) = match self.record.dry() {
            Some(_) => {
                ("not applied, since it can be rebuilt", "changed for real, outside the dry run")
            }
            None => (
                "not saved or undone, since it can be rebuilt",
                "changed outside what is saved, and can't be undone",
            ),
        };
        let lines = [(left, rebuilt), (unsaved, outside)]
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty());
        lines.map(|(what, paths)| format!("{what}: {}", self.some(paths))).collect()
    }

    /// The lines for the end of a run. `hosts` are those that it connected to.
    pub fn summary(&self, hosts: &[String]) -> Vec<String> {
        let (id, extent) = (&self.record.id, self.extent());
        let mut lines = match (&extent, self.record.dry()) {
            (None, None) => Vec::new(),
            (None, Some(_)) => vec!["this dry run changed no files".into()],
            (Some(extent), None) => vec![format!(
                "it changed {extent}; `cerco diff {id}` shows how, and `cerco undo {id}` takes that back"
            )],
            (Some(extent), Some(_)) => vec![format!(
                "this dry run would change {extent}; see `cerco diff {id}`, then `cerco apply {id}` or `cerco discard {id}`"
            )],
        };
        let mut files = self.changes(&[]).filter(|it| !it.is_in_repository && !it.is_folder());
        lines.extend(
            files
                .by_ref()
                .take(LINES)
                .map(|it| format!("  {:8} {}", it.status(), self.show(it.path))),
        );
        lines.extend(
            Some(files.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more")),
        );
        lines.extend(self.omissions());
        if self.record.dry().is_some() && !hosts.is_empty() {
            lines.push(format!("the network was real, and data went to: {}", hosts.join(", ")));
        }
        lines
    }

    /// Whether somebody's edit to one of the run's own files may have gone unnoticed.
    fn was_blind(&self) -> bool {
        self.record.dry().is_none()
            && self.record.checkpoints.iter().skip(1).any(|it| !it.is_watched)
    }
}

impl Committed {
    /// A line about what it lacks, if it lacks anything. `of` is the run.
    pub fn note(&self, of: &Work<'_>) -> Option<String> {
        let what = "not committed, being ignored, secret, or in no work tree or another";
        (!self.left_out.is_empty()).then(|| format!("{what}: {}", of.some(&self.left_out)))
    }
}

impl Restored<'_> {
    /// Whether all that was asked for is done, or would be.
    pub fn is_whole(&self) -> bool {
        self.conflicts.is_empty() && self.lost.is_empty()
    }

    /// What there is to say besides the changes and the conflicts. `of` is the run.
    pub fn notes(&self, of: &Work<'_>) -> Vec<String> {
        let mut lines = of.omissions();
        let lists: [(&str, &[Place]); 2] = [
            ("no copy was saved, so it stays as it is", &self.lost),
            ("kept, since there is more in it", &self.kept),
        ];
        lines.extend(
            lists
                .iter()
                .filter(|it| !it.1.is_empty())
                .map(|(what, paths)| format!("{what}: {}", of.some(paths))),
        );
        if of.was_blind() && self.work.extent().is_some() {
            lines.push("not every folder was watched, so an edit of yours during the run, to a file that it also changed, may be among these".into());
        }
        lines
    }
}
