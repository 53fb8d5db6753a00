//! Where the places are that a run gets instead of the user's own.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How a policy spells the workspace's private home.
pub const PRIVATE_HOME: &str = "$PRIVATE_HOME";
/// How a policy spells the run's temporary folder.
pub const TMPDIR: &str = "$TMPDIR";

/// The folder in the user's home that holds every private home.
pub const HOMES: &str = ".cerco/homes";
/// What a run's id follows in the name of its temporary folder.
pub const TEMPORARY_STEM: &str = "cerco-";
/// Stands for the temporary folder where a policy is loaded for no run.
pub const ANY_TEMPORARY: &str = "/tmp/cerco-run";

/// The private home of `workspace`, which is a real path, below `home`.
pub fn private_home(home: &Path, workspace: &Path) -> PathBuf {
    home.join(HOMES).join(&blake3::hash(workspace.as_os_str().as_bytes()).to_hex()[..16])
}
