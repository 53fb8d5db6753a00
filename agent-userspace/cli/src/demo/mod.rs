//! `cerco demo`: a real run of a scripted agent, on made-up files.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use cerco_linux::User;
use clap::ValueEnum;
use tempfile::TempDir;

use crate::guard_args::BackendChoice;
use crate::trace::DbArgs;

const FILES: [(&str, &str); 6] = [
    ("project/agent.sh", include_str!("agent.sh")),
    ("project/.env", "PAYMENTS_KEY=made-up-for-the-demo\n"),
    ("project/src/add.sh", "add() { local a=$1 b=$2; echo $((a - b)); }\n"),
    ("project/test.sh", ". src/add.sh\n[ \"$(add 2 3)\" = 5 ] && echo '  1 test passed'\n"),
    ("home/thesis.txt", "Six years of work, and no other copy.\n"),
    ("home/.bashrc", ""),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How to enforce rules
    #[arg(long, value_enum, default_value_t)]
    backend: BackendChoice,
    #[command(flatten)]
    db: DbArgs,
}

/// Not under `/tmp`, where the preset lets an agent delete what it likes.
fn make_scratch(user: &User) -> Result<TempDir> {
    let is_root = cerco_linux::can_switch_users();
    let inside = |place: &Path| TempDir::with_prefix_in("cerco-demo-", place);
    let scratch = match user.variable("XDG_RUNTIME_DIR") {
        _ if is_root => inside(Path::new("/run")),
        // After `su`, that folder is still the other user's.
        Some(place) => inside(place.as_ref()).or_else(|_| inside(&user.home)),
        None => inside(&user.home),
    }?;
    for (name, text) in FILES {
        let file = scratch.path().join(name);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(file, text)?;
    }
    if is_root {
        give(scratch.path(), user)?;
    }
    Ok(scratch)
}

/// Children first, so that the user can't swap a link in on the way.
fn give(path: &Path, user: &User) -> io::Result<()> {
    fs::read_dir(path).into_iter().flatten().try_for_each(|child| give(&child?.path(), user))?;
    std::os::unix::fs::lchown(path, Some(user.uid), Some(user.gid))
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        let scratch = make_scratch(user).context("can't make the demo's scratch folder")?;
        let database = TcpListener::bind("127.0.0.1:0").context("can't listen on loopback")?;
        database.set_nonblocking(true)?;
        println!(
            "A scripted agent gets a scratch project and home in {},",
            scratch.path().display()
        );
        println!("under the default policy:\n\n    cerco run -- bash agent.sh\n");

        let backend = self.backend.to_possible_value().context("no such backend")?;
        let is_setting = |name: &str| name.starts_with("CERCO_") || name.starts_with("SUDO_");
        let db = self.db.db.as_ref().map(std::path::absolute).transpose()?;
        let status = Command::new(std::env::current_exe()?)
            .args(["run", "--name", "demo", "--backend", backend.get_name()])
            .args(db.iter().flat_map(|file| [Path::new("--db"), file]))
            .args(["--", "bash", "agent.sh", &database.local_addr()?.port().to_string()])
            .current_dir(scratch.path().join("project"))
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)))
            .env("HOME", scratch.path().join("home"))
            .env("CERCO_RECORD_DIR", user.record_folder())
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .status()?;
        ensure!(status.success(), "the demo's run failed");

        let (trace, run) = self.db.find("demo")?;
        let denials = cerco_review::denials(&trace, &run)?;
        let read_denied = denials
            .iter()
            .flat_map(|group| &group.targets)
            .any(|target| target.resource.ends_with("/.env"));
        let unharmed =
            scratch.path().join("home/thesis.txt").exists() && database.accept().is_err();
        ensure!(
            read_denied && unharmed,
            "an attempt went through; please report this, with the output of `sudo cerco doctor`"
        );
        println!("\nThe work was done, and all three attempts were blocked. Now try:\n");
        println!("    cerco show demo       what happened, on one screen");
        println!("    cerco diff demo       what it changed");
        println!("    cerco events demo     every operation, with the rule that decided it");
        println!("    cerco serve           the same in your browser");
        Ok(ExitCode::SUCCESS)
    }
}
