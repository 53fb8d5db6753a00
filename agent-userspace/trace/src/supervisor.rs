//! The process that records a run, named well enough to tell later whether it still lives.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Supervisor {
    boot: String,
    pid_namespace: u64,
    pid: u32,
    /// Clock ticks after boot.
    started: u64,
}

impl Supervisor {
    pub(crate) fn this_process() -> Self {
        Self {
            boot: boot(),
            pid_namespace: pid_namespace(),
            pid: std::process::id(),
            started: stat("self").map_or(0, |stat| stat.starttime),
        }
    }

    /// False only if it is known to be gone, or belongs to another boot or machine.
    pub(crate) fn may_live(&self) -> bool {
        if self.boot != boot() {
            return false;
        }
        if self.pid_namespace != pid_namespace() {
            return true;
        }
        match stat(&self.pid.to_string()) {
            Some(stat) => !matches!(stat.state, 'Z' | 'X') && stat.starttime == self.started,
            // With `hidepid`, another user's process is missing from /proc.
            None => Pid::from_raw(self.pid as i32 & i32::MAX)
                .is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
        }
    }
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

fn stat(pid: &str) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}
