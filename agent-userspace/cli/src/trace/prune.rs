//! `cerco prune`

use std::io::ErrorKind;

use anyhow::ensure;
use cerco_enforce_bpf::Runtime;
use cerco_linux::User;
use cerco_review::words;
use cerco_trace::{Error, Location, Run, Trace, shell_words};
use cerco_workspace::Store;
use jiff::Timestamp;
use rustix::fs::Access;

use super::db::DbArgs;
use super::output::{Output, row};
use super::width::shorten;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Remove the runs that ended before then: 90d, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = words::moment)]
    older_than: Timestamp,
    /// Only list them
    #[arg(long)]
    dry_run: bool,
    /// Print them as a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let (user, mut runs) = (User::caller()?, Vec::new());
        let traces = self.db.traces_of(&user);
        // The user's own comes first, as it needs no sudo.
        for location in traces.all().iter().rev() {
            let prune = || self.prune(location, &user);
            let is_own = location.state != traces.host.state;
            runs.extend(if is_own { user.does(prune)? } else { prune() }?);
        }
        if !self.dry_run && cerco_linux::is_root() {
            cerco_helper::tend(&Runtime::find());
        }
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        eprintln!("{verb} {}.", words::count(runs.len() as u64, "run"));
        user.does(|| self.prune_snapshots(&user, verb))??;
        if self.json {
            return out.json(&runs);
        }
        let rows = runs.iter().map(|run| {
            row![run.id, words::date(run.started), shorten(&shell_words(&run.command), 60)]
        });
        Ok(out.table("", &rows.collect::<Vec<_>>())?)
    }

    fn prune_snapshots(&self, user: &User, verb: &str) -> anyhow::Result<()> {
        let Some(store) = Store::existing(&Store::folder_of(user))? else { return Ok(()) };
        let tidied = store.prune(self.older_than, self.dry_run)?;
        if !tidied.removed.is_empty() {
            let freed = if self.dry_run {
                String::new()
            } else {
                format!(", which frees {}", words::size(tidied.freed))
            };
            eprintln!(
                "{verb} the snapshots of {}{freed}.",
                words::count(tidied.removed.len() as u64, "run")
            );
        }
        for id in tidied.pending {
            eprintln!(
                "Kept the dry run {id}, which hasn't been applied. `cerco discard {id}` drops it."
            );
        }
        Ok(())
    }

    /// Gives the runs that it removes from one trace.
    fn prune(&self, location: &Location, user: &User) -> anyhow::Result<Vec<Run>> {
        let mut runs = Trace::open(&location.file)?.runs()?;
        // A run that lost its supervisor may still have processes, which add to it.
        let entries = Runtime::find().entries();
        let is_alive =
            |run: &Run| entries.iter().any(|entry| entry.id == run.id && entry.is_alive());
        runs.retain(|run| {
            run.ended.is_some_and(|ended| ended < self.older_than) && (run.sealed || !is_alive(run))
        });
        // With nothing to remove, the trace's writer may still have a pruning to finish.
        let may_write = rustix::fs::access(&location.file, Access::WRITE_OK).is_ok();
        if !self.dry_run && (!runs.is_empty() || may_write) {
            let by = format!("{} (uid {})", user.name, user.uid);
            match cerco_trace::prune(location, &runs, &by) {
                Err(Error::OtherKey(_)) if runs.is_empty() => {}
                Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => {
                    ensure!(runs.is_empty(), "pruning is signed with root's key, so it needs sudo")
                }
                pruned => pruned?,
            }
        }
        Ok(runs)
    }
}
