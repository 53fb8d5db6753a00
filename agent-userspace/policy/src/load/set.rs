//! Gathers rules from their sources, and checks them against each other.

use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use cerco_core::Action;
use cerco_core::table::{MAX_MARKS, leaf};
use rustc_hash::FxHashMap;

use super::bind::{Bound, bind};
use super::links::{Grant, first_escape};
use super::markers::{marking_copy, overlap};
use super::parse::{Parsed, parse};
use super::places::Host;
use super::presets::CONDITIONAL_RULES;
use super::source::{Origin, Source, too_large_once_bound};
use crate::compile::{Compiled, TableCache, compile};
use crate::meaning::{Meaning, Subject, lower};
use crate::{Effect, Error, Rule, limits, write};

/// What a policy is made of.
pub(crate) struct Loaded {
    pub(crate) rules: Vec<Rule>,
    pub(crate) meanings: Vec<Meaning>,
    pub(crate) compiled: Compiled,
    pub(crate) marks: Vec<String>,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) repositories: Option<(Vec<PathBuf>, cerco_git::Survey)>,
}

struct Entry {
    rule: Rule,
    meaning: Meaning,
    source: Rc<Source>,
    span: Range<usize>,
    grants: Vec<Grant>,
    /// Whether it tests the agent or user, and so may match nothing in this run.
    personal: bool,
    only_marks: bool,
}

impl Entry {
    fn refuse(&self, error: Error) -> Error {
        self.source.locate(error, self.span.clone())
    }
}

pub(super) struct RuleSet<'a> {
    /// None when the literals are absolute already.
    host: Option<&'a Host>,
    agent: &'a str,
    user: &'a str,
    dropped: &'a [String],
    entries: Vec<Entry>,
    /// Every id met, dropped or not, and its source.
    ids: FxHashMap<String, Rc<Source>>,
    /// The number last given to an unnamed rule at each place.
    numbers: FxHashMap<String, usize>,
    tokens: usize,
    bytes: usize,
    steps: Cell<usize>,
}

impl<'a> RuleSet<'a> {
    pub(super) fn new(
        host: Option<&'a Host>,
        agent: &'a str,
        user: &'a str,
        dropped: &'a [String],
    ) -> Self {
        let (entries, ids, numbers, steps) = Default::default();
        Self { host, agent, user, dropped, entries, ids, numbers, tokens: 0, bytes: 0, steps }
    }

    pub(super) fn add(&mut self, source: Source) -> Result<(), Error> {
        if source.text.is_empty() {
            return Ok(());
        }
        let source = Rc::new(source);
        let (mut line, mut counted) = (1, 0);
        for mut parsed in parse(&source, &mut self.tokens)? {
            line += source.text[counted..parsed.span.start].matches('\n').count();
            counted = parsed.span.start;
            let mut annotation = String::new();
            if parsed.rule.id.is_empty() {
                parsed.rule.id = self.id_from_place(&source.name, line);
                annotation = format!("@id({})\n", write::string(&parsed.rule.id));
            }
            let keep = self.admit(&parsed.rule.id, &source);
            if keep.map_err(|error| source.locate(error, parsed.id_span.clone()))? {
                let mut entry = self.entry(parsed, &source)?;
                entry.rule.text.insert_str(0, &annotation);
                self.bytes += entry.rule.text.len();
                if self.bytes > limits::BOUND_BYTES {
                    return Err(entry.refuse(too_large_once_bound()));
                }
                self.entries.push(entry);
            }
        }
        Ok(())
    }

    /// `FILE:LINE`, and a number if that is taken.
    fn id_from_place(&mut self, path: &str, line: usize) -> String {
        let name = path.rsplit('/').next().unwrap_or(path).replace(char::is_control, "?");
        let mut place = format!("{name}:{line}");
        if place.starts_with(Rule::BUILTIN_PREFIX) {
            place.insert_str(0, "./");
        }
        let (mut id, number) = (place.clone(), self.numbers.entry(place.clone()).or_insert(1));
        while self.ids.contains_key(&id) {
            *number += 1;
            id = format!("{place}#{number}");
        }
        id
    }

    /// Notes a rule's id, and says whether the rule is wanted.
    fn admit(&mut self, id: &str, source: &Rc<Source>) -> Result<bool, Error> {
        if let Some(first) = self.ids.insert(id.into(), source.clone()) {
            if first.origin == Origin::Cerco && source.origin.is_handwritten() {
                return self.yield_id(id, &first).map(|()| true);
            }
            return Err(Error::new(format!("the id `{id}` is also used in {}", first.name))
                .hint("give each rule an id of its own"));
        }
        if self.ids.len() > limits::RULES {
            return Err(Error::new(format!("the policy has more than {} rules", limits::RULES))
                .hint("merge rules that differ in one literal, using a list"));
        }
        let dropped = self.dropped.iter().any(|it| it == id || listed(it).any(|it| it == id));
        if dropped
            && (id.starts_with(Rule::BUILTIN_PREFIX) || source.origin == Origin::Administrator)
        {
            return Err(Error::new(format!("rule `{id}` can't be dropped"))
                .hint("built-in rules and those in /etc/cerco/policies hold for every run"));
        }
        Ok(!dropped)
    }

