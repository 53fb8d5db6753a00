//! `cerco verify`

use std::fs;

use anyhow::Context;
use cerco_review::words;
use cerco_trace::{Check, Integrity, KeyOwner, Location, PublicKey, Trace, Verification};

use super::db::DbArgs;
use super::output::{Output, positioning, row};

#[derive(clap::Args)]
pub(super) struct KeyArgs {
    /// The public key that must have signed the trace, or a file that holds it
    #[arg(long, env = "CERCO_PUBLIC_KEY", value_name = "KEY|FILE")]
    key: Option<String>,
}

impl KeyArgs {
    pub(super) fn pinned(
        &self,
        location: &Location,
        trace: &Trace,
    ) -> anyhow::Result<Option<PublicKey>> {
        let Some(key) = &self.key else { return Ok(trace.host_key(location)) };
        let from_file = || {
            let text = fs::read_to_string(key)
                .context("--key is neither 64 hexadecimal digits nor a readable file")?;
            Ok(Some(text.parse()?))
        };
        key.parse().map(Some).or_else(|_| from_file())
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only these runs [default: all]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    #[command(flatten)]
    key: KeyArgs,
    /// A state that an earlier `verify` printed: fail if the trace was rolled back to before it
    #[arg(long, value_name = "HASH", value_parser = parse_state)]
    state: Option<String>,
    /// Print the trace's public key, for --key elsewhere, and verify nothing
    #[arg(long, conflicts_with_all = ["runs", "state", "json"])]
    print_key: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    /// Whether the trace is intact.
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<bool> {
        if self.print_key {
            out.line(Trace::open(&self.db.one(None)?.file)?.key()?.to_string())?;
            return Ok(true);
        }
        let traces = self.db.traces()?;
        // A key, a state and a JSON result are each of one trace.
        let is_of_one = self.json || self.key.key.is_some() || self.state.is_some();
        let locations = match self.runs.first() {
            None if !is_of_one => traces.all(),
            run => vec![self.db.one(run)?],
        };
        let mut is_intact = true;
        for location in &locations {
            let mut result = self.verify(location)?;
            result.key_owner = result.key.and_then(|key| traces.owner_of(key));
            if locations.len() > 1 {
                out.line(format!("{}:", location.file.display()))?;
            }
            if self.json { out.json(&result) } else { print(out, &result) }?;
            is_intact &= result.intact;
        }
        Ok(is_intact)
    }

    fn verify(&self, location: &Location) -> anyhow::Result<Verification> {
        Ok(match Trace::open(&location.file) {
            Ok(trace) => {
                let key = self.key.pinned(location, &trace)?;
                let check =
                    Check { runs: self.runs.clone(), key, earlier_state: self.state.clone() };
                trace.verify(&check, &mut positioning())?
            }
            Err(error) => Verification::of_unreadable(&location.file, error)?,
        })
    }
}

/// A state as people paste it: in capitals, wrapped, quoted, or with its label.
fn parse_state(text: &str) -> Result<String, &'static str> {
    let text = text
        .to_ascii_lowercase()
        .replace(|it: char| it.is_whitespace() || "\"':,".contains(it), "");
    let state = text.strip_prefix("state").unwrap_or(&text);
    let is_state = state.len() == 64 && state.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_state
        .then(|| state.to_owned())
        .ok_or("a state is 64 hexadecimal digits, as `cerco verify` prints it")
}

fn print(out: &mut Output, result: &Verification) -> anyhow::Result<()> {
    let rows = result.runs.iter().map(|run| {
        let events = words::count(run.totals.events, "event");
        let losses = words::losses(&run.totals).map(|it| format!("; {it}")).unwrap_or_default();
        let note = match run.integrity {
            Integrity::Sealed => format!("{events}{losses}"),
            Integrity::Running => format!("{events} so far{losses}"),
            Integrity::Interrupted => format!("{events} until its recording broke off{losses}"),
            Integrity::Pruned | Integrity::Tampered => run.note.clone().unwrap_or_default(),
        };
        row![run.run, words::date(run.started), run.integrity.name(), note]
    });
    out.table("", &rows.collect::<Vec<_>>())?;
    if let Some(problem) = result.first_problem() {
        return Ok(out.line(format!("TAMPERED: {problem}"))?);
    }
    let (key, state) = (result.key.map(String::from), result.state.clone());
    out.line("The trace is intact.")?;
    out.table(
        "  ",
        &[row!["key", key.unwrap_or_default()], row!["state", state.unwrap_or_default()]],
    )?;
    out.line(format!("It is signed by {}.", KeyOwner::describe(result.key_owner)))?;
    if !result.key_pinned {
        out.line("The key is the trace's own word. To rule out a forgery under another key, pin it with --key.")?;
    }
    Ok(())
}
