//! A run's activity over time, as a picture. Places along it are percentages of its width.

use std::time::Duration;

use askama::Template;
use jiff::Timestamp;

use super::{Figure, Frame, Markup, Moment};
use crate::failure::Result;
use crate::query::{DENIED, EventQuery};

use cerco_review::{Bucket, Overview};

const MOST_BARS: u64 = 180;
const TALLEST_BAR: f64 = 56.0;
const MOST_TICKS: u64 = 7;
/// The room that the label of a mark takes.
const LABEL_WIDTH: f64 = 10.0;

#[derive(Template)]
#[template(path = "timeline.html")]
pub(crate) struct Chart {
    start: Timestamp,
    /// In milliseconds.
    span: u64,
    /// The page that a selected range is added to.
    events_url: String,
    bar_width: f64,
    bars: Vec<Bar>,
    marks: Vec<Flag>,
    gaps: Vec<Stretch>,
    selection: Option<Stretch>,
    ticks: Vec<(f64, String)>,
}

struct Bar {
    at: f64,
    height: u32,
    denied_height: u32,
    time: Timestamp,
    counts: Bucket,
    denials_url: String,
}

struct Flag {
    at: f64,
    name: String,
    url: String,
    /// Whether it goes on the second line, out of the way of the one before.
    lowered: bool,
}

struct Stretch {
    at: f64,
    width: f64,
}

impl Chart {
    /// `query` has the filters that a selection keeps, and any range that is selected already.
    pub(crate) fn draw(
        frame: &Frame<'_>,
        overview: &Overview,
        query: &EventQuery,
    ) -> Result<Markup> {
        let (run, base, timeline) = (frame.links.run, &frame.links.base, &overview.timeline);
        let bucket = (timeline.width().as_millis() as u64).max(1);
        let buckets = (run.duration().as_millis() as u64).div_ceil(bucket);
        let buckets = buckets.max(timeline.buckets().len() as u64).max(1);
        let per_bar = buckets.div_ceil(MOST_BARS);
        let bars = buckets.div_ceil(per_bar);
        let rest = EventQuery { since: String::new(), until: String::new(), ..query.at(None) };
        let mut chart = Self {
            start: run.started,
            span: (bars * per_bar).saturating_mul(bucket),
            events_url: format!("{base}/events{}", rest.encoded()),
            bar_width: 100.0 / bars as f64,
            bars: vec![],
            marks: vec![],
            gaps: vec![],
            selection: None,
            ticks: vec![],
        };
        chart.add_bars(frame, timeline.buckets().chunks(per_bar as usize), per_bar * bucket);
        for gain in &overview.marks {
            let at = chart.place(gain.time);
            let lowered =
                chart.marks.last().is_some_and(|it| !it.lowered && at - it.at < LABEL_WIDTH);
            let url = format!("{base}/events/{}", gain.event.seq);
            chart.marks.push(Flag { at, name: gain.mark.clone(), url, lowered });
        }
        chart.gaps = frame.gaps.iter().map(|gap| chart.stretch(gap.from, gap.to)).collect();
        let filter = query.filter(frame.links.run).unwrap_or_default();
        chart.selection = filter.since.or(filter.until).map(|_| {
            chart.stretch(
                filter.since.unwrap_or(run.started),
                filter.until.unwrap_or(Timestamp::MAX),
            )
        });
        chart.ticks = ticks(chart.span);
        Markup::of(&chart)
    }

    fn add_bars<'a>(
        &mut self,
        frame: &Frame<'_>,
        groups: impl Iterator<Item = &'a [Bucket]>,
        milliseconds: u64,
    ) {
        let sum = |group: &[Bucket]| Bucket {
            operations: group.iter().map(|bucket| bucket.operations).sum(),
            denials: group.iter().map(|bucket| bucket.denials).sum(),
        };
        let sums: Vec<Bucket> = groups.map(sum).collect();
        let busiest = sums.iter().map(|sum| sum.operations).max().unwrap_or(1) as f64;
        // The square root keeps a quiet stretch visible beside a build.
        let height = |count: u64| ((count as f64 / busiest).sqrt() * TALLEST_BAR).max(3.0) as u32;
        let start = self.start;
        let time = |bar: u64| {
            let offset = Duration::from_millis(bar.saturating_mul(milliseconds));
            start.checked_add(offset).unwrap_or(Timestamp::MAX)
        };
        for (index, counts) in (0..).zip(sums).filter(|(_, counts)| counts.operations > 0) {
            let (since, until) = (time(index).to_string(), time(index + 1).to_string());
            let denials = [("decision", DENIED), ("since", &since), ("until", &until)];
            self.bars.push(Bar {
                at: index as f64 * self.bar_width,
                height: height(counts.operations),
                denied_height: height(counts.denials),
                time: time(index),
                counts,
                denials_url: frame.links.page("events", &denials),
            });
        }
    }

    fn place(&self, time: Timestamp) -> f64 {
        let offset = time.duration_since(self.start).as_secs_f64() * 1000.0;
        (offset / self.span as f64 * 100.0).clamp(0.0, 100.0)
    }

    /// Never too thin to see.
    fn stretch(&self, from: Timestamp, to: Timestamp) -> Stretch {
        let at = self.place(from).min(99.5);
        Stretch { at, width: (self.place(to) - at).max(0.5) }
    }
}

/// Round times within `span` milliseconds, each with its place.
fn ticks(span: u64) -> Vec<(f64, String)> {
    let units: [(&str, u64, &[u64]); 5] = [
        ("ms", 1, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        ("s", 1000, &[1, 2, 5, 10, 15, 30]),
        ("min", 60_000, &[1, 2, 5, 10, 15, 30]),
        ("h", 3_600_000, &[1, 2, 6, 12]),
        ("d", 86_400_000, &[1, 2, 7, 30, 365]),
    ];
    let steps = units
        .into_iter()
        .flat_map(|(name, unit, steps)| steps.iter().map(move |step| (name, unit, step * unit)));
    let Some((name, unit, step)) = steps.into_iter().find(|(.., step)| span / step <= MOST_TICKS)
    else {
        return vec![];
    };
    let tick = |time: u64| (time as f64 / span as f64 * 100.0, format!("{} {name}", time / unit));
    (0..).map(|index| tick(index * step)).take_while(|(at, _)| *at < 94.0).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ticks_are_few_and_round() {
        let labels = |span| super::ticks(span).into_iter().map(|it| it.1).collect::<Vec<_>>();
        assert_eq!(labels(1), ["0 ms"]);
        assert_eq!(labels(50_000), ["0 s", "10 s", "20 s", "30 s", "40 s"]);
        assert_eq!(labels(9_000_000), ["0 min", "30 min", "60 min", "90 min", "120 min"]);
    }
}
