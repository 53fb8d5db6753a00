//! How a stopped call is answered.

use std::os::fd::OwnedFd;

use crate::hold::Hold;

pub(crate) enum Reply {
    Value(i64),
    /// A descriptor for the caller.
    File {
        file: OwnedFd,
        writable: bool,
        close_on_exec: bool,
    },
    /// The kernel carries the call out. Sound only if nothing that was judged can change meanwhile.
    Resume,
    /// The same, for an `execve` whose caller is held until what it starts is confirmed.
    Exec(Hold),
    /// The call has been answered already.
    Given,
}

pub(super) const DONE: Reply = Reply::Value(0);
