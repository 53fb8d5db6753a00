//! Whether a person is there to be asked.
//!
//! They are for a few seconds after each time that their process fetches the run's questions, so one
//! that is suspended or cut off doesn't count. A run that has just started hasn't been found yet. So
//! whoever watches a whole trace also holds a lock, which the supervisor tries as it starts.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::Pid;

const LEASE: Duration = Duration::from_secs(5);

fn lock_file(home: &Path, trace: &Path) -> io::Result<PathBuf> {
    let name = blake3::hash(std::path::absolute(trace)?.as_os_str().as_encoded_bytes()).to_hex();
    Ok(home.join(".config/cerco/watched").join(&name[..32]))
}

/// Says that the runs in `trace` are watched, for as long as the result is kept.
pub(crate) fn announce(home: &Path, trace: &Path) -> io::Result<File> {
    let path = lock_file(home, trace)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let file = File::options().create(true).append(true).read(true).open(path)?;
    file.lock_shared().map(|()| file)
}

/// Those who have fetched the run's questions, and when.
pub(crate) struct Presence(Vec<(Option<Pid>, Instant)>);

impl Presence {
    pub(crate) fn at_start(home: &Path, trace: &Path) -> Self {
        let file = lock_file(home, trace).and_then(File::open);
        let is_watched =
            file.is_ok_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock)));
        Self(Vec::from_iter(is_watched.then(|| (None, Instant::now()))))
    }

    pub(crate) fn renew(&mut self, pid: Pid) {
        self.0.retain(|(other, _)| other.is_some_and(|other| other != pid));
        self.0.push((Some(pid), Instant::now()));
    }

    /// Drops those who have ended or gone quiet.
    pub(crate) fn expire(&mut self) {
        let has_ended = |pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH);
        self.0.retain(|(pid, since)| since.elapsed() < LEASE && !pid.is_some_and(has_ended));
    }

    pub(crate) fn has_anyone(&self) -> bool {
        !self.0.is_empty()
    }
}
