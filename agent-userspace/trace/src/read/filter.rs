//! Which events are wanted.

use cerco_core::Action;
use cerco_core::event::Verdict;
use jiff::Timestamp;

use crate::store::block::{self, Bloom, Term};
use crate::time::nanoseconds;
use crate::{Ruling, Run};

/// An event must meet every condition that is set. The default takes all events.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Any of these.
    pub decisions: Vec<Verdict>,
    /// Any of these.
    pub actions: Vec<Action>,
    /// Text anywhere in the resource. With a `*` in it, a pattern for the whole resource.
    pub resource: Option<String>,
    /// Whether the resource of an `exec` has its arguments after it, as they would be typed.
    pub with_arguments: bool,
    /// The same as `resource`, for the program.
    pub program: Option<String>,
    pub pid: Option<u32>,
    /// The number of a process in the run.
    pub process: Option<u64>,
    /// The number of the tool call that caused it.
    pub call: Option<u64>,
    /// The id of a deciding rule.
    pub rule: Option<String>,
    /// Whether it must be a denial that no rule decided.
    pub unpermitted: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// A filter, made ready for one run.
pub(super) struct Matcher {
    pub(super) filter: Filter,
    kinds: i64,
    /// Since the run began.
    pub(super) times: std::ops::RangeInclusive<i64>,
    /// What a block must have.
    keys: Vec<(Bloom, u64)>,
}

impl Matcher {
    pub(super) fn new(filter: &Filter, run: &Run) -> Self {
        let actions = if filter.actions.is_empty() { &Action::ALL[..] } else { &filter.actions };
        let decisions =
            if filter.decisions.is_empty() { &Verdict::ALL[..] } else { &filter.decisions };
        let kinds = actions
            .iter()
            .flat_map(|&action| decisions.iter().map(move |&it| block::kind(action, it)));
        let offset = |time: Timestamp| nanoseconds(time).saturating_sub(nanoseconds(run.started));
        // A block doesn't know its arguments.
        let resource = filter.resource.as_deref().filter(|_| !filter.with_arguments);
        let terms = (filter.pid.map(Term::Pid).into_iter())
            .chain(filter.process.map(Term::Process))
            .chain(filter.call.map(Term::Call))
            .chain(filter.rule.as_deref().map(Term::Rule))
            .chain(literals(filter.program.as_deref()).map(Term::InProgram))
            .chain(literals(resource).map(Term::InResource));
        let mut keys = vec![];
        terms.for_each(|term| term.keys(|bloom, key| keys.push((bloom, key))));
        Self {
            filter: filter.clone(),
            kinds: kinds.fold(0, |all, kind| all | kind),
            times: filter.since.map_or(i64::MIN, offset)..=filter.until.map_or(i64::MAX, offset),
            keys,
        }
    }

    /// Whether a block with these times and kinds may hold a match.
    pub(super) fn may_match(&self, first: i64, last: i64, kinds: i64) -> bool {
        kinds & self.kinds != 0 && first <= *self.times.end() && last >= *self.times.start()
    }

    pub(super) fn may_match_bits(&self, block: u64, bits: &[u8]) -> bool {
        self.keys.iter().rev().all(|&(bloom, key)| bloom.may_have(key, block, bits))
    }

    pub(super) fn matches_ruling(&self, ruling: &Ruling) -> bool {
        self.kinds & block::kind(ruling.action, ruling.decision) != 0
            && self.filter.rule.as_ref().is_none_or(|rule| ruling.rules.contains(rule))
            && (!self.filter.unpermitted
                || ruling.rules.is_empty() && ruling.decision != Verdict::Allow)
    }
}

fn literals(pattern: Option<&str>) -> impl Iterator<Item = &[u8]> {
    pattern.into_iter().flat_map(|pattern| pattern.split('*')).map(str::as_bytes)
}

pub(super) fn matches(pattern: Option<&str>, text: &str) -> bool {
    let Some(pattern) = pattern else { return true };
    let Some((first, rest)) = pattern.split_once('*') else { return text.contains(pattern) };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1))
        })
        .is_some()
}
