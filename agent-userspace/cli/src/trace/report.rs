//! `cerco report`

use std::io::Write;

use cerco_review::report::{Report, Scope};
use cerco_trace::{Trace, Verification, printable};
use jiff::Timestamp;

use super::db::DbArgs;
use super::output::{Output, positioning};
use super::verify::KeyArgs;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only these runs [default: all in the period]
    #[arg(value_name = "RUN", conflicts_with_all = ["since", "until"])]
    runs: Vec<String>,
    /// The start of the period: 30d, 2026-01-31, 2026-01-31T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = cerco_review::search::since)]
    since: Option<Timestamp>,
    /// The end of the period. A date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = cerco_review::search::until)]
    until: Option<Timestamp>,
    #[arg(long, value_enum, default_value = "markdown")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Include the text of prompts and of tools' arguments
    #[arg(long)]
    with_text: bool,
    #[command(flatten)]
    key: KeyArgs,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    /// Whether the trace is intact.
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<bool> {
        let location = self.db.one(self.runs.first())?;
        let unreadable = |error| Ok(passes(&Verification::of_unreadable(&location.file, error)?));
        let trace = match Trace::open(&location.file) {
            Ok(trace) => trace,
            Err(error) => return unreadable(error),
        };
        let key = self.key.pinned(&location, &trace)?;
        let scope = Scope {
            runs: self.runs,
            since: self.since,
            until: self.until,
            with_text: self.with_text,
        };
        let mut report = match Report::new(&trace, scope, key, &mut positioning()) {
            Err(cerco_review::Error::Trace(error)) => return unreadable(error),
            report => report?,
        };
        let traces = self.db.traces()?;
        report.verification.key_owner = report.verification.key.and_then(|it| traces.owner_of(it));
        match if self.json { Format::Json } else { self.format } {
            Format::Html => writeln!(out, "{}", report.html())?,
            Format::Markdown => write!(out, "{}", report.markdown())?,
            Format::Json => out.json(&report)?,
        }
        Ok(passes(&report.verification))
    }
}

fn passes(verification: &Verification) -> bool {
    if let Some(problem) = verification.first_problem() {
        eprintln!("cerco: the trace failed verification: {}", printable(problem.as_bytes()));
    }
    verification.intact
}
