//! What every page of a run has: its heading, its warnings, and links to the others.

use askama::filters::urlencode_strict;
use cerco_review::story::Done;
use cerco_review::words;
use cerco_supervisor::control::{Order, reaches};
use cerco_trace::{Event, Gap, Process, Run, Status, shell_words};

use super::shorten;
use crate::app::Visit;
use crate::control::{self, is_paused};
use crate::failure::Result;
use crate::integrity::RunVerification;

const MOST_GAPS: usize = 100;

/// Names a run's things, and gives their addresses.
pub(crate) struct Links<'a> {
    pub(crate) run: &'a Run,
    pub(crate) base: String,
}

impl<'a> Links<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        let Ok(id) = urlencode_strict(&run.id);
        Self { run, base: format!("/runs/{id}") }
    }

    pub(crate) fn page(&self, page: &str, query: &[(&str, &str)]) -> String {
        format!("{}/{page}?{}", self.base, serde_urlencoded::to_string(query).unwrap_or_default())
    }

    /// The events with this value of a filter.
    pub(crate) fn events(&self, filter: &str, value: impl ToString) -> String {
        self.page("events", &[(filter, &value.to_string())])
    }

    pub(crate) fn title(&self) -> &str {
        self.run.name.as_deref().unwrap_or(&self.run.agent)
    }

    pub(crate) fn command(&self) -> String {
        shorten(&shell_words(&self.run.command))
    }

    pub(crate) fn workspace(&self) -> String {
        let (home, workspace) = (&self.run.home, &self.run.workspace);
        let in_home = workspace.strip_prefix(home).filter(|rest| rest.starts_with('/'));
        in_home.map_or_else(|| workspace.clone(), |rest| format!("~{rest}"))
    }

    pub(crate) fn duration(&self) -> String {
        words::duration(self.run.duration())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.run.status == Status::Running
    }

    pub(crate) fn has_story(&self) -> bool {
        !self.run.totals.model.is_empty()
    }

    /// Of a tool call in the story.
    pub(crate) fn call(&self, call: &Done) -> String {
        format!("{}/story?call={1}#call-{1}", self.base, call.number)
    }

    /// With the workspace as `.` and the home as `~`.
    pub(crate) fn path(&self, path: &str) -> String {
        shorten(&words::path(path, self.run))
    }

    pub(crate) fn resource(&self, event: &Event) -> String {
        self.path(&words::resource(event))
    }

    pub(crate) fn command_line(&self, process: &Process) -> String {
        match (&process.arguments[..], process.program.as_str()) {
            ([], "") => "unknown program".to_owned(),
            ([], program) => self.path(program),
            (arguments, _) => shorten(&shell_words(arguments)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tab {
    Story,
    Overview,
    Events,
    Policy,
    Replay,
    Changes,
}

pub(crate) struct Frame<'a> {
    pub(crate) links: Links<'a>,
    pub(crate) tab: Tab,
    pub(crate) paused: bool,
    pub(crate) verification: RunVerification,
    pub(crate) gaps: Vec<Gap>,
    /// Whether this server can give the run orders.
    pub(crate) in_control: bool,
    /// Otherwise, what can be typed.
    pub(crate) commands: Vec<String>,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(
        visit @ Visit { app, location, trace, run }: &'a Visit<'_>,
        tab: Tab,
    ) -> Result<Self> {
        let (links, paused) = (Links::new(run), is_paused(trace, run)?);
        let in_control = links.is_running() && reaches(run);
        let orders = match links.is_running() {
            _ if in_control || run.sealed => &[][..],
            true if paused => &[Order::Resume, Order::Stop],
            true => &[Order::Pause, Order::Stop],
            false => &[Order::Stop],
        };
        Ok(Self {
            commands: orders.iter().map(|order| control::command(order, visit)).collect(),
            verification: app.verifier(location).result(run),
            gaps: trace.gaps(run, MOST_GAPS)?,
            links,
            tab,
            paused,
            in_control,
        })
    }

    /// Whether the page will have something new to show.
    pub(crate) fn is_changing(&self) -> bool {
        self.links.is_running() || self.verification.is_pending()
    }

    /// Each tab's label and address, and whether it is the open one.
    pub(crate) fn tabs(&self) -> Vec<(&str, String, bool)> {
        let events = if self.links.is_running() { "/events?order=newest" } else { "/events" };
        let has_story = self.links.has_story() || self.tab == Tab::Story;
        [
            (Tab::Story, "Story", "/story"),
            (Tab::Overview, "Overview", if has_story { "/overview" } else { "" }),
            (Tab::Events, "Events", events),
            (Tab::Policy, "Policy", "/policy"),
            (Tab::Replay, "Replay", "/replay"),
            (Tab::Changes, "Changes", "/changes"),
        ]
        .into_iter()
        .skip(usize::from(!has_story))
        .map(|(tab, label, page)| (label, format!("{}{page}", self.links.base), tab == self.tab))
        .collect()
    }
}
