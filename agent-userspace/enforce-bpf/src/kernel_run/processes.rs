//! What the kernel keeps about a run's processes, where user space must supply or read it.

use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::atomic::Ordering::Acquire;

use anyhow::Result;
use bytemuck::Zeroable;
use cerco_core::kernel::{Line, MAX_STAGES, Name, ProcessKey, flag};
use cerco_enforce::ExecStage;
use cerco_linux::{Limits, procfs};
use serde::{Deserialize, Serialize};

use super::container::Container;
use super::run::KernelRun;
use crate::slot::field;

/// A process that was in a cgroup before cerco attached to it.
#[derive(Serialize, Deserialize)]
pub struct Existing {
    pub pid: u32,
    /// 0 if it is outside the cgroup.
    pub parent: u32,
    pub program: Vec<u8>,
    /// As in `/proc/PID/cmdline`.
    pub command_line: Vec<u8>,
    pub folder: Vec<u8>,
}

fn line(path: &[u8]) -> io::Result<Line> {
    Ok(Line { name: Name::new(path).ok_or(io::ErrorKind::InvalidFilename)?, ..Line::zeroed() })
}

impl KernelRun {
    fn key(&self, pid: u32, stage: usize) -> ProcessKey {
        ProcessKey { slot: self.slot.number as u16, stage: stage as u16, pid }
    }

    pub(super) fn program_of(&self, pid: u32) -> Option<Vec<u8>> {
        Some(self.slot.programs.processes.get(&self.key(pid, 0)).ok()??.name.path().to_vec())
    }

    /// Moves the command's process into the cgroup, where everything is denied and only counted.
    pub fn admit(&self, pid: u32) -> Result<()> {
        self.set_flag(flag::PROVING, true);
        Limits::admit(self.cgroup(), pid)
    }

    /// Lets the table decide for the process `pid`, and gives how many denials were counted.
    pub fn end_proof(&self, pid: u32) -> io::Result<u64> {
        self.set_flag(flag::PROVING, false);
        let (processes, key) = (&self.slot.programs.processes, self.key(pid, 0));
        let execs = processes.get(&key)?.map_or(0, |entry| entry.execs);
        let program = fs::read_link(format!("/proc/{pid}/exe"))?;
        processes.insert(&key, &Line { execs, ..line(program.as_os_str().as_bytes())? })?;
        Ok(field!(self.slot, proofs).load(Acquire))
    }

    /// Keeps what the thread `tid` is about to execute, for the tracepoint to confirm.
    pub fn expect_exec(&self, tid: u32, stages: &[ExecStage]) -> io::Result<()> {
        let pid = procfs::status(tid)?.tgid as u32;
        if stages.len() > MAX_STAGES as usize {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        let processes = &self.slot.programs.processes;
        for (number, stage) in (1..).zip(stages) {
            let command = &stage.command[..stage.command.len().min(255)];
            let mut line = Line {
                arguments: stage.arguments,
                command_length: command.len() as u32,
                ..line(&stage.path)?
            };
            line.tail.context = stage.context.bits();
            line.command[..command.len()].copy_from_slice(command);
            processes.insert(&self.key(pid, number), &line)?;
        }
        // An exec that failed may have left a longer list.
        let mut stale = stages.len() + 1;
        while processes.remove(&self.key(pid, stale))? {
            stale += 1;
        }
        Ok(())
    }

    /// Confirms the last exec of `pid`, unless the tracepoint has. False if it is denied.
    pub fn confirm_exec(&self, pid: u32) -> io::Result<bool> {
        let (check, confirm) =
            self.slot.programs.exec.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let process = fs::File::open(format!("/proc/{pid}"))?;
        let (slot, folder) = (self.slot.number.into(), crate::bpf::number(&process).into());
        if check.succeeds([slot, folder])? {
            return Ok(true);
        }
        let arguments = fs::read(format!("/proc/{pid}/cmdline"))?;
        let count = arguments.iter().filter(|&&byte| byte == 0).count() as u64;
        confirm.succeeds([slot, folder, arguments.as_ptr() as u64, arguments.len() as u64, count])
    }

    /// Makes the processes that were in the cgroup before us known to the kernel, and describes them.
    pub fn introduce_processes(&self) -> Vec<Existing> {
        let mut pids = self.cgroup().processes();
        pids.sort_unstable();
        let describe = |&pid: &u32| {
            let link = |name| {
                Some(fs::read_link(format!("/proc/{pid}/{name}")).ok()?.into_os_string().into_vec())
            };
            let (program, command_line) =
                (link("exe")?, fs::read(format!("/proc/{pid}/cmdline")).ok()?);
            // A container's runtime may be setting this process up, still under the host's root.
            let entering =
                self.has_flag(flag::CONTAINER) && Container::of_process(pid).ok()?.is_none();
            let kept =
                Line { state: if entering { Line::ENTERING } else { 0 }, ..line(&program).ok()? };
            self.slot.programs.processes.insert(&self.key(pid, 0), &kept).ok()?;
            let parent = procfs::stat(pid).ok().map(|stat| stat.ppid as u32);
            let parent = parent.filter(|parent| pids.binary_search(parent).is_ok()).unwrap_or(0);
            Some(Existing { pid, parent, program, command_line, folder: link("cwd")? })
        };
        pids.iter().filter_map(describe).collect()
    }
}
