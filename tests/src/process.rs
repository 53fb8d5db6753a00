//! Running commands without ever hanging the suite.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// Long enough for anything on a busy emulator. Only a failing test waits it out.
pub(crate) fn patience() -> Duration {
    // The clock of a guest that counts instructions races ahead whenever it waits for a file.
    let is_benchmark = std::env::var_os("CERCO_BENCH_GUARDS").is_some();
    Duration::from_secs(if is_benchmark { 1 << 30 } else { 600 })
}

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    /// As a shell gives it: 128 + N after signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that it wrote `text` to stderr.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }
}

/// Ways to run a [`Command`] with its output captured.
pub trait Finish {
    fn start(&mut self) -> Running;

    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Asserts that it succeeds, and gives its stdout.
    #[track_caller]
    fn succeed(&mut self) -> String {
        self.finish().exited(0).stdout
    }
}

impl Finish for Command {
    fn start(&mut self) -> Running {
        let mut running = Running::leaving_stdout(self);
        running.stdout = Some(collect(running.child.stdout.take().unwrap()));
        running
    }
}

/// A command that was started. It is killed if dropped.
pub struct Running {
    pub(crate) child: Child,
    stdout: Option<Receiver<String>>,
    stderr: Receiver<String>,
}

impl Running {
    pub(crate) fn leaving_stdout(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { stderr: collect(child.stderr.take().unwrap()), stdout: None, child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The supervisor behind this cerco, which must have started its run.
    pub fn supervisor(&self) -> Process {
        self.processes().into_iter().skip(1).find(|process| process.name() == "cerco").unwrap()
    }

    /// This cerco, and the processes of cerco's that descend from it.
    pub fn processes(&self) -> Vec<Process> {
        let all: Vec<_> = Process::all().map(|process| (process, process.stat())).collect();
        let mut found = vec![Process(self.pid())];
        for index in 0.. {
            let Some(parent) = found.get(index).map(|parent| parent.0.to_string()) else { break };
            let children = all.iter().filter(|(_, stat)| {
                stat.len() > 3 && stat[1].starts_with("(cerco") && stat[3] == parent
            });
            found.extend(children.map(|(child, _)| *child));
        }
        found
    }

    /// The one of them that is the `helper`, the `recorder` or the `network`.
    pub fn part(&self, role: &str) -> Process {
        self.processes()
            .into_iter()
            .find(|process| process.name() == format!("cerco-{role}"))
            .unwrap()
    }

    /// Kills this process alone, and waits until it is gone, and a cerco's own processes with it.
    pub fn kill(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        // Stopped, it starts no process between the look and the kill.
        self.signal(Signal::STOP);
        let mut processes = self.processes();
        // It stays for as long as the run has a process.
        processes.retain(|process| process.name() != "cerco-renames");
        let _ = self.child.kill();
        let _ = self.child.wait();
        eventually("cerco's processes end", || processes.iter().all(|process| process.has_ended()));
    }

    /// Waits for it, and for whatever shares its output, to end.
    pub fn finish(&mut self) -> Finished {
        drop(self.child.stdin.take());
        let text = |stream: &Receiver<String>| stream.recv_timeout(patience()).ok();
        let stderr = text(&self.stderr).unwrap_or_else(|| panic!("the command didn't end"));
        let stdout = self.stdout.as_ref().and_then(text).unwrap_or_default();
        let status = self.child.wait().unwrap();
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Finished { code, stdout, stderr }
    }

    /// Kills it, and gives what it wrote to stderr.
    pub(crate) fn last_words(&mut self) -> String {
        let said = self.stderr.recv_timeout(Duration::from_secs(5));
        self.kill();
        said.or_else(|_| self.stderr.recv_timeout(Duration::from_secs(5))).unwrap_or_default()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Any process, by its id.
#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn all() -> impl Iterator<Item = Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).map(Self)
    }

    pub fn name(self) -> String {
        self.status("Name")
    }

    /// A field of its `status`, or nothing if it has gone.
    pub fn status(self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn signal(self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.0 as i32).unwrap(), signal).unwrap();
    }

    pub fn is_stopped(self) -> bool {
        !self.has_ended() && (self.threads_are(") T ") || self.threads_are(") t "))
    }

    pub fn has_ended(self) -> bool {
        self.threads_are(") Z ")
    }

    fn threads_are(self, state: &str) -> bool {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten().flatten();
        threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok())
            .all(|stat| stat.contains(state))
    }

    fn stat(self) -> Vec<String> {
        let line = fs::read_to_string(format!("/proc/{}/stat", self.0)).unwrap_or_default();
        line.split(' ').map(str::to_owned).collect()
    }
}

fn collect(mut stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}

/// Waits until `holds` does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience() / 5, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
