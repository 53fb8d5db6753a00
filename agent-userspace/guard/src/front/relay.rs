//! What the front process does. It stands between a shell and the command, and must not show.

use std::time::{Duration, Instant};

use rustix::process::{
    Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, waitid, waitpid,
};

use super::channel::{Channel, Message};
use super::{Exit, wait_for};
use crate::signals::{self, Received, Signals};

/// How long the exit waits for the supervisor's last message, which nobody may be reading.
const LAST_MESSAGE_TIME: Duration = Duration::from_secs(2);
/// cerco's own failure.
const FAILED: Exit = Exit::Code(125);

const STOP_SIGNALS: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

struct Relay<'a> {
    supervisor: Pid,
    channel: Channel,
    signals: &'a Signals,
}

pub(super) fn run(supervisor: Pid, channel: Channel, signals: &Signals) -> ! {
    let relay = Relay { supervisor, channel, signals };
    let exit = match relay.until_the_end() {
        Some(exit) => {
            relay.wait_for_supervisor();
            exit
        }
        None => status_of(supervisor, WaitOptions::empty()).and_then(exit_of).unwrap_or(FAILED),
    };
    std::process::exit(match exit {
        Exit::Code(code) => code.into(),
        Exit::Signal(signal) => {
            signals::raise_by_default(signal);
            128 + signal
        }
    })
}

impl Relay<'_> {
    /// Gives the exit that the supervisor asks for, or `None` if it has died.
    fn until_the_end(&self) -> Option<Exit> {
        let mut target = None;
        loop {
            // Signals stay pending for as long as there is nobody to pass them to.
            match target {
                Some(_) => wait_for([&self.channel, self.signals], None),
                None => wait_for([&self.channel], None),
            };
            let was_there = target.is_some();
            match self.channel.receive() {
                Some(Message::RelayTo(pid)) => target = Pid::from_raw(pid),
                Some(Message::Exit(exit)) => return Some(exit),
                Some(Message::Closed) => return None,
                _ => {}
            }
            let Some(process) = target else { continue };
            while let Some(received) = self.signals.receive() {
                if !was_there || !has_it_too(process, &received) {
                    self.pass_on(&received, process);
                }
            }
            if process != self.supervisor && !self.follow(process) {
                target = None;
            }
        }
    }

    fn pass_on(&self, received: &Received, process: Pid) {
        match received.signal {
            libc::SIGCHLD => {}
            libc::SIGCONT if received.sender == Some(self.supervisor) => {}
            libc::SIGTSTP if process == self.supervisor => self.stop(libc::SIGTSTP),
            libc::SIGCONT => resume(process),
            signal if received.from_kernel => send_to_job(process, signal),
            signal => signals::send(process, signal),
        }
    }

    /// Stops if the command has. False once it has ended.
    fn follow(&self, command: Pid) -> bool {
        let Some(status) = status_of(command, WaitOptions::NOHANG | WaitOptions::UNTRACED) else {
            return true;
        };
        if let Some(exit) = exit_of(status) {
            self.channel.send(Message::Exit(exit));
            return false;
        }
        // A command that asks to be traced by its parent is stopped by fatal signals too.
        if let Some(signal) = status.stopping_signal().filter(|it| STOP_SIGNALS.contains(it)) {
            self.stop(signal);
            // Where no shell could continue us, the kernel lets only SIGSTOP stop us.
            if signal != libc::SIGSTOP {
                resume(command);
            }
        }
        true
    }

    fn stop(&self, signal: i32) {
        self.channel.send(Message::Stopping(signal));
        signals::raise_by_default(signal);
        self.channel.send(Message::Continued);
    }

    fn wait_for_supervisor(&self) {
        self.channel.send(Message::Closed);
        let deadline = Instant::now() + LAST_MESSAGE_TIME;
        while status_of(self.supervisor, WaitOptions::NOHANG).is_none()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            wait_for([self.signals], Some(left));
            self.signals.receive();
        }
    }
}

/// Whether the terminal sent the signal to a process group that `process` shares with us.
fn has_it_too(process: Pid, received: &Received) -> bool {
    // SAFETY: the calls take numbers. Both give 0 for an id from another pid namespace.
    let (ours, theirs, session) =
        unsafe { (libc::getpgid(0), libc::getpgid(process.as_raw_pid()), libc::getsid(0)) };
    // A terminal that hangs up tells only the leader of its session.
    let is_hang_up = [libc::SIGHUP, libc::SIGCONT].contains(&received.signal)
        && session == getpid().as_raw_pid();
    received.from_kernel && ours == theirs && !is_hang_up
}

/// Continues a process, unless a shell's `fg` already has. By now it may have stopped again, and a
/// second `SIGCONT` would undo that.
fn resume(process: Pid) {
    let peek = WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let news =
        waitid(WaitId::Pid(process), peek | WaitIdOptions::CONTINUED | WaitIdOptions::STOPPED);
    if !matches!(news, Ok(Some(_))) {
        send_to_job(process, libc::SIGCONT);
    }
}

/// A command that has made a process group would, without cerco, have found itself leading the job's.
fn send_to_job(process: Pid, signal: i32) {
    let pid = process.as_raw_pid();
    // SAFETY: the calls take numbers.
    if unsafe { libc::getpgid(pid) != pid || libc::killpg(pid, signal) != 0 } {
        signals::send(process, signal);
    }
}

fn status_of(child: Pid, options: WaitOptions) -> Option<WaitStatus> {
    waitpid(Some(child), options).ok()?.map(|(_, status)| status)
}

fn exit_of(status: WaitStatus) -> Option<Exit> {
    let code = status.exit_status().map(|code| Exit::Code(code as u8));
    code.or(status.terminating_signal().map(Exit::Signal))
}
