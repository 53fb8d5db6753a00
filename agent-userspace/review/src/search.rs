//! What people type to find events and runs: whatever they see in a row.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cerco_catalog::{PRIVATE_HOME, TEMPORARY_STEM, TMPDIR};
use cerco_core::Action;
use cerco_trace::{About, Filter, escape, printable, unescape};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::words;

/// Has `filter` find in the events of `run` what its text was copied from.
pub fn as_shown(mut filter: Filter, run: &About) -> Filter {
    let tidy =
        |text: Option<String>| text.map(|text| printable(text.trim().as_bytes()).into_owned());
    let (resource, program) = (tidy(filter.resource), tidy(filter.program));
    let is_a_command = |text: &String| text.contains(' ') || text.starts_with('-');
    filter.with_arguments =
        filter.actions == [Action::Exec] || resource.as_ref().is_some_and(is_a_command);
    filter.unpermitted = filter.rule.take_if(|rule| rule == words::NO_RULE).is_some();
    let whole = |text: Option<String>| text.map(|text| with_whole_path(&text, run).unwrap_or(text));
    Filter { resource: whole(resource), program: whole(program), ..filter }
}

/// A pattern for what starts with `text`, if that starts with a word of [`words::path`].
fn with_whole_path(text: &str, run: &About) -> Option<String> {
    let (word, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
    let start = match word {
        "." => run.workspace.clone(),
        "~" => run.home.clone(),
        TMPDIR => format!("*/{TEMPORARY_STEM}{}", run.id),
        PRIVATE_HOME => {
            let workspace = unescape(&run.workspace);
            let home = cerco_catalog::private_home(
                run.home.as_ref(),
                OsStr::from_bytes(&workspace).as_ref(),
            );
            escape(home.as_os_str().as_bytes()).into_owned()
        }
        _ => return None,
    };
    Some(format!("{start}{rest}{}", if rest.contains('*') { "" } else { "*" }))
}

/// The first and the last moment that `text` covers: a whole day, minute or second if it names one.
/// A time of day is its first occurrence in `run`, or without a run the latest that has passed.
pub fn period(text: &str, run: Option<&About>) -> Result<[Timestamp; 2], String> {
    let text = text.trim();
    let clock = text.rsplit([' ', 'T']).next().filter(|clock| clock.contains(':'));
    let local =
        |civil: DateTime| Some(civil.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let length = SignedDuration::from_millis(
        match clock.map(|it| (it.matches(':').count(), it.contains('.'))) {
            Some((1, _)) => 60_000,
            Some((_, false)) => 1000,
            _ => 1,
        },
    );
    let from = |first: Timestamp| {
        Some([first, first.checked_add(length - SignedDuration::from_nanos(1)).ok()?])
    };
    let day = || {
        let day = text.parse::<Date>().ok().filter(|_| clock.is_none())?;
        let next = local(day.tomorrow().ok()?.into())?;
        Some([local(day.into())?, next.checked_sub(SignedDuration::from_nanos(1)).ok()?])
    };
    let time_of_day = || {
        let padding = if text.find(':') == Some(1) { "0" } else { "" };
        let time: Time = format!("{padding}{text}").parse().ok().filter(|_| clock == Some(text))?;
        let near = run.map_or_else(Timestamp::now, |run| run.started);
        let date = near.to_zoned_datetime(TimeZone::system()).date();
        let on = |days: i64| local(date.checked_add(days.days()).ok()?.to_datetime(time));
        let mut days = [-1, 0, 1].into_iter().filter_map(on);
        match run {
            // A time shortly before its start is meant as that, and not as the next day's.
            Some(_) => days.find(|it| it.duration_since(near) > SignedDuration::from_hours(-6)),
            None => days.rfind(|it| *it <= near),
        }
    };
    let civil = || local(text.parse().ok().filter(|_| text.parse::<Timestamp>().is_err())?);
    let found = day().or_else(|| time_of_day().or_else(civil).and_then(from));
    found.map_or_else(|| words::moment(text).map(|moment| [moment; 2]), Ok)
}

/// The start of a [`period`] that is about no one run.
pub fn since(text: &str) -> Result<Timestamp, String> {
    period(text, None).map(|[first, _]| first)
}

/// Its end.
pub fn until(text: &str) -> Result<Timestamp, String> {
    period(text, None).map(|[_, last]| last)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> [String; 2] {
        period(text, None)
            .unwrap()
            .map(|it| format!("{} {}", &words::date(it)[..10], words::clock(it)))
    }

    #[test]
    fn a_day_a_minute_and_a_second_are_taken_whole() {
        assert_eq!(shown("2026-12-29"), ["2026-12-29 00:00:00.000", "2026-12-29 23:59:59.999"]);
        assert_eq!(
            shown("2026-12-29 21:56"),
            ["2026-12-29 21:56:00.000", "2026-12-29 21:56:59.999"]
        );
        assert_eq!(
            shown(" 9:56:45").map(|it| it[11..].to_owned()),
            ["09:56:45.000", "09:56:45.999"]
        );
        assert_eq!(shown("21:56:45.120")[1][11..], *"21:56:45.120");
        let ago = Timestamp::now().duration_since(since("21:56:45").unwrap());
        assert!((0..=25).contains(&ago.as_hours()) && !ago.is_negative());
        let [first, last] = period("2026-01-31T14:00:00Z", None).unwrap();
        assert!(first == last && since("15m").is_ok() && since("25:61").is_err());
    }
}
