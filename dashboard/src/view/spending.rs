//! What the listed runs' models cost, as a bar for each run.

use askama::Template;
use cerco_core::story::Dollars;
use cerco_review::words;
use cerco_trace::Run;

use super::{Links, Markup, Moment};
use crate::failure::Result;

const MOST_BARS: usize = 100;
/// The width that one bar of a few has is as if there were this many.
const FEWEST_PLACES: usize = 24;
const HEIGHT: f64 = 76.0;

#[derive(Template)]
#[template(path = "spending.html")]
pub(crate) struct SpendingChart<'a> {
    bars: Vec<Bar<'a>>,
    /// In percent.
    width: f64,
    total: String,
    unit: &'static str,
}

struct Bar<'a> {
    links: Links<'a>,
    at: f64,
    height: f64,
    label: String,
}

impl SpendingChart<'_> {
    /// Nothing unless some of `runs`, which come newest first, talked to a model. The bars are
    /// dollars if all the runs have a price, and otherwise tokens.
    pub(crate) fn draw<'a>(runs: impl Iterator<Item = &'a Run>) -> Result<Markup> {
        let mut runs =
            Vec::from_iter(runs.filter(|run| !run.totals.model.is_empty()).take(MOST_BARS));
        runs.reverse();
        let (mut cost, mut tokens) = (Dollars(0), 0_u64);
        for run in &runs {
            cost += run.totals.model.cost;
            tokens = tokens.saturating_add(run.totals.model.tokens.total());
        }
        let is_priced =
            runs.iter().all(|run| run.totals.model.unpriced + run.totals.model.subscription == 0);
        let size = |run: &Run| {
            if is_priced { run.totals.model.cost.0 } else { run.totals.model.tokens.total() }
        };
        let Some(largest) = runs.iter().map(|run| size(run).max(1)).max() else {
            return Ok(Markup::default());
        };
        let width = 100.0 / runs.len().max(FEWEST_PLACES) as f64;
        let bars = runs.iter().enumerate().map(|(place, run)| Bar {
            links: Links::new(run),
            at: place as f64 * width,
            height: (size(run) as f64 / largest as f64 * HEIGHT).max(1.0),
            label: words::spending(&run.totals.model),
        });
        let priced = if cost.0 > 0 || is_priced { format!("{cost} and ") } else { String::new() };
        let total = format!(
            "{priced}{} in {}",
            words::count(tokens, "token"),
            words::count(runs.len() as u64, "run")
        );
        Markup::of(&SpendingChart {
            bars: bars.collect(),
            width,
            total,
            unit: if is_priced { "dollars" } else { "tokens" },
        })
    }
}
