//! Each run has a range of row ids to itself.

/// The ids of one run's rows in the chained tables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ids(pub(crate) i64);

impl Ids {
    pub(crate) const BITS: u32 = 36;

    pub(crate) fn of(self, number: u64) -> i64 {
        (self.0 << Self::BITS) + number.min((1 << Self::BITS) - 1) as i64
    }

    pub(crate) fn number(id: i64) -> u64 {
        id as u64 & ((1 << Self::BITS) - 1)
    }

    /// The first and last id, for `BETWEEN`.
    pub(crate) fn all(self) -> [i64; 2] {
        self.after(None)
    }

    /// The ids after the row `number`, for `BETWEEN`.
    pub(crate) fn after(self, number: impl Into<Option<u64>>) -> [i64; 2] {
        [self.of(number.into().map_or(0, |number| number.saturating_add(1))), self.of(u64::MAX)]
    }
}
