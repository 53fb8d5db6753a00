//! Desktop notifications, through `notify-send`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A run chooses when this is started, and may write a folder in `PATH`, such as `.venv/bin`.
fn program() -> Option<PathBuf> {
    let is_roots =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o002 == 0);
    let folders = std::env::var_os("PATH")?;
    let folders = std::env::split_paths(&folders).filter(|it| it.is_absolute() && is_roots(it));
    folders.map(|folder| folder.join("notify-send")).find(|file| is_roots(file))
}

/// Whether questions will raise notifications.
pub fn can_notify() -> bool {
    program().is_some()
}

/// Doesn't wait. The `title` must be cerco's own words.
pub(crate) fn notify(title: &str, text: &str) {
    let Some(program) = program() else { return };
    // The program reads backslash escapes, and the desktop then reads markup.
    let text =
        text.replace('\\', r"\\").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut command = Command::new(program);
    command.args([
        "--app-name=cerco",
        "--icon=dialog-question",
        "--expire-time=60000",
        "--",
        title,
        &text,
    ]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::spawn(move || command.status());
}
