//! The filters in a URL. Pages and the API take the same ones.

use std::str::FromStr;
use std::time::Duration;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_review::search;
use cerco_trace::{About, Filter, Page, Run, RunFilter, Trace};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

/// How long one request looks for events. After that it says where it got to.
pub(crate) const SEARCH_TIME: Duration = Duration::from_millis(80);
pub(crate) const LARGEST_PAGE: usize = 1000;
const USUAL_PAGE: usize = 100;
/// The value of `decision` that takes denials in either mode.
pub(crate) const DENIED: &str = "deny,would-deny";

/// Declares a query whose fields are text, so that a form can show a wrong one as it was typed.
macro_rules! query {
    ($name:ident { $($field:ident),* }) => {
        #[derive(Clone, Default, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $(#[serde(skip_serializing_if = "String::is_empty")] pub(crate) $field: String,)*
        }

        impl $name {
            /// As the end of a URL, with its `?`.
            pub(crate) fn encoded(&self) -> String {
                format!("?{}", serde_urlencoded::to_string(self).unwrap_or_default())
            }
        }
    };
}

query!(RunQuery { search, since, until, limit });
query!(EventQuery {
    decision,
    action,
    resource,
    program,
    rule,
    pid,
    process,
    call,
    since,
    until,
    order,
    after,
    before,
    limit
});

fn given(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(String::from)
}

fn field<T>(
    name: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let parsed = Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose();
    parsed.map_err(|fix| Failure::bad_request(format!("{name} can't be `{text}`: {fix}")))
}

fn number<T: FromStr>(name: &str, text: &str) -> Result<Option<T>> {
    field(name, text, |text| text.parse().map_err(|_| "write a whole number".to_owned()))
}

/// The start of `since`, and the end of `until`.
fn times(since: &str, until: &str, run: Option<&About>) -> Result<[Option<Timestamp>; 2]> {
    let period = |name, text| field(name, text, |text| search::period(text, run));
    Ok([period("since", since)?.map(|it| it[0]), period("until", until)?.map(|it| it[1])])
}

/// Some of `all`, by name, with commas between them.
fn choices<T: Copy>(
    name: &str,
    text: &str,
    all: &[T],
    label: fn(T) -> &'static str,
) -> Result<Vec<T>> {
    let labels: Vec<&str> = all.iter().map(|&it| label(it)).collect();
    let choose = |word: &str| all.iter().copied().find(|&it| label(it) == word);
    let parse = |text: &str| {
        let chosen: Option<Vec<T>> = text.split(',').map(choose).collect();
        chosen.ok_or_else(|| format!("choose among {}", labels.join(", ")))
    };
    Ok(field(name, text, parse)?.unwrap_or_default())
}

pub(crate) fn page_size(text: &str) -> Result<usize> {
    let parse = |text: &str| {
        let size = text.parse().ok().filter(|size| (1..=LARGEST_PAGE).contains(size));
        size.ok_or_else(|| format!("write a number from 1 to {LARGEST_PAGE}"))
    };
    Ok(field("limit", text, parse)?.unwrap_or(USUAL_PAGE))
}

impl RunQuery {
    pub(crate) fn filter(&self) -> Result<RunFilter> {
        let [since, until] = times(&self.since, &self.until, None)?;
        Ok(RunFilter {
            search: given(&self.search),
            since,
            until,
            limit: Some(page_size(&self.limit)?),
        })
    }

    pub(crate) fn narrows(&self) -> bool {
        [&self.search, &self.since, &self.until].iter().any(|field| !field.is_empty())
    }
}

/// Where a page of events starts, and which way it goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cursor {
    After(u64),
    Before(u64),
}

impl EventQuery {
    pub(crate) fn filter(&self, run: &About) -> Result<Filter> {
        let [since, until] = times(&self.since, &self.until, Some(run))?;
        Ok(search::as_shown(Filter { since, until, ..self.without_times()? }, run))
    }

    fn without_times(&self) -> Result<Filter> {
        Ok(Filter {
            decisions: choices("decision", &self.decision, &Verdict::ALL, Verdict::name)?,
            actions: choices("action", &self.action, &Action::ALL, Action::name)?,
            resource: given(&self.resource),
            program: given(&self.program),
            rule: given(&self.rule),
            pid: number("pid", &self.pid)?,
            process: number("process", &self.process)?,
            call: number("call", &self.call)?,
            ..Filter::default()
        })
    }

    pub(crate) fn cursor(&self, run: &Run) -> Result<Cursor> {
        let (after, before) = (number("after", &self.after)?, number("before", &self.before)?);
        match (after, before, self.order.as_str()) {
            (Some(_), Some(_), _) => Err(Failure::bad_request("give after or before, not both")),
            (Some(seq), ..) => Ok(Cursor::After(seq)),
            (_, Some(seq), _) => Ok(Cursor::Before(seq)),
            (.., "" | "oldest") => Ok(Cursor::After(0)),
            (.., "newest") => Ok(Cursor::Before(run.totals.events.saturating_add(1))),
            _ => Err(Failure::bad_request("order is oldest or newest")),
        }
    }

    pub(crate) fn page(&self, trace: &Trace, run: &Run) -> Result<Page> {
        let events = trace.events(run, &self.filter(run)?);
        let events = match self.cursor(run)? {
            Cursor::After(seq) => events.after(seq),
            Cursor::Before(seq) => events.before(seq),
        };
        Ok(events.page(page_size(&self.limit)?, SEARCH_TIME)?)
    }

    /// Where the page before this one starts. None if that is the first.
    pub(crate) fn previous(&self, trace: &Trace, run: &Run) -> Result<Option<Cursor>> {
        let (backwards, cursor): (_, fn(u64) -> Cursor) = match self.cursor(run)? {
            Cursor::After(seq) => {
                (Cursor::Before(seq.saturating_add(1)), |seq| Cursor::After(seq - 1))
            }
            Cursor::Before(seq) => {
                (Cursor::After(seq.saturating_sub(1)), |seq| Cursor::Before(seq + 1))
            }
        };
        Ok(self.at(Some(backwards)).page(trace, run)?.next.map(cursor))
    }

    /// The same filters, from `cursor` or else from the start.
    pub(crate) fn at(&self, cursor: Option<Cursor>) -> Self {
        let (after, before) = match cursor {
            Some(Cursor::After(seq)) => (seq.to_string(), String::new()),
            Some(Cursor::Before(seq)) => (String::new(), seq.to_string()),
            None => Default::default(),
        };
        Self { after, before, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(query: &str) -> Result<Filter, String> {
        serde_urlencoded::from_str::<EventQuery>(query)
            .unwrap()
            .without_times()
            .map_err(|it| it.message)
    }

    #[test]
    fn empty_fields_are_unset_and_wrong_ones_are_named() {
        let parsed = filter("decision=deny,would-deny&action=&pid=7&since=").unwrap();
        assert_eq!(parsed.decisions, [Verdict::Deny, Verdict::WouldDeny]);
        assert_eq!((parsed.actions.len(), parsed.pid, parsed.since), (0, Some(7), None));
        assert_eq!(filter("pid=x").unwrap_err(), "pid can't be `x`: write a whole number");
        assert!(filter("action=eat").unwrap_err().contains("choose among read, write"));
        assert!(page_size("1001").is_err() && page_size("0").is_err());
    }
}
