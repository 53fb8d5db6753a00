//! What requests share, and the limits on their work.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use cerco_review::Overview;
use cerco_trace::{Error, Location, Run, RunFilter, Trace, Traces, shell_words};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::failure::{Failure, Result};
use crate::integrity::{RunVerification, Verifier};
use crate::presence::Presence;

/// How long a request waits for its turn.
const QUEUE_TIME: Duration = Duration::from_secs(15);

/// Work of one kind queues apart from the other, so an export never holds up a page.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Quick,
    /// It reads a whole run, compiles a policy or waits for a supervisor.
    Long,
}

pub(crate) struct App {
    pub(crate) traces: Traces,
    pub(crate) presence: Presence,
    /// For the host's trace, and for the user's own.
    verifiers: [Verifier; 2],
    turns: [Arc<Semaphore>; 2],
}

impl App {
    pub(crate) fn new(traces: Traces) -> Self {
        let turns = [8, 4].map(|at_once| Arc::new(Semaphore::new(at_once)));
        let verifiers = [&traces.host, &traces.own].map(|it| Verifier::new(it.clone()));
        Self { verifiers, traces, turns, presence: Presence::default() }
    }

    /// Does `task` on a thread that may block.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        kind: Work,
        task: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turns[kind as usize].clone().acquire_owned();
        let Ok(Ok(turn)) = tokio::time::timeout(QUEUE_TIME, turn).await else {
            return Err(Failure::unavailable("the dashboard is busy; try again in a moment"));
        };
        let app = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            task(&app)
        });
        done.await.map_err(Failure::internal)?
    }

    /// The runs that meet `filter`, in every trace, newest first. `describe` adds to each.
    pub(crate) fn runs<T>(
        &self,
        filter: &RunFilter,
        describe: impl Fn(&Trace, &Run, RunVerification) -> Result<T>,
    ) -> Result<Vec<(Run, T)>> {
        let (mut listed, locations) = (Vec::new(), self.traces.all());
        for location in &locations {
            let trace = match Trace::open(&location.file) {
                Err(Error::NoTrace(_)) => continue,
                opened => opened?,
            };
            let runs = trace.find_runs(filter)?;
            for (verification, run) in self.verifier(location).results(&runs).into_iter().zip(runs)
            {
                let description = describe(&trace, &run, verification)?;
                listed.push((run, description));
            }
        }
        if locations.len() > 1 {
            listed.sort_by_key(|(run, _)| std::cmp::Reverse(run.started));
            listed.truncate(filter.limit.unwrap_or(usize::MAX));
        }
        Ok(listed)
    }

    /// That of one of [`Self::traces`].
    pub(crate) fn verifier(&self, location: &Location) -> &Verifier {
        let Location { file, state, .. } = &self.traces.host;
        &self.verifiers[usize::from((file, state) != (&location.file, &location.state))]
    }

    /// `cerco WORDS` on this trace, as it would be typed.
    pub(crate) fn command(&self, words: &[&str]) -> String {
        let file = &self.traces.host.file;
        let mut line: Vec<String> = words.iter().map(|&word| word.to_owned()).collect();
        if *file != Location::find(None).file {
            line.splice(1..1, ["--db".to_owned(), file.display().to_string()]);
        }
        format!("cerco {}", shell_words(&line))
    }
}

/// The run that a request's path names.
#[derive(Clone)]
pub(crate) struct NamedRun {
    app: Arc<App>,
    pub(crate) name: String,
}

/// A run, open for one request.
pub(crate) struct Visit<'a> {
    pub(crate) app: &'a App,
    pub(crate) location: Location,
    pub(crate) trace: Trace,
    pub(crate) run: Run,
}

impl Visit<'_> {
    pub(crate) fn overview(&self) -> Result<Overview> {
        Ok(cerco_review::overview(&self.trace, &self.run)?)
    }
}

impl FromRequestParts<Arc<App>> for NamedRun {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Named {
            run: String,
        }
        let named = Path::<Named>::from_request_parts(parts, app).await;
        Ok(Self { app: app.clone(), name: named.map_err(Failure::bad_request)?.0.run })
    }
}

/// The event that a request's path names.
pub(crate) struct Seq(pub(crate) u64);

impl FromRequestParts<Arc<App>> for Seq {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let path = Path::<(String, String)>::from_request_parts(parts, app).await;
        let Path((_, seq)) = path.map_err(Failure::bad_request)?;
        let missing = |_| {
            Failure::not_found(format!("there is no event `{seq}`; events have numbers, from 1"))
        };
        seq.trim_start_matches('#').parse().map(Self).map_err(missing)
    }
}

impl NamedRun {
    pub(crate) async fn visit<T: Send + 'static>(
        self,
        kind: Work,
        task: impl FnOnce(&Visit<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { app, name } = self;
        app.work(kind, move |app| {
            let (location, trace, run) = app.traces.run(&name)?;
            task(&Visit { app, location, trace, run })
        })
        .await
    }

    /// The same run under its id, which can't come to mean another as `last` can.
    pub(crate) async fn pinned(self) -> Result<Self> {
        let name = self.clone().visit(Work::Quick, |visit| Ok(visit.run.id.clone())).await?;
        Ok(Self { name, ..self })
    }
}
