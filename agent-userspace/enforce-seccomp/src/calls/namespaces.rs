//! Entering namespaces, and changing the root.
//!
//! The kernel decides these. They are stopped so that, from then on, workers look at where each
//! caller is.

use std::sync::atomic::Ordering::SeqCst;

use cerco_core::Builtin;
use rustix::io::Errno;

use super::reply::Reply;
use crate::caller::Call;
use crate::errno::Result;

/// For `clone` and `unshare`.
pub(super) fn make(call: &Call) -> Result<Reply> {
    let makes_users = call.int(0) & libc::CLONE_NEWUSER != 0;
    if !makes_users && call.credentials.uids[1] == 0 && !call.has_user_namespace()? {
        // Root would need the capability to administer the host.
        let text = "new namespace with no user namespace";
        return Err(call.refuse_system(text, Builtin::Unsupported, Errno::PERM));
    }
    enter(call)
}

pub(super) fn enter(call: &Call) -> Result<Reply> {
    call.run.nested.store(true, SeqCst);
    if !call.rights.is_powerless() {
        call.run.identity.vary();
    }
    Ok(Reply::Resume)
}

pub(super) fn change_root(call: &Call) -> Result<Reply> {
    // Afterwards the caller's `mountinfo` leaves out the mount that it is on.
    call.run.namer.inner.learn(call.tid);
    call.run.nested.store(true, SeqCst);
    Ok(Reply::Resume)
}

/// Capabilities in a user namespace reach only the namespaces that were made inside it.
pub(super) fn require_own(call: &Call, text: &str, builtin: Builtin) -> Result<Reply> {
    if call.has_user_namespace()? {
        Ok(Reply::Resume)
    } else {
        Err(call.refuse_system(text, builtin, Errno::PERM))
    }
}
