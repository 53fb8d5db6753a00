//! What the front process does. It stands between a shell and the command, and must not show.

use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, WaitStatus, getpid, waitpid};

use super::message::{Change, Exit, FromFront, ToFront, ToParent};
use crate::channel::Channel;
use crate::descriptors::wait_for;
use crate::signals::{self, Received, Signals};

/// How long the exit waits for the supervisor's last message, which nobody may be reading.
const LAST_MESSAGE_TIME: Duration = Duration::from_secs(2);
/// cerco's own failure.
const FAILED: Exit = Exit::Code(125);

const STOP_SIGNALS: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

struct Relay<'a> {
    supervisor: Pid,
    channel: &'a Channel,
    signals: &'a Signals,
    /// The way to the command's parent, if there is a command.
    parent: Option<Channel>,
}

pub(super) fn run(supervisor: Pid, channel: &Channel, signals: &Signals) -> ! {
    let mut relay = Relay { supervisor, channel, signals, parent: None };
    let exit = match relay.until_the_end() {
        Some(exit) => {
            relay.wait_for_supervisor();
            exit
        }
        None => status_of(supervisor, WaitOptions::empty()).and_then(Exit::of).unwrap_or(FAILED),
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
    fn until_the_end(&mut self) -> Option<Exit> {
        let mut target = None;
        loop {
            // Signals stay pending for as long as there is nobody to pass them to.
            match target {
                Some(_) => wait_for([self.channel, self.signals], None),
                None => wait_for([self.channel], None),
            };
            let was_there = target.is_some();
            if wait_for([self.channel], Some(Duration::ZERO)) {
                match self.channel.receive().ok()? {
                    (ToFront::RelayTo(pid), mut parent) => {
                        (target, self.parent) =
                            (Pid::from_raw(pid), parent.0.pop().map(Into::into));
                    }
                    (ToFront::End(exit), _) => return Some(exit),
                }
            }
            let Some(process) = target else { continue };
            while let Some(received) = self.signals.receive() {
                if !was_there || !has_it_too(process, &received) {
                    self.pass_on(&received, process);
                }
            }
            if !self.follow() {
                target = None;
            }
        }
    }

    fn pass_on(&self, received: &Received, process: Pid) {
        match received.signal {
            libc::SIGCHLD => {}
            libc::SIGCONT if received.sender == Some(self.supervisor) => {}
            libc::SIGTSTP if process == self.supervisor => self.stop(libc::SIGTSTP),
            libc::SIGCONT => self.resume(),
            signal if received.from_kernel => signals::send_to_job(process, signal),
            signal => signals::send(process, signal),
        }
    }

    /// Stops if the command has. False once it has ended.
    fn follow(&self) -> bool {
        let Some(parent) = &self.parent else { return true };
        // If its parent was killed, nobody knows how it ends.
        match parent.ask(&ToParent::Wait).unwrap_or(Some(Change::Ended(FAILED))) {
            Some(Change::Ended(exit)) => {
                self.tell(FromFront::Ended(exit));
                return false;
            }
            // A command that asks to be traced by its parent is stopped by fatal signals too.
            Some(Change::Stopped(signal)) if STOP_SIGNALS.contains(&signal) => {
                self.stop(signal);
                // Where no shell could continue us, the kernel lets only SIGSTOP stop us.
                if signal != libc::SIGSTOP {
                    self.resume();
                }
            }
            _ => {}
        }
        true
    }

    fn resume(&self) {
        if let Some(parent) = &self.parent {
            let _ = parent.ask::<Option<()>>(&ToParent::Continue);
        }
    }

    fn stop(&self, signal: i32) {
        self.tell(FromFront::Stopping(signal));
        signals::raise_by_default(signal);
        self.tell(FromFront::Continued);
    }

    /// If the supervisor is gone, the next look at the channel shows it.
    fn tell(&self, message: FromFront) {
        let _ = self.channel.send(&message, &[]);
    }

    fn wait_for_supervisor(&self) {
        self.channel.close();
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

fn status_of(child: Pid, options: WaitOptions) -> Option<WaitStatus> {
    waitpid(Some(child), options).ok()?.map(|(_, status)| status)
}
