//! `cerco hook`: run by an agent inside a run, to learn what it was just denied.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cerco_supervisor::SOCKET_VARIABLE;
use serde_json::{Value, json};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve Claude Code's PostToolUse and PostToolUseFailure hooks
    ClaudeCode,
    /// Serve Codex's PostToolUse hook
    Codex,
    /// Serve Gemini CLI's AfterTool hook
    GeminiCli,
    /// Serve cerco's plugin for OpenCode
    Opencode,
}

impl Command {
    /// Says nothing outside a run, so the same settings serve with and without cerco.
    pub(crate) fn run(self) -> Result<ExitCode> {
        let input: Value =
            serde_json::from_reader(std::io::stdin().lock().take(64 << 20)).unwrap_or_default();
        let ask = || {
            let stream = cerco_linux::at_socket(
                std::env::var_os(SOCKET_VARIABLE)?.as_ref(),
                UnixStream::connect,
            )
            .ok()?;
            stream.set_read_timeout(Some(Duration::from_secs(20))).ok()?;
            std::io::read_to_string(stream).ok()
        };
        if let Some(reply) = self.reply(&input, ask) {
            println!("{reply}");
        }
        Ok(ExitCode::SUCCESS)
    }

    /// `ask` gives each fact only once.
    fn reply(&self, input: &Value, ask: impl FnOnce() -> Option<String>) -> Option<Value> {
        // Of a call that failed, Gemini CLI tells the model the error and nothing else.
        let error = matches!(self, Self::GeminiCli).then_some(&input["tool_response"]["error"]);
        let error = error.filter(|error| error.is_object());
        // Replacing this one would keep it from trying again, so the facts wait for the next call.
        if error.is_some_and(|error| error["type"] == "sandbox_expansion_required") {
            return None;
        }
        let facts = ask().filter(|facts| !facts.is_empty())?;
        let event = input["hook_event_name"].as_str().unwrap_or("PostToolUse");
        Some(match error.map(|error| error["message"].as_str().unwrap_or_default()) {
            Some(message) => {
                json!({ "decision": "deny", "reason": format!("{message}\n\n{facts}") })
            }
            None => {
                json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": facts } })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gemini_cli_hears_of_a_denial_though_its_call_failed() {
        let failed =
            |kind| json!({ "tool_response": { "error": { "type": kind, "message": "EACCES" } } });
        let reply =
            Command::GeminiCli.reply(&failed("read_content_failure"), || Some("why".into()));
        assert_eq!(reply, Some(json!({ "decision": "deny", "reason": "EACCES\n\nwhy" })));
        let unasked = || panic!("the facts would be lost");
        assert_eq!(Command::GeminiCli.reply(&failed("sandbox_expansion_required"), unasked), None);
    }
}
