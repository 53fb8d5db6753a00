//! The kernel's state for one run, as user-space enforcement needs it.

use std::io;
use std::sync::Arc;

use cerco_core::Builtin;
use cerco_core::event::Decision;

/// A program that an `execve` is about to start, or a script on the way to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecStage {
    /// The file's path on the host.
    pub path: Vec<u8>,
    /// The last part of the path that it was called by.
    pub command: Vec<u8>,
    /// How many arguments follow the command. They are the last ones in the final list.
    pub arguments: u32,
}

/// What a backend that decides in user space shares with the run's eBPF programs.
pub trait Session: Send + Sync {
    /// The table in force. A reload replaces it.
    fn table(&self) -> Arc<[u32]>;

    fn audit(&self) -> bool;

    fn marks(&self) -> u32;

    fn add_marks(&self, marks: u32);

    /// True during the start-up proof, when every operation must be denied and none recorded.
    fn proving(&self) -> bool;

    /// Whether the process or thread `pid` belongs to this run.
    fn contains(&self, pid: u32) -> bool;

    /// Whether the process or thread `pid` belongs to any other run.
    fn in_another_run(&self, pid: u32) -> bool;

    /// Puts a decision in the run's ring. False means that it was lost, and that the run denies
    /// what it can't record.
    fn record(&self, decision: &Decision) -> bool;

    /// Announces what thread `tid` was permitted to execute: any scripts first, the binary last.
    ///
    /// If the `execve` succeeds, a tracepoint judges and records each stage with the arguments that
    /// the program really got, and the binary under its real name. It kills the process before its
    /// first instruction if one is denied, or if the announcement is missing.
    fn expect_exec(&self, tid: u32, stages: &[ExecStage]) -> io::Result<()>;

    /// Does the tracepoint's work for the last exec of `pid`, if the kernel skipped it. False means
    /// that the process must be killed.
    fn confirm_exec(&self, pid: u32) -> io::Result<bool>;

    /// Why the character device with this major and minor number can't be opened, if it can't.
    fn device_refusal(&self, device: (u32, u32)) -> Option<Builtin>;
}
