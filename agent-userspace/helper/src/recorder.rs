//! Starting a recorder, and doing for it what it may not: signing, and opening programs.

use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use cerco_enforce_bpf::{Entry, KernelRun, RingSource};
use cerco_linux::{Answer, Channel, Descriptors, User, role};
use cerco_recorder::{Ending, Job, Task, ToHelper};
use cerco_trace::{Key, Location, Signer, Usage};

use crate::run::{Run, Stage};

/// A recorder's process.
pub(crate) struct Recorder {
    pub(crate) process: Child,
    channel: Arc<Channel>,
}

/// What a recorder may have of us.
pub(crate) struct Service {
    pub(crate) entry: Entry,
    pub(crate) location: Location,
    pub(crate) ring: Option<Arc<dyn RingSource>>,
    /// With whose rights programs are opened, if not with root's.
    pub(crate) reader: Option<User>,
    /// The run and its supervisor's pid, unless it is an orphan.
    pub(crate) run: Option<(Arc<Run>, u32)>,
}

impl Recorder {
    /// It waits for [`Self::begin`].
    pub(crate) fn start() -> Result<Self> {
        let started = role::start(role::RECORDER, &[], Stdio::inherit());
        let (process, channel) = started.context("can't start the recorder")?;
        Ok(Self { process, channel: channel.into() })
    }

    /// Gives it its job, and answers it on other threads from now on.
    pub(crate) fn begin(&self, service: Service, task: Task, more: &[OwnedFd]) -> Result<()> {
        let (key, (programs, theirs)) = (Key::load(&service.location.state)?, Channel::pair()?);
        let job = Job {
            id: service.entry.id.clone(),
            uid: service.entry.uid,
            trace: service.location.file.clone().into(),
            state: service.location.state.clone().into(),
            key: key.public(),
            ring_size: service.ring.as_ref().map_or(0, |ring| ring.size()),
            verbose: log::log_enabled!(log::Level::Debug),
            task,
        };
        let ring = service.ring.iter().flat_map(|source| source.descriptors());
        let descriptors =
            [theirs.as_fd()].into_iter().chain(ring).chain(more.iter().map(AsFd::as_fd));
        self.channel.send(&job, &descriptors.collect::<Vec<_>>())?;
        let shared = Arc::new((service, key));
        for channel in [Arc::clone(&self.channel), programs.into()] {
            let shared = Arc::clone(&shared);
            let answer = move |request, _: Descriptors| shared.0.answer(request, &shared.1);
            std::thread::Builder::new().spawn(move || while channel.serve(&answer).is_ok() {})?;
        }
        Ok(())
    }
}

impl Service {
    fn answer(&self, request: ToHelper, key: &Key) -> Result<Answer> {
        let ring = || self.ring.as_ref().context("there is no ring");
        let run = || self.run.as_ref().map(|(run, _)| run).context("the run has no supervisor");
        match request {
            ToHelper::Sign(message) => Answer::of(key.sign_for_run(&self.entry.id, &message)?),
            ToHelper::OpenProgram(path) => {
                let open = || {
                    let overlays = self.run.as_ref().map(|(run, _)| run.overlays());
                    cerco_trace::open_program(
                        &self.location,
                        overlays.as_ref().map_or(&[], |it| it),
                        path.as_ref(),
                    )
                };
                let file =
                    self.reader.as_ref().map_or_else(|| Ok(open()), |user| user.does(open))?;
                Answer::with((), file.map(Into::into))
            }
            ToHelper::Losses => Answer::of(ring()?.losses()),
            ToHelper::CloseGap => Answer::of(ring().map(|ring| ring.close_gap())?),
            // Under seccomp, the supervisor itself connects for the run.
            ToHelper::IsInside(pid) => Answer::of(
                self.run
                    .as_ref()
                    .is_some_and(|(run, supervisor)| pid == *supervisor || run.contains(pid)),
            ),
            ToHelper::NotStarted => Answer::of(run().map(|run| *run.stage() = Stage::Unrecorded)?),
            ToHelper::End => {
                let run = run()?;
                run.end()?;
                *run.stage() = Stage::Ending;
                let cerco_linux::Usage { peak_memory, peak_pids, cpu_microseconds } =
                    run.cgroup().map(cerco_linux::Usage::of).unwrap_or_default();
                let usage = Usage { peak_memory, peak_pids, cpu_microseconds };
                let internal_errors = run.kernel().map_or(0, KernelRun::internal_errors);
                Answer::of(Ending { usage, internal_errors })
            }
            ToHelper::Sealed => Answer::of(run().map(|run| *run.stage() = Stage::Sealed)?),
        }
    }
}