    /// Gives a preset's rule another id, since a file has taken its own. Otherwise a preset that
    /// gained a rule could stop an existing file from loading.
    fn yield_id(&mut self, id: &str, preset: &Rc<Source>) -> Result<(), Error> {
        let Some(index) = self.entries.iter().position(|entry| entry.rule.id == id) else {
            return Ok(());
        };
        let renamed = format!("preset:{id}");
        let mut entry = self.entries.remove(index);
        if self.admit(&renamed, preset)? {
            let [old, new] = [id, &renamed].map(|id| format!("@id({})", write::string(id)));
            entry.rule =
                Rule { id: renamed, text: entry.rule.text.replacen(&old, &new, 1), ..entry.rule };
            self.entries.insert(index, entry);
        }
        Ok(())
    }

    fn entry(&self, parsed: Parsed, source: &Rc<Source>) -> Result<Entry, Error> {
        let bound = match self.host.filter(|_| source.origin != Origin::Bound) {
            Some(host) => bind(host, source, &parsed)?,
            None => Bound { text: source.text[parsed.span.clone()].into(), ..Bound::default() },
        };
        let subject = Subject {
            agent: self.agent,
            user: self.user,
            bindings: &bound.bindings,
            lint: source.origin.is_handwritten(),
            steps: &self.steps,
            most_steps: limits::steps_for(self.bytes + bound.text.len()),
            locate: &|error, span| source.locate(error, span),
        };
        let (formulas, personal) = lower(&parsed.actions, &parsed.condition, &subject)
            .map_err(|error| source.locate(error, parsed.span.clone()))?;
        let Parsed { rule, span, only_marks, .. } = parsed;
        let flags = match rule.effect {
            Effect::Permit => leaf::PERMIT,
            Effect::Forbid if rule.always_holds() => leaf::FORBID | leaf::BUILTIN,
            Effect::Forbid => leaf::FORBID,
        };
        let meaning = Meaning { formulas, flags, mark: rule.mark.clone() };
        let rule = Rule { text: bound.text, is_projects: source.folder.is_some(), ..rule };
        let source = source.clone();
        Ok(Entry { rule, meaning, source, span, grants: bound.grants, personal, only_marks })
    }

    /// `marks` are those whose bits are already fixed.
    pub(super) fn finish(
        mut self,
        marks: Vec<String>,
        files: Vec<PathBuf>,
        cache: Option<&TableCache>,
    ) -> Result<Loaded, Error> {
        let is_unknown = |id: &&str| !self.ids.contains_key(*id) && !CONDITIONAL_RULES.contains(id);
        let lists = self.dropped.iter().map(String::as_str).filter(is_unknown);
        if let Some(id) = lists.flat_map(listed).find(is_unknown) {
            let known: Vec<_> = self.ids.keys().map(String::as_str).collect();
            let error = Error::new(format!("there is no rule `{id}` to drop"));
            return Err(error.suggest(id, &known, "`cerco policy show` lists the rules"));
        }
        let marks = self.marks(marks)?;
        self.entries.iter().try_for_each(|entry| check_marks(entry, &marks))?;
        self.expand_markers(&marks)?;
        let meanings: Vec<_> = self.entries.iter().map(|entry| entry.meaning.clone()).collect();
        let compiled = match cache {
            Some(cache) => cache.compile(&meanings, &marks),
            None => compile(&meanings, &marks),
        };
        let compiled = compiled.map_err(|overflow| match self.entries.get(overflow.rule) {
            Some(entry) => entry.refuse(overflow.explain(&entry.rule.id)),
            None => overflow.explain(""),
        })?;
        self.check_use(&compiled)?;
        self.check_links(&compiled)?;
        let rules = self.entries.into_iter().map(|entry| entry.rule).collect();
        Ok(Loaded { rules, meanings, compiled, marks, files, repositories: None })
    }

    fn marks(&self, mut marks: Vec<String>) -> Result<Vec<String>, Error> {
        let too_many = || {
            Error::new(format!("a run can have at most {MAX_MARKS} marks"))
                .hint("share marks between rules")
        };
        if marks.len() > MAX_MARKS {
            return Err(too_many());
        }
        for entry in &self.entries {
            if let Some(mark) = entry.rule.mark.as_ref().filter(|mark| !marks.contains(mark)) {
                if marks.len() == MAX_MARKS {
                    return Err(entry.refuse(too_many()));
                }
                marks.push(mark.clone());
            }
        }
        Ok(marks)
    }

