//! Activity over time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const MOST_BUCKETS: u64 = 512;
const MILLISECOND: u64 = 1_000_000;

/// One span of a [`Timeline`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub operations: u64,
    /// Those of them that were denied, or would have been.
    pub denials: u64,
}

/// Operations in equal spans from the start of the run. Spans double as the run grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    doublings: u32,
    buckets: Vec<Bucket>,
}

impl Timeline {
    /// How long each span is.
    pub fn width(&self) -> Duration {
        Duration::from_millis(1 << self.doublings.min(48))
    }

    /// At most 512. The last holds the last event.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    pub(super) fn add(&mut self, offset: i64, count: u64, denial: bool) {
        let milliseconds = offset.max(0) as u64 / MILLISECOND;
        while milliseconds >> self.doublings.min(48) >= MOST_BUCKETS {
            self.doublings += 1;
            let merge = |pair: &[Bucket]| Bucket {
                operations: pair.iter().map(|bucket| bucket.operations).sum(),
                denials: pair.iter().map(|bucket| bucket.denials).sum(),
            };
            self.buckets = self.buckets.chunks(2).map(merge).collect();
        }
        let index = (milliseconds >> self.doublings.min(48)) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, Bucket::default());
        }
        self.buckets[index].operations += count;
        self.buckets[index].denials += if denial { count } else { 0 };
    }
}
