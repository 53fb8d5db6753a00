//! The programs between a shell and the front that stop when it does.

use rustix::process::Pid;

/// Each stops itself when its child stops, and doesn't notice when the child goes on or ends.
const WRAPPERS: [&str; 4] = ["sudo", "su", "runuser", "script"];

pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) group: Option<Pid>,
    pub(super) is_stopped: bool,
    name: String,
    parent: i32,
}

impl Process {
    pub(super) fn with_pid(pid: i32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        let (name, fields) = line.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = fields.split_whitespace();
        Some(Self {
            pid: Pid::from_raw(pid)?,
            name: name.to_owned(),
            is_stopped: matches!(fields.next()?, "T" | "t"),
            parent: fields.next()?.parse().ok()?,
            // To `kill`, group 1 means every process.
            group: fields.next()?.parse().ok().filter(|&group| group > 1).and_then(Pid::from_raw),
        })
    }

    /// From the innermost outwards.
    pub(super) fn wrappers(&self) -> Vec<Self> {
        std::iter::successors(Self::with_pid(self.parent), |child| Self::with_pid(child.parent))
            .take_while(|process| WRAPPERS.contains(&process.name.as_str()))
            .collect()
    }
}
