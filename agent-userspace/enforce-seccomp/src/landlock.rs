//! The Landlock ruleset beneath the filter.
//!
//! The supervisor carries out every permitted file operation, so the run needs no right of its own
//! but to start programs. The ruleset is therefore the same for every policy, and a reload can widen
//! a policy without meeting it. Being in a Landlock domain also stops the run from tracing or
//! inspecting any process outside.

use std::os::fd::OwnedFd;

use ::landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, Scope};
use anyhow::{Context, bail};
use rustix::io::Errno;

use crate::errno::checked;

const ASK_VERSION: u32 = 1;
const FIRST_WITH_SCOPES: i64 = 6;

/// The kernel's Landlock version.
pub(crate) fn version() -> anyhow::Result<i64> {
    // SAFETY: with this flag the call takes no memory.
    match checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_VERSION) }) {
        Ok(version) => Ok(version),
        Err(Errno::OPNOTSUPP) => {
            bail!("Landlock is switched off; add `landlock` to lsm= on the kernel's command line")
        }
        Err(_) => bail!(
            "Landlock is missing; use a kernel built with CONFIG_SECURITY_LANDLOCK, and in a container Docker 23 or a seccomp profile that permits it"
        ),
    }
}

pub(crate) fn scopes_signals() -> bool {
    version().is_ok_and(|version| version >= FIRST_WITH_SCOPES)
}

pub(crate) fn build() -> anyhow::Result<OwnedFd> {
    // Starting a program takes the rights to read and to execute it, on whichever mount it is.
    let withheld = AccessFs::from_all(ABI::V3) & !(AccessFs::Execute | AccessFs::ReadFile);
    // An older kernel lacks some of these rights. The filter stops the same calls on all kernels.
    let ruleset =
        Ruleset::default().handle_access(withheld)?.scope(Scope::from_all(ABI::V6))?.create()?;
    Option::from(ruleset).context("the kernel made no Landlock ruleset")
}
