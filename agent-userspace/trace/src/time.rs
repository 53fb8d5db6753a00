//! Rows hold times as nanoseconds since their run began.

use jiff::Timestamp;

const SECOND: i64 = 1_000_000_000;

pub(crate) fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::new(nanoseconds / SECOND, (nanoseconds % SECOND) as i32).unwrap_or_default()
}

pub(crate) fn nanoseconds(time: Timestamp) -> i64 {
    time.as_second().saturating_mul(SECOND).saturating_add(time.subsec_nanosecond().into())
}
