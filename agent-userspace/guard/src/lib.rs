//! Puts a command in a cgroup and enforces decision tables on it.
#![expect(unsafe_code, reason = "system calls that no safe crate wraps")]

pub mod portable;
pub mod session;
