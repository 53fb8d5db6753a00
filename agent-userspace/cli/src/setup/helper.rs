//! The installed helper, and how it gets root: from systemd, or else as a set-user-id file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::StatVfsMountFlags;

use super::change::{Action, Change, State, output};

const HELPER: &str = cerco_helper::EXECUTABLE;
const SOCKET: &str = "cerco-helper.socket";
const SOCKET_LINK: &str = "/etc/systemd/system/sockets.target.wants/cerco-helper.socket";
const UNITS: [(&str, &str); 2] = [
    ("cerco-helper@.service", include_str!("cerco-helper@.service")),
    (SOCKET, include_str!("cerco-helper.socket")),
];

pub(super) fn systemd_is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// The copy of this program.
pub(super) fn program() -> Result<Change> {
    let (what, mode) = match systemd_is_running() {
        true => ("the helper: a copy of this program", 0o755),
        false => ("the helper: a copy of this program, set-user-id root", 0o4755),
    };
    let content = fs::read("/proc/self/exe").context("can't read this program")?;
    Ok(Change::file(what, HELPER, mode, content, &[]))
}

/// Fails if anyone but root could replace the helper, or if it couldn't start as root.
pub(super) fn check_folder() -> Result<()> {
    let existing = Path::new(HELPER).ancestors().skip(1).find(|folder| folder.exists());
    let named = existing.context("there is no root folder")?;
    for folder in named.ancestors().chain(named.canonicalize()?.ancestors()) {
        let found = folder.metadata()?;
        ensure!(
            found.uid() == 0 && found.mode() & 0o022 == 0,
            "others than root can write to {0}, and could replace the helper\n\
             hint: chown root {0} && chmod go-w {0}",
            folder.display()
        );
    }
    let flags = rustix::fs::statvfs(named)?.f_flag;
    let refuse = |flag, option| {
        ensure!(
            !flags.contains(flag),
            "{} is mounted {option}, so the helper couldn't start there; cerco still works through sudo",
            named.display()
        );
        Ok(())
    };
    refuse(StatVfsMountFlags::NOEXEC, "noexec")?;
    if systemd_is_running() { Ok(()) } else { refuse(StatVfsMountFlags::NOSUID, "nosuid") }
}

/// The unit files, and the listening socket. The helpers of runs in progress depend on neither.
pub(super) fn units() -> Vec<Change> {
    let is_running = systemd_is_running();
    let reload: &[&str] = if is_running { &["systemctl", "daemon-reload"] } else { &[] };
    let mut changes = Vec::from(UNITS.map(|(name, text)| {
        let (what, path) = (format!("the unit {name}"), format!("/etc/systemd/system/{name}"));
        Change::file(&what, &path, 0o644, text.into(), reload)
    }));
    let is_enabled = Path::new(SOCKET_LINK).is_symlink();
    let is_active = is_running && output(&["systemctl", "is-active", SOCKET]).is_ok();
    let has_its_units = changes.iter().all(|unit| unit.state == State::Current);
    let stop = is_active.then(|| Action::run(&["systemctl", "stop", SOCKET]));
    changes.push(Change {
        what: "the socket, on which systemd starts a helper for each run".into(),
        state: match (is_enabled, is_active) {
            (false, false) => State::Absent,
            (true, true) if has_its_units => State::Current,
            _ => State::Outdated,
        },
        apply: ["enable", "restart"].map(|verb| Action::run(&["systemctl", verb, SOCKET])).into(),
        undo: stop.into_iter().chain([Action::Delete(SOCKET_LINK.into())]).collect(),
    });
    changes
}
