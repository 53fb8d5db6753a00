//! A process, as trees and explanations show it.

use cerco_review::words;
use cerco_trace::{Process, shell_words};

use super::width::shorten;

/// A process on one line of about `width`, after `start`.
pub(super) fn describe(start: &str, process: &Process, width: usize) -> String {
    let command = match (&process.arguments[..], process.program.as_str()) {
        ([], "") => "(its start was not seen)".to_owned(),
        ([], program) => program.to_owned(),
        ([command, ..], _) if !process.executed => format!("({command}, forked)"),
        (arguments, _) => shell_words(arguments),
    };
    let took =
        process.ended.and_then(|ended| ended.duration_since(process.started).try_into().ok());
    let end = match (process.exit_code, process.signal) {
        (Some(code @ 1..), _) => format!(", exit {code}"),
        (_, Some(signal)) => format!(", signal {signal}"),
        _ => String::new(),
    };
    let took = took.map(|took| format!(", {}", words::duration(took))).unwrap_or_default();
    let note = format!("  [pid {}{took}{end}]", process.pid);
    format!(
        "{start}{}{note}",
        shorten(&command, width.saturating_sub(start.len() + note.len()).max(30))
    )
}
