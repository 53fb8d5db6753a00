//! A loaded policy, and what can be asked of it.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cerco_core::event::Resource;
use cerco_core::table::{DIAGRAMS, leaf};
use cerco_core::{Action, Builtin, Request};
use cerco_git::{Found, Leftovers, Survey};
use serde::{Deserialize, Serialize};

use crate::compile::Space;
use crate::compile::diagram::{NO, Operation};
use crate::limits::with_deep_stack;
use crate::meaning::{ACTIONS, Meaning};
use crate::parsed::ParsedRules;
use crate::{Effect, Error, Rule, Selection, Setting, load};

/// A set of rules, bound to one agent on one host, and compiled.
#[derive(Serialize, Deserialize)]
pub struct Policy {
    rules: Vec<Rule>,
    /// Of each rule.
    pub(crate) meanings: Vec<Meaning>,
    #[serde(with = "cerco_core::words")]
    table: Vec<u32>,
    rule_sets: Vec<Vec<String>>,
    marks: Vec<String>,
    text: String,
    #[serde(skip)]
    files: Vec<PathBuf>,
    #[serde(skip)]
    read: load::Files,
    #[serde(skip)]
    repositories: Option<(Vec<PathBuf>, Survey)>,
    agent: String,
    user: String,
    #[serde(skip)]
    pub(crate) parsed: ParsedRules,
}

/// What a policy says of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ruling {
    pub allowed: bool,
    /// Whether a built-in rule forbids it, which holds in audit mode too.
    pub builtin: bool,
    /// The ids of the deciding rules. A denial without any means that nothing permits it.
    pub rules: Vec<String>,
    /// The marks that it adds, a bit each.
    pub gained: u32,
}

impl Policy {
    /// Reads, binds and compiles the selected rules.
    pub fn load(selection: &Selection, setting: &Setting) -> Result<Self, Error> {
        Self::load_with(selection, setting, load::Files::of(selection, &setting.home)?)
    }

    /// [`Self::load`], with the policy files as this policy read them, whatever they hold now.
    pub fn load_again(&self, selection: &Selection, setting: &Setting) -> Result<Self, Error> {
        Self::load_with(selection, setting, self.read.clone())
    }

    fn load_with(
        selection: &Selection,
        setting: &Setting,
        read: load::Files,
    ) -> Result<Self, Error> {
        let loaded = with_deep_stack(|| load::load(selection, setting, read.clone()))?;
        let policy = Self { read, ..Self::new(loaded, &setting.agent, &setting.user) };
        let reads = selection.reads.iter().map(|path| (Action::Read, path));
        for (action, path) in reads.chain(selection.writes.iter().map(|it| (Action::Write, it))) {
            policy.check_handed_in(action, path)?;
        }
        Ok(policy)
    }

    /// A flag that a forbid would void is refused.
    fn check_handed_in(&self, action: Action, path: &Path) -> Result<(), Error> {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let ruling =
            self.decide(action, &Resource::file(real.into_os_string().into_vec()), b"/", 0);
        let Some(id) = ruling.rules.first().filter(|_| !ruling.allowed) else { return Ok(()) };
        let hint = match ruling.builtin {
            true => "that rule holds for every run".into(),
            false => format!("if you mean it, add --drop-rule {id}"),
        };
        let flag = action.name();
        Err(Error::new(format!("--{flag} {path:?} would have no effect: `{id}` forbids it"))
            .hint(hint))
    }

    /// Starts to watch the repositories that its rules guard, if they guard any.
    pub fn watch_repositories(&self) -> Option<Leftovers> {
        let (roots, survey) = self.repositories.clone()?;
        self.rule("no-planted-repository").map(|_| Leftovers::watch(roots, survey))
    }

    /// What its presets give the run for git's sake, if they have looked.
    pub fn git_found(&self) -> Option<&Found> {
        self.repositories.as_ref().map(|(_, survey)| &survey.found)
    }

    /// The rules in `text` and the built-in ones, with no preset.
    pub fn from_text(text: &str, setting: &Setting) -> Result<Self, Error> {
        let (presets, texts) = (vec!["none".into()], vec![("policy".into(), text.into())]);
        Self::load(&Selection { presets, texts, ..Selection::default() }, setting)
    }

    /// Compiles an earlier policy's [`text`](Self::text) again, without looking at any file.
    pub fn from_bound(text: &str, agent: &str, user: &str) -> Result<Self, Error> {
        with_deep_stack(|| Ok(Self::new(load::from_bound(text, agent, user)?, agent, user)))
    }

    fn new(loaded: load::Loaded, agent: &str, user: &str) -> Self {
        let load::Loaded { rules, meanings, compiled, marks, files, repositories } = loaded;
        let id = |rule: &u32| rules.get(*rule as usize).map_or(Builtin::Spelling.id(), |it| &it.id);
        let ids = |set: &Vec<u32>| set.iter().map(id).map(str::to_owned).collect();
        let mut text = format!("{}{}\n", load::MARKS_LINE, serde_json::json!(marks));
        text.extend(rules.iter().flat_map(|rule| ["\n", &rule.text, "\n"]));
        Self {
            rule_sets: compiled.rule_sets.iter().map(ids).collect(),
            table: compiled.table,
            agent: agent.into(),
            user: user.into(),
            parsed: ParsedRules::default(),
            rules,
            meanings,
            marks,
            text,
            files,
            read: load::Files::default(),
            repositories,
        }
    }

