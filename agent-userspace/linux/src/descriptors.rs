//! Waiting on descriptors, and letting go of those that a new process has inherited.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};

/// Gives `bind` or `connect` a short path for the socket at `path`. They take only 108 bytes.
pub fn at_socket<T>(path: &Path, call: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let long = path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() >= 108);
    let Some((folder, name)) = long else { return call(path.to_owned()) };
    let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    call(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

/// Waits until one of `sources` can be read. False if `patience` ran out first.
pub fn wait_for<const N: usize>(sources: [&dyn AsFd; N], patience: Option<Duration>) -> bool {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN));
    let patience = patience.and_then(|patience| patience.try_into().ok());
    rustix::io::retry_on_intr(|| poll(&mut sources, patience.as_ref())).is_ok_and(|ready| ready > 0)
}

/// Otherwise the other end of a pipe wouldn't see the command close it.
pub(crate) fn let_go_of_pipes() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null));
    }
}

/// Closes everything after stderr, except `kept`.
///
/// # Safety
///
/// Nothing that owns another descriptor may be used or dropped afterwards.
pub(crate) unsafe fn close_all_but<const N: usize>(kept: [&dyn AsFd; N]) {
    let mut kept = kept.map(|kept| kept.as_fd().as_raw_fd() as u32);
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([u32::MAX]) {
        // SAFETY: the caller vouches for it. An empty range is refused.
        unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        first = next.saturating_add(1);
    }
}
