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
