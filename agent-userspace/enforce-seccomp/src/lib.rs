//! The `portable` backend: seccomp user notification over a Landlock ruleset.
//!
//! A filter stops each system call that names a file, a program or a socket. A worker thread with
//! the caller's rights finds the object, judges it, and acts on that very object. Nothing is judged
//! in the caller's memory and then left for the kernel to read again, except an `execve`, which is
//! confirmed afterwards. See docs/portable.md.
#![expect(unsafe_code, reason = "system calls that no safe crate wraps")]

mod caller;
mod calls;
mod confine;
mod credentials;
mod enforcer;
mod errno;
mod filter;
mod git_config;
mod hold;
mod judge;
mod landlock;
mod listener;
mod made;
mod memory;
mod naming;
mod object;
mod pool;
mod procfs;
mod renames;
mod resolve;
mod run;

pub use enforcer::{SeccompEnforcer, check_host};
pub use renames::WithConfigReader;
