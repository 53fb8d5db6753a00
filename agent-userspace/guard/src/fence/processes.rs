//! What the kernel keeps about a run's processes, where user space must supply or read it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;

use bytemuck::Zeroable;
use cerco_core::event::{ProcessId, Record};
use cerco_core::kernel::{Line, MAX_STAGES, Name, ProcessKey, flag};

use super::{Container, Fence};
use crate::session::ExecStage;

fn line(path: &[u8]) -> io::Result<Line> {
    Ok(Line { name: Name::new(path).ok_or(io::ErrorKind::InvalidFilename)?, ..Line::zeroed() })
}

fn status_field(pid: u32, name: &str) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

impl Fence {
    fn key(&self, pid: u32, stage: usize) -> ProcessKey {
        ProcessKey { slot: self.slot.number as u16, stage: stage as u16, pid }
    }

    pub(super) fn program_of(&self, pid: u32) -> Option<Vec<u8>> {
        Some(self.slot.programs.processes.get(&self.key(pid, 0)).ok()??.name.path().to_vec())
    }

    pub(crate) fn set_program(&self, pid: u32, path: &[u8]) -> io::Result<()> {
        let (processes, key) = (&self.slot.programs.processes, self.key(pid, 0));
        let execs = processes.get(&key)?.map_or(0, |entry| entry.execs);
        processes.insert(&key, &Line { execs, ..line(path)? })
    }

    pub(super) fn keep_stages(&self, tid: u32, stages: &[ExecStage]) -> io::Result<()> {
        let pid = status_field(tid, "Tgid:").ok_or(io::ErrorKind::NotFound)?;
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
    pub(super) fn confirm_skipped_exec(&self, pid: u32) -> io::Result<bool> {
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
    pub fn introduce_processes(&self) -> Vec<Record> {
        let mut pids = self.cgroup.processes();
        pids.sort_unstable();
        let time = crate::now();
        let describe = |&pid: &u32| {
            let link = |name| {
                Some(fs::read_link(format!("/proc/{pid}/{name}")).ok()?.into_os_string().into_vec())
            };
            let (program, line) = (link("exe")?, fs::read(format!("/proc/{pid}/cmdline")).ok()?);
            // A container's runtime may be setting this process up, still under the host's root.
            let entering =
                self.has_flag(flag::CONTAINER) && Container::of_process(pid).ok()?.is_none();
            let kept = Line {
                state: if entering { Line::ENTERING } else { 0 },
                ..self::line(&program).ok()?
            };
            self.slot.programs.processes.insert(&self.key(pid, 0), &kept).ok()?;
            let parent =
                status_field(pid, "PPid:").filter(|parent| pids.contains(parent)).unwrap_or(0);
            let [parent, process] = [parent, pid].map(|pid| ProcessId { pid, started: 0 });
            let (arguments, folder) = (crate::records::split_arguments(&line), link("cwd")?);
            Some([
                Record::Fork { time, parent, child: process },
                Record::Exec { time, process, program, arguments, folder },
            ])
        };
        pids.iter().filter_map(describe).flatten().collect()
    }
}
