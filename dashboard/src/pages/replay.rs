//! Editing a copy of a run's policy, and judging the run by it.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use cerco_policy::{Error, Location};
use cerco_review::{Replay, words};

use super::policy::Place;
use super::render::{Page, render};
use crate::app::{NamedRun, Work};
use crate::failure::Result;
use crate::trial::{self, Draft, REPLAY_TIME};
use crate::view::{Figure, Frame, Links, Moment, Tab};

/// The characters of a long line that show before a fault, and after it.
const WINDOW: usize = 80;

#[derive(Template)]
#[template(path = "replay.html")]
struct Editor<'a> {
    frame: &'a Frame<'a>,
    text: &'a str,
    /// The line to start at, from 1.
    line: usize,
}

pub(super) async fn editor(run: NamedRun, Query(place): Query<Place>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| {
        let policies = visit.trace.policies(&visit.run)?;
        let policy = place.among(&policies, &visit.run)?;
        let at = policy.rule(&place.rule).and_then(|rule| policy.text.find(&rule.text));
        let line = policy.text[..at.unwrap_or(0)].matches('\n').count() + 1;
        render(&Editor { frame: &Frame::new(visit, Tab::Replay)?, text: &policy.text, line })
    })
    .await
}

enum Outcome {
    Refused(Error),
    /// With this many rules.
    Valid(u64),
    Replayed(Replay),
}

#[derive(Template)]
#[template(path = "outcome.html")]
struct Answer<'a> {
    links: Links<'a>,
    outcome: Outcome,
}

impl Answer<'_> {
    /// A line's text before a fault, in it and after it.
    fn around(&self, at: &Location) -> [String; 3] {
        let start = at.column.saturating_sub(1);
        let part = |from: usize, count| at.source_line.chars().skip(from).take(count).collect();
        let lead = start.min(WINDOW);
        [part(start - lead, lead), part(start, at.length), part(start + at.length, WINDOW)]
    }

    fn marks(&self, marks: &std::collections::BTreeSet<String>) -> String {
        if marks.is_empty() { "none".into() } else { Vec::from_iter(marks.clone()).join(", ") }
    }
}

pub(super) async fn check(run: NamedRun, Form(draft): Form<Draft>) -> Result<Page> {
    run.visit(Work::Long, move |visit| {
        let rules = draft.compile(&visit.run).map(|policy| policy.rules().len() as u64);
        let outcome = rules.map_or_else(Outcome::Refused, Outcome::Valid);
        render(&Answer { links: Links::new(&visit.run), outcome })
    })
    .await
}

pub(super) async fn replay(run: NamedRun, Form(draft): Form<Draft>) -> Result<Page> {
    run.visit(Work::Long, move |visit| {
        let outcome = match draft.compile(&visit.run) {
            Ok(policy) => Outcome::Replayed(trial::replay(visit, &policy)?),
            Err(error) => Outcome::Refused(error),
        };
        render(&Answer { links: Links::new(&visit.run), outcome })
    })
    .await
}
