//! `cerco learn`

use std::io::Write;

use cerco_review::{learn, words};

use super::db::DbArgs;
use super::output::{Output, advancing};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Runs that did all that the work needs, best made with --mode audit
    #[arg(value_name = "RUN", default_value = "last")]
    runs: Vec<String>,
    /// Print JSON, with the policy and what is left for review
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let trace = cerco_trace::Trace::open(&self.db.one(self.runs.first())?.file)?;
        let runs = self.runs.iter().map(|name| trace.run(name)).collect::<Result<Vec<_>, _>>()?;
        let events: u64 = runs.iter().map(|run| run.totals.events).sum();
        let learned = learn(&trace, &runs, &mut advancing(2 * events))?;
        if self.json {
            return out.json(&learned);
        }
        out.write_all(learned.policy.as_bytes())?;
        out.flush()?;
        learned.caveats.iter().for_each(|caveat| eprintln!("cerco: {caveat}"));
        if !learned.withheld.is_empty() {
            let withheld = words::count(learned.withheld.len() as u64, "access");
            eprintln!(
                "cerco: {withheld} not granted, but listed for review at the end of the policy"
            );
        }
        Ok(())
    }
}
