//! The simplest digest: it counts.

use cerco_trace::*;

/// Events, images and operations.
struct Counter([u64; 3]);

impl Counter {
    fn parse(stored: Option<&str>) -> Result<Self> {
        Ok(Self(stored.map(serde_json::from_str).transpose()?.unwrap_or_default()))
    }
}

impl Digest for Counter {
    fn covers(&self) -> (u64, u64) {
        (self.0[0], self.0[1])
    }

    fn add_event(&mut self, event: &Event, _: i64, _: &About) {
        self.0[0] += 1;
        self.0[2] += event.count;
        assert_eq!(self.0[0], event.seq, "each event comes once, in order");
    }

    fn add_image(&mut self, image: &Image, _: &About) {
        self.0[1] += 1;
        assert_eq!(self.0[1], image.number, "each image comes once, in order");
    }

    fn lineage(&self, before: Lineage, _: &str, _: &[String], _: &About) -> Lineage {
        before
    }

    fn is_optional(&self, _: &cerco_trace::Attempt<'_>, _: &About) -> bool {
        false
    }

    fn chosen_command(&self, _: &str, _: &[String], _: &About) -> Option<String> {
        None
    }

    fn needs_a_call(&self, attempt: &Attempt<'_>, _: &About) -> bool {
        attempt.action == cerco_core::Action::Write
    }

    fn worst_finding(&self) -> Option<Severity> {
        None
    }

    fn text(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.0)?)
    }
}

pub(crate) fn summarizer() -> Summarizer {
    |stored| Ok(Box::new(Counter::parse(stored)?))
}

/// How many operations the run's digest has, once it is up to date.
pub(crate) fn operations(trace: &Trace, run: &Run) -> u64 {
    let mut counter = Counter::parse(trace.stored_digest(run).unwrap().as_deref()).unwrap();
    trace.catch_up(run, &mut counter).unwrap();
    counter.0[2]
}
