//! The commands that act on a run in progress.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cerco_guard::Runtime;
use cerco_guard::cgroup::Cgroup;
use cerco_trace::Status;
use serde::{Deserialize, Serialize};

use crate::messages::say;
use crate::supervisor::CONTROL_SOCKET;
use crate::trace::DbArgs;

/// What a supervisor is asked, as JSON. It may be an older build's, so variants are only added.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Allow { seq: u64 },
    Reload,
    Pause,
    Resume,
    Stop,
}

/// Text to show, or why the order wasn't carried out.
pub(crate) type Reply = Result<String, String>;

#[derive(clap::Args)]
pub(crate) struct RunArg {
    /// An id, the start of one, a name, or `last`
    run: String,
    #[command(flatten)]
    db: DbArgs,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Permit what an event was denied, at once, and print the rule for keeping
    Allow {
        #[command(flatten)]
        run: RunArg,
        /// The event's number
        seq: u64,
    },
    /// Read a run's policy files again, and put them in force
    Reload(RunArg),
    /// Freeze every process of a run
    Pause(RunArg),
    /// Let a paused run go on
    Resume(RunArg),
    /// End every process of a run
    Stop(RunArg),
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let (RunArg { run, db }, order, done) = match self {
            Self::Allow { run, seq } => (
                run,
                Order::Allow { seq },
                "has this rule until it ends; put it in a policy file to keep it",
            ),
            Self::Reload(run) => (run, Order::Reload, "is under the new policy"),
            Self::Pause(run) => (run, Order::Pause, "is paused"),
            Self::Resume(run) => (run, Order::Resume, "goes on"),
            Self::Stop(run) => (run, Order::Stop, "has stopped"),
        };
        let run = db.open()?.run(&run)?;
        let id = &run.about.id;
        ensure!(!run.sealed, "run {id} has ended");
        let reply = match (order, run.status) {
            (Order::Stop, Status::Interrupted) => stop_orphan(id).map(|()| Ok(String::new()))?,
            _ => send(id, order)?,
        };
        match reply {
            Ok(text) => {
                if !text.is_empty() {
                    println!("{}", text.trim_end());
                }
                if let Order::Stop = order {
                    wait_for_end(id);
                }
                say!("run {id} {done}");
                Ok(ExitCode::SUCCESS)
            }
            Err(refusal) => {
                say!("{refusal}");
                Ok(ExitCode::FAILURE)
            }
        }
    }
}

pub(crate) fn send(id: &str, order: Order) -> Result<Reply> {
    let socket = Runtime::find().run_folder(id).join(CONTROL_SOCKET);
    let stream = UnixStream::connect(socket)
        .map_err(|error| anyhow!("run {id} has no supervisor on this host to ask: {error}"))?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    // A supervisor that refuses us may close before it has read, and its reply says why.
    let _ = serde_json::to_writer(&stream, &order);
    let _ = stream.shutdown(Shutdown::Write);
    let reply =
        serde_json::Deserializer::from_reader(&stream).into_iter().next().and_then(Result::ok);
    reply.with_context(|| format!("run {id}'s supervisor didn't answer"))
}

fn wait_for_end(id: &str) {
    let (folder, deadline) =
        (Runtime::find().run_folder(id), Instant::now() + Duration::from_secs(60));
    while folder.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn stop_orphan(id: &str) -> Result<()> {
    crate::elevate::become_root()?;
    let entry = Runtime::find().entries().into_iter().find(|entry| entry.id == id);
    Cgroup::open(&entry.with_context(|| format!("run {id} has no processes left"))?.cgroup)?
        .kill()?;
    crate::orphans::tend();
    Ok(())
}
