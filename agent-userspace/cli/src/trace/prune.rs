//! `cerco prune`

use std::io::ErrorKind;

use anyhow::bail;
use cerco_review::words;
use cerco_trace::{Error, shell_words};
use jiff::Timestamp;

use super::output::{Output, row, shorten};
use super::{DbArgs, time};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Remove the runs that ended before then: 90d, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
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
        runs.retain(|run| run.sealed && run.ended.is_some_and(|ended| ended < self.older_than));
        if !self.dry_run && !runs.is_empty() {
            let location = self.db.location();
            let user = cerco_guard::User::caller()?;
            let by = format!("{} (uid {})", user.name, user.uid);
            match cerco_trace::prune(&location, &runs, &by) {
                Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => {
                    bail!("pruning is signed with root's key, so it needs sudo")
                }
                pruned => pruned?,
            }
        }
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        eprintln!("{verb} {}.", words::count(runs.len() as u64, "run"));
        if self.json {
            return out.json(&runs);
        }
        let rows = runs.iter().map(|run| {
            row![run.id, time::date(run.started), shorten(&shell_words(&run.command), 60)]
        });
        Ok(out.table("", &rows.collect::<Vec<_>>())?)
    }
}
