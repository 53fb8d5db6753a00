//! The processes that serve a run beside its supervisor.

use std::io::{BufRead, BufReader, PipeReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use cerco_enforce_bpf::Runtime;
use cerco_helper::Helper;
use cerco_helper::protocol::Request;
use cerco_linux::{Channel, Front, User, role};
use cerco_trace::Location;

/// A helper, and a process for the resolver and the proxy. Dropping it waits until they have ended.
pub struct Connection {
    pub(crate) helper: Arc<Helper>,
    pub(crate) network: Arc<Channel>,
    pub(crate) user: User,
    /// What they say: pipes at first, and later the threads that read them.
    logs: (Vec<PipeReader>, Vec<JoinHandle<()>>),
}

impl Connection {
    /// Starts the second process, and makes this one the user's. Call it while there is only one thread.
    pub fn new(helper: Helper, user: &User) -> Result<Self> {
        let (log, stderr) = role::log_pipe()?;
        let network = role::start_network(user, stderr.into()).context("can't start the proxy")?;
        user.take_over()?;
        let logs = (vec![log, helper.log.try_clone()?], Vec::new());
        Ok(Self { helper: helper.into(), network: network.into(), user: user.clone(), logs })
    }

    /// Forks, and returns only in the supervisor. The other process becomes the [`Front`].
    pub fn split(&mut self) -> Result<Front> {
        let helper = Arc::clone(&self.helper);
        let front =
            Front::split(move |target| helper.ask::<()>(Request::Continue(target)).is_ok())?;
        self.read_logs();
        Ok(front)
    }

    fn read_logs(&mut self) {
        let pass_on = |log: PipeReader| {
            for line in BufReader::new(log).lines().map_while(Result::ok) {
                log::warn!("{}", line.strip_prefix("cerco: ").unwrap_or(&line));
            }
        };
        let (pipes, threads) = &mut self.logs;
        threads.extend(pipes.drain(..).map(|log| std::thread::spawn(move || pass_on(log))));
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.helper.welcome.id
    }

    /// cerco's own files and folders, which no run may reach.
    pub fn protected(&self) -> Vec<PathBuf> {
        let Helper { welcome, location, runtime, .. } = &*self.helper;
        let mut folders = vec![runtime.folder().to_owned(), location.state.clone()];
        folders.extend([Runtime::find().folder().to_owned(), cerco_trace::state_folder()]);
        folders.extend(self.user.record_folders());
        let rootless = Runtime::at(self.user.record_folder()).entries().into_iter();
        let traces = welcome.traces.iter().map(PathBuf::from).chain([location.file.clone()]);
        let traces = traces.chain(rootless.map(|other| other.trace));
        let apart = traces.filter(|trace| !folders.iter().any(|it| trace.starts_with(it)));
        apart.flat_map(|trace| Location::files(&trace)).chain(folders.clone()).collect()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.network.close();
        self.helper.close();
        self.read_logs();
        self.logs.1.drain(..).for_each(|thread| drop(thread.join()));
    }
}
