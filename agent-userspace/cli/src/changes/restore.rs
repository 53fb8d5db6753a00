//! `cerco undo`, `apply` and `discard`

use std::ffi::OsString;

use anyhow::{Context, Result};
use cerco_linux::User;
use cerco_review::words;
use cerco_trace::shell_words;
use cerco_workspace::{Order, Restored, Work};

use super::find::Found;
use crate::messages::say;
use crate::trace::{DbArgs, Output};

/// The most files that are listed once they have been changed.
const LISTED: usize = 20;

#[derive(clap::Args)]
struct How {
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Replace what others changed in the same files too. That is saved first
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    db: DbArgs,
}

#[derive(clap::Args)]
pub(crate) struct Undo {
    /// The run [default: the latest in this folder], and then any files or folders to keep to
    #[arg(value_name = "RUN|PATH")]
    words: Vec<OsString>,
    /// Go back only as far as the checkpoint with this number or name
    #[arg(long, value_name = "CHECKPOINT")]
    to: Option<String>,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
struct Named {
    /// An id, the start of one, a name, or `last`
    run: OsString,
    /// Files or folders to keep to
    #[arg(value_name = "PATH")]
    paths: Vec<OsString>,
}

#[derive(clap::Args)]
pub(crate) struct Apply {
    #[command(flatten)]
    named: Named,
    /// Commit the changes on this new branch, and leave the workspace alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["dry_run", "force"])]
    branch: Option<String>,
    /// The commit's message [default: the run's name or command]
    #[arg(long, short, value_name = "TEXT", requires = "branch")]
    message: Option<String>,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
pub(crate) struct Discard {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    db: DbArgs,
}

impl Named {
    fn find(self, user: &User, db: &DbArgs) -> Result<Found> {
        Found::new(user, db, &[vec![self.run], self.paths].concat(), false)
    }
}

impl How {
    fn order(&self, found: &Found, checkpoint: usize) -> Order {
        Order {
            paths: found.paths.clone(),
            checkpoint,
            force: self.force,
            only_lists: self.dry_run,
        }
    }

    /// Gives whether all was done. `verb` is `undo` or `apply`.
    fn report(
        &self,
        verb: &str,
        of: &Work<'_>,
        restored: &Restored<'_>,
        out: &mut Output,
    ) -> Result<bool> {
        let (id, work) = (&of.record.id, &restored.work);
        if !restored.conflicts.is_empty() {
            let rows = restored
                .conflicts
                .iter()
                .map(|it| vec!["conflict".into(), of.show(&it.path), it.obstacle.reason().into()]);
            out.table("", &Vec::from_iter(rows))?;
            std::io::Write::flush(out)?;
            let count = words::count(restored.conflicts.len() as u64, "conflict");
            say!(
                "nothing was changed, because of {count}; name the paths to {verb}, or add --force, which saves what it replaces"
            );
            return Ok(false);
        }
        let mut files = work.changes(&[]).filter(|it| !it.is_in_repository);
        for change in files.by_ref().take(if self.dry_run { usize::MAX } else { LISTED }) {
            out.line(format!("{:8} {}", change.status(), work.show(change.path)))?;
        }
        if let more @ 1.. = files.count() {
            out.line(format!("and {more} more"))?;
        }
        std::io::Write::flush(out)?;
        restored.notes(of).iter().for_each(|line| say!("{line}"));
        match (work.extent(), &work.record.id) {
            (None, _) => say!("there is nothing to {verb} of run {id}"),
            (Some(extent), _) if self.dry_run => say!("this would change {extent}"),
            (Some(extent), own) => {
                say!("this changed {extent}; `cerco undo {own}` takes that back")
            }
        }
        Ok(restored.is_whole())
    }
}

impl Undo {
    pub(super) fn run(self, user: &User, out: &mut Output) -> Result<bool> {
        let found = Found::new(user, &self.how.db, &self.words, true)?;
        let (work, id) = (found.work()?, &found.record.id);
        let find = |word: &String| {
            work.record.checkpoint(word).with_context(|| {
                format!(
                    "run {id} has no checkpoint {word:?}; `cerco checkpoint {id} --list` lists them"
                )
            })
        };
        let restored = work.undo(&self.how.order(&found, self.to.as_ref().map_or(Ok(0), find)?))?;
        if found.is_in_progress() {
            // So that this isn't mixed up with what the run does next.
            let _ = found.take_checkpoint(None);
        }
        self.how.report("undo", &work, &restored, out)
    }
}

impl Apply {
    pub(super) fn run(self, user: &User, out: &mut Output) -> Result<bool> {
        let found = self.named.find(user, &self.how.db)?;
        let (mut work, id) = (found.work()?, &found.record.id);
        let Some(branch) = self.branch else {
            let restored = work.apply(&self.how.order(&found, 0))?;
            return self.how.report("apply", &work, &restored, out);
        };
        let command =
            found.run.as_ref().map(|(_, run)| shell_words(&run.command).chars().take(72).collect());
        let subject = self
            .message
            .or(found.record.name.clone())
            .or(command)
            .unwrap_or_else(|| branch.clone());
        let Some(made) =
            work.commit(&branch, &found.paths, &format!("{subject}\n\nCerco-Run: {id}"))?
        else {
            say!("run {id} changed nothing that git would commit");
            return Ok(false);
        };
        out.line(&made.commit)?;
        work.omissions().into_iter().chain(made.note(&work)).for_each(|line| say!("{line}"));
        say!("run {id} is now the branch {branch}");
        Ok(true)
    }
}

impl Discard {
    pub(super) fn run(self, user: &User) -> Result<()> {
        let found = self.named.find(user, &self.db)?;
        found.work()?.discard(&found.paths)?;
        say!(
            "discarded {}run {}",
            if found.paths.is_empty() { "" } else { "that part of " },
            found.record.id
        );
        Ok(())
    }
}
