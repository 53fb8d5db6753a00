//! The parts that pages are made of.

pub(crate) mod cedar;
mod diff;
pub(crate) mod files;
mod frame;
pub(crate) mod processes;
mod spending;
mod timeline;

use std::fmt;

use askama::Template;
use cerco_review::words;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) use self::diff::Diff;
pub(crate) use self::frame::{Frame, Links, Tab};
pub(crate) use self::spending::SpendingChart;
pub(crate) use self::timeline::Chart;
use crate::failure::Result;

/// The most characters of a path or a command line that a list shows.
const LONGEST_LINE: usize = 400;

/// What a template made. Nothing else goes into a page unescaped.
#[derive(Default)]
pub(crate) struct Markup(String);

impl Markup {
    pub(crate) fn of(template: &impl Template) -> Result<Self> {
        Ok(Self(template.render()?))
    }
}

impl fmt::Display for Markup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl askama::filters::HtmlSafe for Markup {}

pub(crate) fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Methods, since templates hold values by varying depths of reference.
pub(crate) trait Figure {
    fn grouped(&self) -> String;
    fn counted(&self, noun: &str) -> String;
    fn times(&self) -> String;
}

impl Figure for u64 {
    fn grouped(&self) -> String {
        words::number(*self)
    }

    fn counted(&self, noun: &str) -> String {
        words::count(*self, noun)
    }

    fn times(&self) -> String {
        words::times(*self)
    }
}

/// In the server's time zone, as the commands show times.
pub(crate) trait Moment {
    fn local(&self, format: &str) -> String;
    fn date(&self) -> String;
    fn clock(&self) -> String;
}

impl Moment for Timestamp {
    fn local(&self, format: &str) -> String {
        self.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
    }

    fn date(&self) -> String {
        words::date(*self)
    }

    fn clock(&self) -> String {
        words::clock(*self)
    }
}
