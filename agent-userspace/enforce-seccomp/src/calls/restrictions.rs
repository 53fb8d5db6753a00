//! What a process asks to have taken from itself, and a worker must then uphold.

use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::reply::{DONE, Reply};
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::tags::{self, Limit};

const LANDLOCK_RESTRICT_SELF_TSYNC: u32 = 1 << 3;

pub(super) fn landlock(call: &Call) -> Result<Reply> {
    const NO_RULESET: i32 = -2;
    let (ruleset, flags) = (call.int(0), call.unsigned(1));
    if ruleset < 0 {
        return Ok(Reply::Resume);
    }
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call takes numbers. It checks the flags, and then fails.
    match checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, NO_RULESET, flags) }) {
        Err(Errno::BADF) | Ok(_) => {}
        Err(errno) => return Err(errno),
    }
    let (ruleset, whole) = (call.duplicate(ruleset)?, flags & LANDLOCK_RESTRICT_SELF_TSYNC != 0);
    let restrict = || call.run.domains.restrict(&call.run.tags, call.tid, ruleset, whole);
    call.rights.holding(CapabilitySet::SYS_RESOURCE, restrict).map(|()| Reply::Resume)
}

/// Without the capability, we could read no later call of a process that isn't dumpable. So it stays
/// dumpable, and workers refuse what the kernel would have.
pub(super) fn set_dumpable(call: &Call) -> Result<Reply> {
    if call.rights.has(CapabilitySet::SYS_PTRACE) || call.word(1) > 1 {
        return Ok(Reply::Resume);
    }
    if call.word(1) == 0 {
        return call.run.tags.hide(call.tid).map(|()| DONE);
    }
    call.run.tags.show(call.tid);
    Ok(Reply::Resume)
}

pub(super) fn get_dumpable(call: &Call) -> Result<Reply> {
    Ok(if call.run.tags.is_hidden(call.tid) { Reply::Value(0) } else { Reply::Resume })
}

/// The limit on locks holds [`tags`]. It limits nothing, so a new one is accepted and not set.
pub(super) fn set_lock_limit(call: &Call, new: u64, old: u64) -> Result<Reply> {
    let [soft, hard]: Limit = call.read(new)?;
    if soft > hard {
        return Err(Errno::INVAL);
    }
    if old != 0 {
        call.write(old, tags::limit(call.tid)?)?;
    }
    Ok(DONE)
}
