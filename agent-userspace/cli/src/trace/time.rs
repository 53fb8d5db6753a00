//! Times, as people type and read them.

pub(super) use cerco_review::words::moment as parse;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The local date and time.
pub(super) fn date(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The local time of day, to the millisecond.
pub(super) fn clock(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S%.3f").to_string()
}
