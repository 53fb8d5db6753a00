//! The front process: the one that a shell or sudo started, and waits for.
//!
//! Job control needs a process that stops when the command does, and a supervisor must never stop.
//! So cerco forks. The front stays in the job, is the command's parent, and only passes on signals,
//! stops and the exit. The supervisor leaves the job's process group, and dies if the front is killed.

mod channel;
mod relay;
mod wrappers;

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};

use self::channel::{Channel, Message};
use self::wrappers::Process;
use crate::signals::{self, Signals};

/// How long the front has to answer before it is taken to be stopped.
const ANSWER_TIME: Duration = Duration::from_millis(10);
/// How long sudo may take to stop after the front has.
const WRAPPER_TIME: Duration = Duration::from_secs(1);

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

/// The front process, as the supervisor sees it.
pub struct Front {
    pid: Pid,
    channel: Channel,
    /// The signal with which it has stopped itself, and when.
    stop: Option<(i32, Instant)>,
    command_exit: Option<Exit>,
}

impl Front {
    /// Forks, and returns only in the supervisor, with every signal blocked. Call it while there is
    /// only one thread.
    pub fn split() -> Result<Self> {
        let (signals, front) = (Signals::catch()?, getpid());
        let (fronts_end, channel) = Channel::pair()?;
        // SAFETY: there is no other thread, so the child has all of this process's state.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error()).context("can't start the supervisor");
        }
        if let Some(supervisor) = Pid::from_raw(forked) {
            drop(channel);
            let_go_of_pipes();
            relay::run(supervisor, fronts_end, &signals);
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(getppid() == Some(front), "cerco was killed as it started");
        Ok(Self { pid: front, channel, stop: None, command_exit: None })
    }

    /// Leaves the job. From now on the front passes signals to `process`: the command, which has
    /// its own copy of our input and output by now, or else the supervisor.
    pub fn relay_to(&self, process: u32) -> Result<()> {
        rustix::process::setpgid(None, None).context("can't leave the process group")?;
        let_go_of_pipes();
        self.channel.send(Message::RelayTo(process as i32));
        Ok(())
    }

    /// Ends the front's stop if the command's has ended. Call it now and then.
    pub fn keep_in_step(&mut self, command: u32) {
        self.listen(Duration::ZERO);
        let is_stopped = || Process::with_pid(command as i32).is_some_and(|it| it.is_stopped);
        if self.stop.is_some() && !is_stopped() {
            self.resume();
        }
    }

    /// How the command ended, once it has. Only its parent is told.
    pub fn command_exit(&mut self) -> Result<Exit> {
        self.resume_until(|front| front.command_exit.is_some());
        self.command_exit.context("the command's exit status was lost")
    }

    /// Has the front end with `exit`. It gives this process a moment to end first.
    pub fn end(mut self, exit: Exit) {
        let _ = set_parent_process_death_signal(None);
        self.channel.send(Message::Exit(exit));
        self.resume_until(|_| false);
    }

    /// Takes in what the front has said. False once it has closed the channel.
    fn listen(&mut self, patience: Duration) -> bool {
        wait_for([&self.channel], Some(patience));
        while let Some(message) = self.channel.receive() {
            match message {
                Message::Stopping(signal) => self.stop = Some((signal, Instant::now())),
                Message::Continued => self.stop = None,
                Message::Exit(exit) => self.command_exit = Some(exit),
                Message::RelayTo(_) => {}
                Message::Closed => return false,
            }
        }
        true
    }

    /// Once isn't enough, since the front may be just about to stop.
    fn resume_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) && self.listen(ANSWER_TIME) && !done(self) {
            self.resume();
        }
    }

    /// Continues the front, and whatever stopped because it did.
    fn resume(&self) {
        let Some(front) = Process::with_pid(self.pid.as_raw_pid()) else { return };
        let wrappers = front.wrappers();
        let is_recent = self.stop.is_some_and(|(_, since)| since.elapsed() < WRAPPER_TIME);
        if is_recent && wrappers.last().is_some_and(|outermost| !outermost.is_stopped) {
            return;
        }
        // On a terminal, sudo stops its whole process group. After Ctrl-Z that is what the user
        // wants, and the rest of the job waits for `fg`. A SIGSTOP was meant for the command alone.
        let was_spread = matches!(self.stop, Some((libc::SIGSTOP, _)));
        for wrapper in wrappers.iter().filter(|wrapper| wrapper.is_stopped) {
            match wrapper.group.filter(|&group| was_spread && Some(group) != front.group) {
                Some(group) => drop(rustix::process::kill_process_group(group, Signal::CONT)),
                None => signals::send(wrapper.pid, libc::SIGCONT),
            }
        }
        signals::send(self.pid, libc::SIGCONT);
    }
}

/// Otherwise the other end of a pipe wouldn't see the command close it.
fn let_go_of_pipes() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null));
    }
}

/// Waits until one of `sources` can be read. False if `patience` ran out first.
pub(crate) fn wait_for<const N: usize>(
    sources: [&dyn std::os::fd::AsFd; N],
    patience: Option<Duration>,
) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN));
    let patience = patience.and_then(|patience| patience.try_into().ok());
    rustix::io::retry_on_intr(|| poll(&mut sources, patience.as_ref())).is_ok_and(|ready| ready > 0)
}