    fn expand_markers(&mut self, marks: &[String]) -> Result<(), Error> {
        let markers: Vec<_> = self.entries.extract_if(.., |entry| entry.only_marks).collect();
        let permits: Vec<_> =
            self.entries.iter().filter(|entry| entry.rule.effect == Effect::Permit).collect();
        let too_many = |what: String| {
            Error::new(format!("each `@onlyMarks` rule is tried against each permit, and {what}"))
                .hint("merge rules that differ in one literal, or put `@mark` on the permits")
        };
        if let Some(marker) = markers.get(limits::MARKER_PAIRS / permits.len().max(1)) {
            let what = format!("that makes more than {} pairs", limits::MARKER_PAIRS);
            return Err(marker.refuse(too_many(what)));
        }
        let (mut copies, mut steps_left) = (String::new(), 2 * limits::STEPS);
        for marker in &markers {
            for permit in &permits {
                if overlap(&marker.meaning, &permit.meaning, marks, &mut steps_left)
                    .ok_or_else(|| marker.refuse(too_many("they are too intricate".into())))?
                {
                    copies += &marking_copy(&marker.rule, &permit.rule);
                }
                if copies.len() > limits::BOUND_BYTES {
                    return Err(marker.refuse(too_large_once_bound()));
                }
            }
        }
        self.add(Source::new("@onlyMarks", &copies, Origin::Bound))
    }

    /// Refuses a handwritten rule that can have no effect.
    fn check_use(&self, compiled: &Compiled) -> Result<(), Error> {
        for (entry, satisfiable) in self.entries.iter().zip(&compiled.satisfiable) {
            if *satisfiable || entry.personal || !entry.source.origin.is_handwritten() {
                continue;
            }
            let is_about = |action| !entry.meaning.of(action).is(false);
            if !is_about(Action::Http) && !is_about(Action::Tool) {
                return Err(entry.refuse(
                    Error::new(format!("rule `{}` can never match", entry.rule.id)).hint(
                        "no request of these actions meets all its conditions; \
                         perhaps an `&&` should be `||`, or the action is the wrong one",
                    ),
                ));
            }
            if entry.rule.effect == Effect::Permit && entry.rule.mark.is_none() {
                let (action, hint) = match is_about(Action::Http) {
                    true => (
                        "http",
                        "permit `connect` to the host, and forbid the requests that you don't want",
                    ),
                    false => (
                        "tool",
                        "every tool is permitted; to allow only some, forbid `unless` it is one of them",
                    ),
                };
                let error = Error::new(format!("a permit for `{action}` alone has no effect"));
                return Err(entry.refuse(error.hint(hint)));
            }
        }
        Ok(())
    }

    fn check_links(&self, compiled: &Compiled) -> Result<(), Error> {
        let Some(host) = self.host else { return Ok(()) };
        let (entries, grants): (Vec<_>, Vec<_>) = (self.entries.iter())
            .filter(|entry| !entry.rule.id.starts_with(Rule::BUILTIN_PREFIX))
            .filter(|entry| !entry.meaning.formulas.iter().all(|formula| formula.is(false)))
            .flat_map(|entry| entry.grants.iter().map(move |grant| (entry, grant)))
            .unzip();
        let workspace = host.mounts.canonical(&host.workspace);
        first_escape(&grants, &compiled.table, &workspace).map_or(Ok(()), |index| {
            let (entry, grant) = (entries[index], grants[index]);
            Err(entry.source.locate(grant.refusal(&entry.rule.id), grant.span.clone()))
        })
    }
}

/// The ids in one `--drop-rule`.
fn listed(ids: &str) -> impl Iterator<Item = &str> {
    ids.split(',').map(str::trim)
}

/// Refuses a test of a mark that no rule sets.
fn check_marks(entry: &Entry, marks: &[String]) -> Result<(), Error> {
    let unset = entry.meaning.tested_marks().into_iter().find(|mark| !marks.contains(mark));
    let Some(mark) = unset.filter(|_| entry.source.origin.is_handwritten()) else { return Ok(()) };
    let quoted = write::string(mark);
    let found =
        entry.source.text[entry.span.clone()].rfind(&quoted).map(|at| entry.span.start + at);
    let known: Vec<_> = marks.iter().map(String::as_str).collect();
    let error = Error::new(format!("this can never match: no rule sets the mark `{mark}`"))
        .suggest(mark, &known, &format!("put `@mark({quoted})` on a permit"));
    Err(entry.source.locate(error, found.map_or(entry.span.clone(), |at| at..at + quoted.len())))
}
