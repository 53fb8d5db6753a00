//! What an enforcer can't do without root, and has the helper do.

use std::os::fd::BorrowedFd;

use anyhow::Result;
use cerco_core::event::FileContext;
use serde::{Deserialize, Serialize};

/// A program that an `execve` is about to start, or a script on the way to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecStage {
    /// The file's path on the host.
    pub path: Vec<u8>,
    /// The last part of the path that it was called by.
    pub command: Vec<u8>,
    /// How many arguments follow the command. They are the last ones in the final list.
    pub arguments: u32,
    pub context: FileContext,
}

/// A name that the kernel saw a run make.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MadeName {
    /// The filesystem's major and minor numbers, as `mountinfo` has them.
    pub device: (u32, u32),
    /// The inode number of its folder.
    pub folder: u64,
    pub name: Vec<u8>,
}

/// A message that a process of the run sends on a Unix socket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Datagram {
    /// The process that the receiver is to see as its sender.
    pub sender: u32,
    /// The abstract name that it is for, if any.
    pub name: Option<Vec<u8>>,
    /// Whether it is for a socket file, which then comes second among the descriptors.
    pub to_file: bool,
    pub data: Vec<u8>,
}

/// The way to the run's entries in the kernel's maps.
pub trait Privileged: Send + Sync {
    /// Gives the eBPF programs a table.
    fn set_table(&self, table: &[u32]) -> Result<()>;

    /// Moves `pid` into the run's cgroup, where the programs deny it everything.
    fn admit(&self, pid: u32) -> Result<()>;

    /// Lets the table decide, and gives how many operations the programs have denied until now.
    fn end_proof(&self, pid: u32) -> Result<u64>;

    /// The names whose makers the security hooks track, and that the run has made.
    fn made(&self) -> Result<Vec<MadeName>>;

    /// Adds to those, unless another run has the name.
    fn adopt(&self, names: Vec<MadeName>) -> Result<()>;

    /// Announces what thread `tid` was permitted to execute: any scripts first, the binary last.
    ///
    /// If the `execve` succeeds, a tracepoint judges and records each stage with the arguments that
    /// the program really got, and the binary under its real name. It kills the process before its
    /// first instruction if one is denied, or if the announcement is missing.
    fn expect_exec(&self, tid: u32, stages: Vec<ExecStage>) -> Result<()>;

    /// Does the tracepoint's work for the last exec of `pid`, if the kernel skipped it. False means
    /// that the process must be killed.
    fn confirm_exec(&self, pid: u32) -> Result<bool>;

    /// Sends in another process's name, without waiting, and gives the error number or 0. The
    /// descriptors are the socket, any socket file, and those to pass on.
    fn send(&self, datagram: &Datagram, descriptors: &[BorrowedFd<'_>]) -> Result<i32>;
}
