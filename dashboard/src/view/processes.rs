//! The tree of a run's processes.

use std::collections::HashSet;
use std::time::Duration;

use askama::Template;
use cerco_core::event::Verdict;
use cerco_trace::{Filter, Process, Trace};

use super::{Links, Markup};
use crate::failure::Result;

/// How many children show at first, and how many more at each request.
const GLIMPSE: usize = 20;
const BATCH: usize = 100;
/// Once this many lines show, further processes start closed.
const OPEN_LINES: usize = 40;
/// The processes behind this many denials are flagged, if they are found in time.
const FLAGGED_DENIALS: usize = 1000;
const FLAG_TIME: Duration = Duration::from_millis(25);

#[derive(Template)]
#[template(path = "processes.html")]
struct Level<'a> {
    links: &'a Links<'a>,
    entries: Vec<Entry>,
    more_url: Option<String>,
}

struct Entry {
    process: Process,
    was_denied: bool,
    /// Its children, if it starts open.
    inside: Option<Markup>,
}

pub(crate) struct Tree<'a> {
    links: &'a Links<'a>,
    trace: &'a Trace,
    denied: HashSet<u64>,
    lines: usize,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(links: &'a Links<'a>, trace: &'a Trace) -> Result<Self> {
        let filter =
            Filter { decisions: vec![Verdict::Deny, Verdict::WouldDeny], ..Filter::default() };
        let page = trace.events(links.run, &filter).page(FLAGGED_DENIALS, FLAG_TIME)?;
        let denials = page.events.iter().filter(|event| event.ruling.is_denial());
        Ok(Self { links, trace, denied: denials.map(|event| event.process).collect(), lines: 0 })
    }

    pub(crate) fn top(mut self) -> Result<Markup> {
        self.level(0, 0, GLIMPSE)
    }

    /// The children of `parent` that are numbered above `after`. Those of 0 are the roots.
    pub(crate) fn children(mut self, parent: u64, after: u64) -> Result<Markup> {
        self.level(parent, after, BATCH)
    }

    fn level(&mut self, parent: u64, after: u64, limit: usize) -> Result<Markup> {
        let known_parent = Some(parent).filter(|&parent| parent != 0);
        let mut children = self.trace.children(self.links.run, known_parent, after, limit + 1)?;
        let more_url = (children.len() > limit).then(|| {
            children.truncate(limit);
            let last = children.last().map_or(after, |last| last.process).to_string();
            self.links.page("processes", &[("parent", &parent.to_string()), ("after", &last)])
        });
        self.lines += children.len();
        let mut entries = vec![];
        for process in children {
            let is_open = process.has_children && self.lines < OPEN_LINES;
            let inside = is_open.then(|| self.level(process.process, 0, GLIMPSE)).transpose()?;
            entries.push(Entry {
                was_denied: self.denied.contains(&process.process),
                process,
                inside,
            });
        }
        Markup::of(&Level { links: self.links, entries, more_url })
    }
}
