//! The process that stays beside a run: it records, answers its sockets, and cleans up.
//!
//! The rules don't depend on it. If it dies they stay in force, and [`crate::orphans`] takes over.

mod brief;
mod guard;
mod orders;
mod recording;
mod summary;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cerco_core::event::{Decision, Resource, Rules, Verdict};
use cerco_core::{Action, Builtin};
use cerco_guard::cgroup::Cgroup;
use cerco_guard::session::Session;
use cerco_guard::{Container, NO_PROCESS, Watch};
use cerco_trace::{Outcome, Recorder, RunStart, Trace, Usage};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Resource as Limit, Rlimit, Signal};

pub(crate) use self::brief::{BackendChoice, Brief, GuardArgs};
use self::guard::Guard;
use self::recording::Recording;
pub(crate) use self::recording::drain;
use crate::messages::say;

/// Files in a run's folder. The run itself can reach only the last two.
pub(crate) const CONTROL_SOCKET: &str = "control";
const AGENT_SOCKET: &str = "agent";
const CERTIFICATES: &str = "ca.pem";

/// How often to look at what gives no sign when it changes.
const TICK: Duration = Duration::from_millis(250);

/// The most descriptors that Linux lets a process have, unless it is set otherwise.
const DESCRIPTORS: u64 = 1 << 20;

const SEAL_ATTEMPTS: u32 = 12;

pub(crate) struct Supervisor<'a> {
    brief: Brief<'a>,
    guard: Guard,
    recording: Recording,
    watch: Watch,
    control: UnixListener,
    operators: Vec<orders::Operator>,
    agent: UnixListener,
    mounts: File,
    /// The last event that the agent has been told of.
    told: u64,
    limit_hits: [u64; 3],
    last_check: Instant,
}

impl<'a> Supervisor<'a> {
    /// Starts recording an armed `guard`. `command` describes the run.
    pub(crate) fn start(
        brief: Brief<'a>,
        mut guard: Guard,
        command: Vec<OsString>,
    ) -> Result<Self> {
        let (control, agent) = (
            orders::listen(&guard.folder.join(CONTROL_SOCKET))?,
            orders::listen(&guard.folder.join(AGENT_SOCKET))?,
        );
        let (watch, ring, mounts) =
            (guard.fence.watch()?, guard.fence.ring(&[])?, File::open("/proc/self/mountinfo")?);
        let attached = guard.fence.entry().attached;
        let start = RunStart {
            id: brief.id.clone(),
            name: brief.args.name.clone(),
            command,
            workspace: brief.setting.workspace.clone().into(),
            home: brief.setting.home.clone().into(),
            agent: brief.setting.agent.clone(),
            user: brief.user.name.clone(),
            uid: brief.user.uid,
            backend: guard.backend.to_string(),
            audit: brief.audit(),
            attached,
            secrets: brief.secrets.values(),
            limit: brief.limit(),
        };
        let mut recorder =
            Recorder::start_local(&brief.location, start, cerco_review::summarizer())
                .context("nothing was run, because it can't be recorded")?;
        guard.recorded = true;
        recorder.add_policy(recording::describe(&brief.policy, 1, &brief.user.name, "start"))?;
        if attached {
            guard
                .fence
                .introduce_processes()
                .into_iter()
                .for_each(|record| recorder.record(record));
        }
        // The run's connections and blocked calls take descriptors, and must leave us some.
        let allow = |count| {
            rustix::process::setrlimit(Limit::Nofile, Rlimit { current: count, maximum: count })
        };
        let maximum = rustix::process::getrlimit(Limit::Nofile).maximum;
        allow(maximum.max(Some(DESCRIPTORS))).or_else(|_| allow(maximum))?;
        say!(
            "run {}, {} with the {} backend",
            brief.id,
            if brief.audit() { "auditing" } else { "enforcing" },
            guard.backend
        );
        let recording = Recording::start(ring, recorder);
        Ok(Self {
            brief,
            guard,
            recording,
            watch,
            control,
            operators: Vec::new(),
            agent,
            mounts,
            told: 0,
            limit_hits: [0; 3],
            last_check: Instant::now(),
        })
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        self.guard.fence.cgroup()
    }

    pub(crate) fn knows_container(&self) -> bool {
        self.guard.container.is_some()
    }

    /// Serves the run until `event` can be read, `deadline` passes or a short while has gone by.
    /// True if somebody asked to stop it.
    pub(crate) fn serve(&mut self, event: &impl AsFd, deadline: Option<Instant>) -> Result<bool> {
        let mut watched = vec![
            PollFd::new(event, PollFlags::IN),
            PollFd::new(&self.control, PollFlags::IN),
            PollFd::new(&self.agent, PollFlags::IN),
            PollFd::new(&self.mounts, PollFlags::PRI),
        ];
        watched.extend(self.operators.iter().map(orders::Operator::end_of_order));
        let timeout = deadline
            .map_or(TICK, |deadline| deadline.saturating_duration_since(Instant::now()).min(TICK));
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        let [called, asked, remounted] =
            [1, 2, 3].map(|index| !watched[index].revents().is_empty());
        let ordered = watched[4..].iter().position(|watched| !watched.revents().is_empty());
        if ordered.is_some_and(|operator| self.take_order(operator)) {
            return Ok(true);
        }
        if called {
            self.accept_operator();
        }
        if remounted {
            self.guard.fence.learn_mounts(self.guard.container.as_ref())?;
        }
        if asked {
            self.answer_agent();
        }
        self.admit_container()?;
        self.watch.flush_log();
        if self.last_check.elapsed() >= 4 * TICK {
            self.check()?;
            self.check_that_limits_hold()?;
        }
        Ok(false)
    }

