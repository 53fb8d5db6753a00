//! A change to the host, as data, so that what is shown is what is done.

use std::fmt;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// One thing that setup does, how far it is done, and how to undo it.
pub(super) struct Change {
    pub(super) what: String,
    pub(super) state: State,
    pub(super) apply: Vec<Action>,
    pub(super) undo: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Absent,
    Outdated,
    Current,
}

impl State {
    pub(super) fn current_if(is_there: bool) -> Self {
        if is_there { Self::Current } else { Self::Absent }
    }
}

impl Change {
    /// A file of root's, followed by `then` whenever it is written or deleted.
    pub(super) fn file(what: &str, path: &str, mode: u32, content: Vec<u8>, then: &[&str]) -> Self {
        let state = match fs::symlink_metadata(path) {
            Err(_) => State::Absent,
            Ok(file)
                if (file.is_file(), file.uid(), file.mode() & 0o7777) == (true, 0, mode)
                    && fs::read(path).is_ok_and(|found| found == content) =>
            {
                State::Current
            }
            Ok(_) => State::Outdated,
        };
        let with = |first| [first].into_iter().chain((!then.is_empty()).then(|| Action::run(then)));
        Self {
            what: what.into(),
            state,
            apply: with(Action::Write { path: path.into(), mode, content }).collect(),
            undo: with(Action::Delete(path.into())).collect(),
        }
    }

    /// What it takes to make the change, if anything.
    pub(super) fn make(self) -> Option<Step> {
        let (verb, on_failure) = match self.state {
            State::Absent => ("Add", self.undo),
            State::Outdated => ("Update", Vec::new()),
            State::Current => return None,
        };
        Some(Step { title: format!("{verb} {}", self.what), actions: self.apply, on_failure })
    }

    /// What it takes to undo the change, if anything.
    pub(super) fn unmake(self) -> Option<Step> {
        let title = format!("Remove {}", self.what);
        let step = Step { title, actions: self.undo, on_failure: Vec::new() };
        (self.state != State::Absent).then_some(step)
    }
}

/// A change that is about to be made or undone.
pub(super) struct Step {
    title: String,
    actions: Vec<Action>,
    on_failure: Vec<Action>,
}

impl Step {
    pub(super) fn take(&self) -> Result<()> {
        // Half of a change could pass for all of it the next time.
        let take_back = |_: &_| self.on_failure.iter().for_each(|action| drop(action.perform()));
        self.actions.iter().try_for_each(Action::perform).inspect_err(take_back)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.title)?;
        self.actions.iter().try_for_each(|action| writeln!(out, "    {action}"))
    }
}

pub(super) enum Action {
    Run(Vec<String>),
    Write { path: PathBuf, mode: u32, content: Vec<u8> },
    Delete(PathBuf),
}

impl Action {
    pub(super) fn run(words: &[&str]) -> Self {
        Self::Run(words.iter().map(|&word| word.to_owned()).collect())
    }

    fn perform(&self) -> Result<()> {
        match self {
            Self::Run(words) => output(words).map(drop),
            Self::Write { path, mode, content } => replace(path, *mode, content)
                .with_context(|| format!("can't write {}", path.display())),
            Self::Delete(path) => match fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result.with_context(|| format!("can't delete {}", path.display())),
            },
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(words) => write!(out, "run {}", words.join(" ")),
            Self::Write { path, mode, content } => {
                write!(out, "write {} (root's, mode {mode:o})", path.display())?;
                let text = str::from_utf8(content).unwrap_or_default();
                text.lines().try_for_each(|line| write!(out, "\n      | {line}"))
            }
            Self::Delete(path) => write!(out, "delete {}", path.display()),
        }
    }
}

/// By a rename, so that nobody starts half a file, and whoever runs the old one goes on.
fn replace(path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    // In this order, since a change of owner clears the set-user-id bit.
    fchown(&file, Some(0), Some(0))?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Where the system's tools are looked for. Plain `su` leaves the `sbin` folders out of `PATH`.
fn search_path() -> String {
    std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into()) + ":/usr/sbin:/sbin"
}

pub(super) fn is_installed(tool: &str) -> bool {
    std::env::split_paths(&search_path()).any(|folder| folder.join(tool).is_file())
}

/// What a tool prints, if it succeeds.
pub(super) fn output(words: &[impl AsRef<str>]) -> Result<String> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    let (tool, arguments) = words.split_first().context("no command")?;
    let mut command = Command::new(tool);
    command.args(arguments).env("PATH", search_path()).stdin(Stdio::null());
    let output = command.output().with_context(|| format!("can't run {tool}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{}` failed: {}", words.join(" "), said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
