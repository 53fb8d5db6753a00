//! What the kernel and user space share: the table format, the decision function that reads it,
//! and the records that describe a run.
//!
//! The code here must pass the eBPF verifier. `VERIFIER:` marks whatever is shaped for that alone.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

#[cfg(not(target_arch = "bpf"))]
extern crate alloc;

mod action;
mod bounded;
mod builtin;
pub mod context;
mod decide;
pub mod kernel;
pub mod machine;
pub mod moves;
mod outcome;
mod request;
pub mod table;
#[cfg(not(target_arch = "bpf"))]
mod user;

pub use action::{Action, Protocol};
pub use bounded::{Step, index, repeat};
pub use builtin::Builtin;
pub use decide::decide;
pub use outcome::Outcome;
pub use request::{Address, Request, Text};
#[cfg(not(target_arch = "bpf"))]
pub use user::{
    describe::last_part, event, severity::Severity, story, tokens::TOKEN_PREFIXES, words,
};

/// The longest path that can be judged. A longer one is denied.
pub const MAX_PATH: usize = 4096;

/// The path of the kernel's keyrings.
pub const KEYRING: &str = "keyring:";

/// The path of any System V IPC object that another process made.
pub const IPC: &str = "ipc:";

/// The most bytes of arguments that are scanned for an argument rule.
pub const MAX_ARGUMENT_BYTES: usize = 2 << 20;
