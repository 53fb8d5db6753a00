//! `cerco init` and `cerco trust`.

mod review;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cerco_linux::User;
use cerco_project::{NAME, SettingsFile, Store, nearest, show};

use crate::messages::say;
use crate::policy::Caller;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Look at the project, and write its settings to cerco.toml
    Init {
        /// The project's folder [default: the current one]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Show what the project's cerco.toml allows, and put it in force
    Trust(Trust),
}

#[derive(clap::Args)]
pub(crate) struct Trust {
    /// The file, or a folder of the project [default: the current one]
    #[arg(value_name = "PATH")]
    path: Option<PathBuf>,
    /// Don't ask first, as it doesn't without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Only show it (exit 0 if it is trusted, 1 if not)
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Take the trust back
    #[arg(long, conflicts_with_all = ["yes", "dry_run"])]
    revoke: bool,
}

impl Command {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        user.take_over()?;
        let caller = Caller::of(user)?;
        match self {
            Self::Init { folder } => init(&caller.workspace(folder.as_deref())?, &caller),
            Self::Trust(trust) => trust.run(&caller),
        }
    }
}

fn init(root: &Path, caller: &Caller) -> Result<ExitCode> {
    ensure!(
        !caller.home.canonicalize().is_ok_and(|home| home.starts_with(root)),
        "settings in {} would apply to all your projects; start in the folder of one",
        show(root)
    );
    let (path, text) = (root.join(NAME), cerco_project::draft(root));
    let outer = nearest(root, &Store::of(&caller.home)).filter(|outer| outer.exists());
    let mut file = match std::fs::File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} is there already; edit it, and then type `cerco trust`", show(&path))
        }
        made => made.with_context(|| format!("can't make {}", show(&path)))?,
    };
    file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
    io::stdout().write_all(text.as_bytes())?;
    outer.inspect(|outer| say!("in this folder, it takes the place of {}", show(outer)));
    say!("wrote {}; edit it, put it in force with `cerco trust`, and commit it", show(&path));
    Ok(ExitCode::SUCCESS)
}

impl Trust {
    fn run(self, caller: &Caller) -> Result<ExitCode> {
        ensure!(
            std::env::var_os(cerco_supervisor::SOCKET_VARIABLE).is_none(),
            "a run can't trust anything; the user can, in a terminal of their own"
        );
        let named = self.path.map(|it| if it.ends_with(NAME) { it.with_file_name("") } else { it });
        let (workspace, store) = (caller.workspace(named.as_deref())?, Store::of(&caller.home));
        let path = nearest(&workspace, &store).with_context(|| {
            format!(
                "there is no {NAME} in {} or above it; `cerco init` writes one",
                show(&workspace)
            )
        })?;
        let (shown, is_gone) = (show(&path), path.symlink_metadata().is_err());
        if self.revoke {
            ensure!(store.forget(&path)?, "{shown} isn't trusted");
            say!("{shown} is no longer trusted");
            return Ok(ExitCode::SUCCESS);
        }
        let earlier = store.record(&path)?;
        let file = (!is_gone).then(|| SettingsFile::read(&path, &caller.home)).transpose()?;
        let lines = review::lines(&path, file.as_ref(), earlier.as_ref(), caller)?;
        writeln!(io::stdout(), "{}", lines.join("\n"))?;
        if file.as_ref().map(|file| &file.record) == earlier.as_ref() {
            say!("{shown} is trusted, and hasn't changed");
            return Ok(ExitCode::SUCCESS);
        }
        if self.dry_run || !(self.yes || is_confirmed()?) {
            say!("{shown} isn't trusted as it is now");
            return Ok(ExitCode::FAILURE);
        }
        match file {
            // As it was shown, whatever it holds by now.
            Some(file) => store.trust(&path, &file.record).map(|()| say!("{shown} is in force"))?,
            None => store.forget(&path).map(|_| say!("runs now go without {shown}"))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn is_confirmed() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    crate::messages::show("Trust this? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