    /// The words that `cerco_core::decide` reads.
    pub fn table(&self) -> &[u32] {
        &self.table
    }

    /// The built-in ones too.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The one with this id.
    pub fn rule(&self, id: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.id == id)
    }

    /// The ids in each of the table's rule sets, by its number.
    pub fn rule_sets(&self) -> &[Vec<String>] {
        &self.rule_sets
    }

    /// The ids of the rules that an outcome names.
    pub fn rule_ids(&self, sets: &[u16; DIAGRAMS]) -> Vec<String> {
        let sets = sets.iter().filter_map(|set| self.rule_sets.get(usize::from(*set)));
        sets.flatten().cloned().collect()
    }

    /// The names of the marks, by bit.
    pub fn marks(&self) -> &[String] {
        &self.marks
    }

    /// The bits of those `names` that this policy knows.
    pub fn mark_bits(&self, names: impl IntoIterator<Item: AsRef<str>>) -> u32 {
        let bit = |name: &str| self.marks.iter().position(|mark| mark == name);
        names.into_iter().filter_map(|name| bit(name.as_ref())).fold(0, |bits, bit| bits | 1 << bit)
    }

    /// The names of the marks in `bits`.
    pub fn mark_names(&self, bits: u32) -> Vec<String> {
        let held = self.marks.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        held.map(|(_, name)| name.clone()).collect()
    }

    /// The whole set as Cedar text with absolute literals. This is what Cedar is asked.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The policy files and folders that were read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The principal that it is bound to.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The agents that rules single out. For them, the same text may decide otherwise.
    pub fn agents_named(&self) -> Vec<String> {
        load::agents_named(&self.text)
    }

    /// The name of the user that it is bound to.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The ids of the forbids that are proved to take away nothing that a permit gives.
    pub fn needless_forbids(&self) -> Vec<&str> {
        let needed = with_deep_stack(|| Ok(needed_forbids(&self.meanings, &self.marks)));
        let needed = needed.ok().flatten().unwrap_or_default();
        let rules = self.rules.iter().zip(needed);
        let needless = rules.filter(|(rule, needed)| rule.effect == Effect::Forbid && !needed);
        needless.map(|(rule, _)| rule.id.as_str()).collect()
    }

    /// Judges a request as a run would, by `program` while it holds `marks`. A resource that
    /// doesn't suit the action is denied.
    pub fn decide(
        &self,
        action: Action,
        resource: &Resource,
        program: &[u8],
        marks: u32,
    ) -> Ruling {
        let (table, mut request) = (self.table(), Request::default());
        if !suits(action, resource) || !request.set_resource(table, resource) {
            return self.ask_cedar(action, resource, program, marks);
        }
        request.set_program(table, program);
        cerco_core::decide(table, action, marks, &mut request);
        let outcome = request.outcome;
        Ruling {
            allowed: outcome.allowed(),
            builtin: outcome.builtin(),
            rules: self.rule_ids(&outcome.rule_sets),
            gained: outcome.gained,
        }
    }

    /// [`Self::decide`], with Cedar's own authorizer in place of the table.
    pub fn ask_cedar(
        &self,
        action: Action,
        resource: &Resource,
        program: &[u8],
        marks: u32,
    ) -> Ruling {
        match resource {
            _ if !suits(action, resource) => Ruling::default(),
            Resource::Name { host, .. } => self.may_resolve(host, marks),
            _ => self.authorize(action, resource, program, marks),
        }
    }
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Policy").field(&self.text).finish()
    }
}

impl Ruling {
    /// For a request that could not be judged.
    pub(crate) fn internal_error() -> Self {
        let rules = vec![Builtin::InternalError.id().into()];
        Self { builtin: true, rules, ..Self::default() }
    }
}

/// Per rule, whether it meets any permit. None if that is too intricate to tell.
fn needed_forbids(rules: &[Meaning], marks: &[String]) -> Option<Vec<bool>> {
    let (mut space, mut needed) =
        (Space::new(rules, ACTIONS, marks).ok()?, vec![false; rules.len()]);
    for &action in ACTIONS {
        let conditions = rules.iter().map(|rule| space.condition(rule, action));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        let permits = rules.iter().zip(&conditions).filter(|(rule, _)| rule.flags == leaf::PERMIT);
        let permits: Vec<_> = permits.map(|(_, condition)| *condition).collect();
        let permitted = space.diagrams.fold(Operation::Or, &permits)?;
        for (needed, condition) in needed.iter_mut().zip(conditions) {
            *needed |= space.diagrams.apply(Operation::And, condition, permitted)? != NO;
        }
    }
    Some(needed)
}

fn suits(action: Action, resource: &Resource) -> bool {
    use Action::*;
    match resource {
        Resource::File { .. } => matches!(action, Read | Write | Create | Delete | SetAttributes),
        Resource::Program { .. } => action == Exec,
        Resource::Socket { .. } => action == ConnectUnix,
        Resource::Endpoint { .. } => matches!(action, Connect | Listen),
        Resource::Http { .. } => action == Http,
        Resource::Name { .. } => action == Resolve,
        Resource::Tool { .. } => action == Tool,
        Resource::Other { .. } | Resource::Step(_) => false,
    }
}