    fn check_that_limits_hold(&self) -> Result<()> {
        let Some(flag) = self.guard.limits.lapsed(self.cgroup()) else { return Ok(()) };
        let lapse = format!("the limit set by {flag} was raised or removed");
        self.note(&lapse, Verdict::Deny, Rules::Builtin(Builtin::Limit));
        bail!("the run was ended, because {lapse} in {}", self.cgroup().path().display())
    }

    /// Sets up a container whose first process the kernel has stopped for us.
    fn admit_container(&mut self) -> Result<()> {
        let Some(pid) = self.guard.fence.take_waiting_process() else { return Ok(()) };
        self.guard.start_network(&self.brief, Container::of_process(pid)?)?;
        Ok(Pid::from_raw(pid as i32)
            .map_or(Ok(()), |pid| rustix::process::kill_process(pid, Signal::CONT))?)
    }

    fn check(&mut self) -> Result<()> {
        self.last_check = Instant::now();
        let skips = self.watch.new_skips();
        if skips != 0 {
            self.cgroup().kill()?;
            self.guard.fence.count_losses(skips);
            let internal_error = Rules::Builtin(Builtin::InternalError);
            self.note("the kernel skipped a hook", Verdict::Deny, internal_error);
            bail!(
                "the run was ended, because the kernel skipped cerco's hooks {skips} times; `cerco doctor` says what this host can do now"
            );
        }
        // If this fails, a driver that has just been loaded stays out of reach a while longer.
        let _ = self.guard.fence.learn_devices();
        for (index, (limit, hits)) in self.guard.limits.hits(self.cgroup()).into_iter().enumerate()
        {
            // A busy run is throttled all the time, and that is worth one event.
            let is_news =
                hits > self.limit_hits[index] && (limit != "cpus" || self.limit_hits[index] == 0);
            self.limit_hits[index] = hits;
            if is_news {
                self.note_limit(limit);
            }
        }
        Ok(())
    }

    pub(crate) fn note_limit(&self, limit: &str) {
        self.note(
            &format!("the limit set by --{limit}"),
            Verdict::Deny,
            Rules::Builtin(Builtin::Limit),
        );
    }

    /// Records something that happened to the run as a whole.
    fn note(&self, text: &str, verdict: Verdict, rules: Rules) {
        self.guard.fence.record(&Decision {
            time: cerco_guard::now(),
            process: NO_PROCESS,
            action: Action::System,
            resource: Resource::Other { text: text.to_owned() },
            verdict,
            rules,
            policy_version: self.guard.policy().1,
            marks: self.guard.fence.marks(),
            gained: 0,
        });
    }

    /// The trace, with everything in it that has happened so far.
    fn trace(&self) -> Result<Trace> {
        self.recording.lock().drain()?;
        Ok(Trace::open(&self.brief.location.file)?)
    }

    pub(crate) fn end_processes(&self) -> Result<()> {
        if !self.cgroup().kill()? {
            bail!(
                "a process of run {} is stuck in the kernel; it stays under the rules, and a later command will clean up",
                self.brief.id
            );
        }
        Ok(())
    }

    /// Ends what the command left running, seals the run, and removes it from the kernel.
    pub(crate) fn finish(mut self, outcome: Outcome) -> Result<()> {
        let fence = std::sync::Arc::clone(&self.guard.fence);
        if fence.entry().attached {
            fence.disarm()?;
        } else {
            self.end_processes()?;
            fence.count_lost_exits()?;
        }
        let checked = self.check();
        self.guard.stop_network();
        self.watch.flush_log();
        let cerco_guard::Usage { peak_memory, peak_pids, cpu_microseconds } =
            cerco_guard::Usage::of(fence.cgroup());
        let mut pipeline = self.recording.lock();
        let usage = Usage { peak_memory, peak_pids, cpu_microseconds };
        let mut seal = || pipeline.seal(outcome, usage);
        // Each attempt waits only so long for the trace, which many runs may want at once.
        let sealed = (1..SEAL_ATTEMPTS).fold(seal(), |sealed, _| sealed.or_else(|_| seal()));
        drop(pipeline);
        drop(self.recording);
        // The command's own exit code matters more than ours here, and nothing is lost.
        if let Err(error) = sealed {
            say!(
                "can't store the end of run {}: {error}. The next cerco command run as root will try again.",
                self.brief.id
            );
            return checked;
        }
        let errors = fence.internal_errors();
        let summarize =
            || summary::print(&Trace::open(&self.brief.location.file)?, &self.brief.id, errors);
        for error in [fence.release(), summarize()].into_iter().filter_map(Result::err) {
            say!("after run {}: {error:#}", self.brief.id);
        }
        checked
    }
}
