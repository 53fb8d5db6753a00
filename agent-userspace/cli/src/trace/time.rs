//! Times, as people type and read them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// A moment, a local date or time, or a span before now.
pub(super) fn parse(text: &str) -> Result<Timestamp, String> {
    let local = || {
        Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    let ago = || {
        Some(ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())
    };
    (text.parse().ok().or_else(local).or_else(ago)).ok_or_else(|| {
        "write a span such as 15m or 30d, a date such as 2026-01-31, or 2026-01-31T14:00:00Z".into()
    })
}

/// The local date and time.
pub(super) fn date(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The local time of day, to the millisecond.
pub(super) fn clock(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S%.3f").to_string()
}
