//! `cerco runs`

use cerco_review::words;
use cerco_trace::{Error, RunFilter, Trace, shell_words};
use jiff::Timestamp;

use super::db::DbArgs;
use super::output::{Output, row};
use super::width::shorten;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only runs with this text in their id, name, agent, user, workspace or command
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only runs active since then: 15m, 30d, 2026-01-31, 2026-01-31T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = cerco_review::search::since)]
    since: Option<Timestamp>,
    /// Only runs started by then
    #[arg(long, value_name = "TIME", value_parser = cerco_review::search::until)]
    until: Option<Timestamp>,
    /// At most this many
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let filter = RunFilter {
            search: self.search,
            since: self.since,
            until: self.until,
            limit: self.limit,
        };
        let (mut runs, locations) = (Vec::new(), self.db.traces()?.all());
        for location in &locations {
            match Trace::open(&location.file) {
                Err(Error::NoTrace(_)) if self.db.db.is_none() => {}
                trace => runs.extend(trace?.find_runs(&filter)?),
            }
        }
        if locations.len() > 1 {
            runs.sort_by_key(|run| std::cmp::Reverse(run.started));
            runs.truncate(filter.limit.unwrap_or(usize::MAX));
        }
        if self.json {
            return out.json(&runs);
        }
        if runs.is_empty() {
            eprintln!("No runs. `cerco run -- CMD` records one, and `cerco demo` shows how.");
            return Ok(());
        }
        let mut rows = vec![row![
            "RUN", "NAME", "STARTED", "TOOK", "OUTCOME", "EVENTS", "DENIED", "FINDING", "COST",
            "COMMAND"
        ]];
        rows.extend(runs.iter().map(|run| {
            let totals = &run.totals;
            let lost =
                words::losses_in_brief(totals).map(|lost| format!(" ({lost})")).unwrap_or_default();
            let audit = if totals.would_deny > 0 {
                format!(" ({} would be)", totals.would_deny)
            } else {
                String::new()
            };
            row![
                run.id,
                shorten(run.name.as_deref().unwrap_or("-"), 24),
                words::date(run.started),
                words::duration(run.duration()),
                run.outcome(),
                format!("{}{lost}", totals.events),
                format!("{}{audit}", totals.denied),
                totals.worst_finding.map_or("-", |severity| severity.name()),
                if totals.model.is_empty() { "-".into() } else { words::cost(&totals.model) },
                shorten(&shell_words(&run.command), 50),
            ]
        }));
        Ok(out.table("", &rows)?)
    }
}
