//! `cerco export`

use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use cerco_review::export::{Otlp, ocsf};
use cerco_review::{Error, words};

use super::db::DbArgs;
use super::output::{Output, advancing};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// OCSF 1.8, as JSON Lines on standard output
    Ocsf,
}

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    after_help = "Headers for --otlp come from OTEL_EXPORTER_OTLP_HEADERS, as name=value,name=value."
)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    #[arg(long, value_enum, group = "target")]
    format: Option<Format>,
    /// Send OTLP/HTTP logs to this receiver, such as http://localhost:4318
    #[arg(long, value_name = "URL", group = "target")]
    otlp: Option<String>,
    /// Send the prompts, turns and tool calls as spans, in place of the events
    #[arg(long, conflicts_with_all = ["format", "cursor", "follow"])]
    spans: bool,
    /// Give the spans the text of prompts and of tools' arguments
    #[arg(long, requires = "spans")]
    with_text: bool,
    /// Remember in this file what was delivered, and go on from there
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    cursor: Option<PathBuf>,
    /// Keep sending until the run ends
    #[arg(long, short, conflicts_with = "format")]
    follow: bool,
    /// Give up on a receiver that stays busy or unreachable for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300, conflicts_with = "format")]
    retry_for: u64,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    /// Whether every record was accepted.
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<bool> {
        let (trace, run) = self.db.find(&self.run)?;
        let Some(url) = self.otlp else {
            return match ocsf(&trace, &run, out.strict(), &mut advancing(run.totals.events)) {
                Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(true),
                written => Ok(written.map(|()| true)?),
            };
        };
        let patience = Duration::from_secs(self.retry_for);
        let otlp = Otlp {
            url,
            headers: headers(if self.spans { "TRACES" } else { "LOGS" })?,
            cursor: self.cursor,
            follow: self.follow,
            patience,
        };
        let (sent, noun) = match self.spans {
            true => (otlp.export_spans(&trace, &run, self.with_text)?, "span"),
            false => (otlp.export(&trace, &run, &mut advancing(run.totals.events))?, "record"),
        };
        let rejected = if sent.rejected > 0 {
            format!(", of which the receiver rejected {}", sent.rejected)
        } else {
            String::new()
        };
        eprintln!("Sent {}{rejected}.", words::count(sent.delivered, noun));
        Ok(sent.rejected == 0)
    }
}

/// From the environment, as they often hold a key, which a command line would show to everyone.
fn headers(signal: &str) -> anyhow::Result<Vec<(String, String)>> {
    let list = env::var(format!("OTEL_EXPORTER_OTLP_{signal}_HEADERS"))
        .or_else(|_| env::var("OTEL_EXPORTER_OTLP_HEADERS"));
    let header = |pair: &str| {
        let (name, value) =
            pair.split_once('=').context("OTLP headers are written as name=value,name=value")?;
        let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy();
        Ok((name.trim().to_owned(), value.into_owned()))
    };
    list.unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}
