//! `cerco prune`

use std::io::ErrorKind;

use anyhow::bail;
use cerco_enforce_bpf::Runtime;
use cerco_review::words;
use cerco_trace::{Error, Run, shell_words};
use jiff::Timestamp;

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
        let mut runs = self.db.open()?.runs()?;
        // A run that lost its supervisor may still have processes, which add to it.
        let entries = Runtime::find().entries();
        let is_alive =
            |run: &Run| entries.iter().any(|entry| entry.id == run.id && entry.is_alive());
        runs.retain(|run| {
            run.ended.is_some_and(|ended| ended < self.older_than) && (run.sealed || !is_alive(run))
        });
        // With nothing to remove, root may still have a pruning to finish.
        if !self.dry_run && (!runs.is_empty() || cerco_linux::is_root()) {
            let location = self.db.location();
            let user = cerco_linux::User::caller()?;
            let by = format!("{} (uid {})", user.name, user.uid);
            match cerco_trace::prune(&location, &runs, &by) {
                Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => {
                    bail!("pruning is signed with root's key, so it needs sudo")
                }
                Err(Error::OtherKey(_)) if runs.is_empty() => {}
                pruned => pruned?,
            }
            cerco_helper::tend(&Runtime::find());
        }
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        eprintln!("{verb} {}.", words::count(runs.len() as u64, "run"));
        if self.json {
            return out.json(&runs);
        }
        let rows = runs.iter().map(|run| {
            row![run.id, words::date(run.started), shorten(&shell_words(&run.command), 60)]
        });
        Ok(out.table("", &rows.collect::<Vec<_>>())?)
    }
}
