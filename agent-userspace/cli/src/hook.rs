//! `cerco hook`: run by an agent inside the fence, to learn what it was just denied.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cerco_core::event::Verdict;
use cerco_trace::{Denial, printable};
use serde_json::{Value, json};

/// Names the socket at which a run hears of its own denials.
pub(crate) const SOCKET_VARIABLE: &str = "CERCO_SOCKET";

const LINES: usize = 10;
const LINE_LENGTH: usize = 600;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve Claude Code's PostToolUse and PostToolUseFailure hooks
    ClaudeCode,
}

impl Command {
    /// Says nothing outside a run, so the same settings serve with and without cerco.
    pub(crate) fn run(self) -> Result<ExitCode> {
        let input: Value =
            serde_json::from_reader(std::io::stdin().lock().take(64 << 20)).unwrap_or_default();
        let ask = || {
            let stream = UnixStream::connect(std::env::var_os(SOCKET_VARIABLE)?).ok()?;
            stream.set_read_timeout(Some(Duration::from_secs(20))).ok()?;
            std::io::read_to_string(stream).ok()
        };
        if let Some(facts) = ask().filter(|facts| !facts.is_empty()) {
            let event = input["hook_event_name"].as_str().unwrap_or("PostToolUse");
            println!(
                "{}",
                json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": facts } })
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Denials as plain facts for a model. Empty if there were none.
pub(crate) fn explain(denials: &[Denial]) -> String {
    let mut seen = HashSet::new();
    let lines: Vec<String> = denials
        .iter()
        .filter(|denial| denial.event.ruling.decision == Verdict::Deny)
        .map(|Denial { event, reason }| {
            let cause = match event.ruling.rules.as_slice() {
                [] => "No rule permits it.".to_owned(),
                rules => {
                    format!("Rule {}. {}", rules.join(", "), reason.as_deref().unwrap_or_default())
                }
            };
            // The agent chose the resource, so it is quoted, and can't pass for our words.
            let resource: String = event.resource.chars().take(LINE_LENGTH).collect();
            format!(
                "- {} {resource:?}: {}",
                event.ruling.action.name(),
                printable(cause.trim_end().as_bytes())
            )
        })
        .filter(|line| seen.insert(line.clone()))
        .collect();
    if lines.is_empty() {
        return String::new();
    }
    let more = lines
        .len()
        .checked_sub(LINES + 1)
        .map(|extra| format!("\n- and {} more", extra + 1))
        .unwrap_or_default();
    format!(
        "This session runs under cerco, which enforces the user's policy in the kernel. It just denied:\n{}{more}\n\
         The same rules apply to every program and path. Only the user can change them.",
        lines[..lines.len().min(LINES)].join("\n")
    )
}
