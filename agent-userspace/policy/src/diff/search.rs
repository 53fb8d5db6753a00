//! Finds a real request in a region of classes, or shows that there is none.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use cerco_core::event::{FileContext, Resource};
use cerco_core::{Action, Protocol};
use rustc_hash::FxHashSet;

use super::examples::{Examples, examples};
use crate::compile::Space;
use crate::compile::diagram::{Id, NO, Node, Variable, child};
use crate::meaning::Field;

/// A request on which two policies disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    pub action: Action,
    pub resource: Resource,
    /// None when any will do.
    pub program: Option<Vec<u8>>,
    /// The marks that the run holds.
    pub marks: Vec<String>,
}

/// How many routes are put to Cedar before giving up.
const MOST_ATTEMPTS: usize = 500;
const MOST_STEPS: usize = 5_000_000;

pub(super) enum Found {
    Nothing,
    Witness(Witness),
    Unsure,
}

/// What the searches in one space have in common, so that many cost no more than one may.
#[derive(Default)]
pub(super) struct Shared {
    examples: BTreeMap<Field, Rc<Examples>>,
    steps: usize,
}

pub(super) struct Search<'a> {
    space: &'a Space<'a>,
    action: Action,
    confirm: &'a dyn Fn(&Witness) -> bool,
    shared: &'a mut Shared,
    /// The strings and the classes of the route so far.
    texts: BTreeMap<Field, Vec<u8>>,
    values: BTreeMap<Variable, u32>,
    /// Nodes under which nothing was found, with the command line if it was chosen before them.
    barren: FxHashSet<(Id, Option<Vec<u8>>)>,
    attempts: usize,
    /// Whether finding nothing proves nothing.
    unsure: bool,
}

/// The string whose examples settle `variable`.
fn leading_field(variable: Variable) -> Option<Field> {
    match variable {
        Variable::Place(..) => Some(Field::Path),
        Variable::Text(Field::ProgramName, _) => Some(Field::ProgramPath),
        Variable::Text(Field::Command, _) | Variable::CommandLine(_) => Some(Field::CommandLine),
        Variable::Text(field, _) => Some(field),
        _ => None,
    }
}

/// The values that a request can have, and the one that reads best in an example.
fn domain(variable: Variable) -> (u32, u32) {
    match variable {
        Variable::Address(0) => (u32::MAX, Ipv4Addr::new(203, 0, 113, 1).to_bits()),
        Variable::Address(_) => (u32::MAX, 0),
        Variable::Port => (u16::MAX.into(), 443),
        Variable::Protocol => (Protocol::Icmp as u32, Protocol::Tcp as u32),
        _ => (1, 0),
    }
}

impl<'a> Search<'a> {
    pub(super) fn run(
        space: &'a Space<'a>,
        action: Action,
        region: Id,
        shared: &'a mut Shared,
        confirm: &'a dyn Fn(&Witness) -> bool,
    ) -> Found {
        let (texts, values, barren, attempts, unsure) = Default::default();
        let mut search =
            Self { space, action, confirm, shared, texts, values, barren, attempts, unsure };
        match search.descend(region) {
            Some(witness) => Found::Witness(witness),
            None if search.unsure => Found::Unsure,
            None => Found::Nothing,
        }
    }

    fn is_spent(&mut self) -> bool {
        let spent = self.attempts > MOST_ATTEMPTS || self.shared.steps > MOST_STEPS;
        self.unsure |= spent;
        spent
    }

    fn descend(&mut self, id: Id) -> Option<Witness> {
        self.shared.steps += 1;
        if id == NO || self.is_spent() {
            return None;
        }
        let Node::Branch(variable, edges) = self.space.diagrams.node(id) else {
            self.attempts += 1;
            self.unsure = true;
            return self.candidates().into_iter().find(|witness| (self.confirm)(witness));
        };
        if let Some(value) = self.values.get(variable) {
            return self.descend(child(edges, *value));
        }
        if !self.barren.insert((id, self.texts.get(&Field::CommandLine).cloned())) {
            return None;
        }
        if let Some(field) = leading_field(*variable) {
            return self.try_examples(id, field);
        }
        let (most, usual) = domain(*variable);
        let starts = edges.iter().map(|edge| edge.0).filter(|from| *from <= most);
        let others = starts.filter(|from| child(edges, *from) != child(edges, usual));
        let found = [usual].into_iter().chain(others).find_map(|value| {
            self.values.insert(*variable, value);
            self.descend(child(edges, value))
        });
        self.values.remove(variable);
        found
    }

    fn try_examples(&mut self, id: Id, field: Field) -> Option<Witness> {
        let make = || Rc::new(examples(self.space, field, self.action == Action::ConnectUnix));
        let examples = self.shared.examples.entry(field).or_insert_with(make).clone();
        self.unsure |= !examples.complete;
        let found = examples.found.iter().find_map(|example| {
            if self.is_spent() {
                return None;
            }
            self.texts.insert(field, example.text.clone());
            self.values.extend(example.classes.iter().copied());
            self.descend(id)
        });
        self.texts.remove(&field);
        self.values.retain(|variable, _| leading_field(*variable) != Some(field));
        found
    }

    fn value(&self, variable: Variable) -> u32 {
        self.values.get(&variable).copied().unwrap_or(domain(variable).1)
    }

    fn text(&self, field: Field, otherwise: &str) -> Vec<u8> {
        self.texts.get(&field).cloned().unwrap_or_else(|| otherwise.into())
    }

    fn context(&self) -> FileContext {
        FileContext {
            same_run: self.value(Variable::SameRun) == 1,
            harmless_config: self.value(Variable::HarmlessConfig) == 1,
            hard_linked: self.value(Variable::HardLinked) == 1,
            empty: self.value(Variable::Empty) == 1,
            ignores_case: false,
        }
    }

    /// The requests that might take the current route.
    fn candidates(&self) -> Vec<Witness> {
        let string =
            |field, otherwise| String::from_utf8_lossy(&self.text(field, otherwise)).into();
        let (path, host) = (
            self.text(Field::Path, "/any/file"),
            string(Field::Host, if self.action == Action::Listen { "" } else { "example.com" }),
        );
        let (port, same_run) =
            (self.value(Variable::Port) as u16, self.value(Variable::SameRun) == 1);
        let resources = match self.action {
            Action::Exec => self.programs(&path),
            Action::ConnectUnix => vec![Resource::Socket { path, same_run }],
            Action::Connect | Action::Listen => {
                let words = [0, 1, 2, 3].map(|word| self.value(Variable::Address(word)));
                let bits = words.into_iter().fold(0, |bits, word| bits << 32 | u128::from(word));
                let ip = match self.value(Variable::Family) {
                    0 => IpAddr::V4(words[0].into()),
                    _ => IpAddr::V6(Ipv6Addr::from_bits(bits)),
                };
                let protocol = Protocol::ALL[self.value(Variable::Protocol) as usize];
                vec![Resource::Endpoint { host, ip, port, protocol, same_run }]
            }
            Action::Http => vec![Resource::Http {
                scheme: string(Field::Scheme, "https"),
                host,
                port,
                method: string(Field::Method, "GET"),
                path: string(Field::UrlPath, "/"),
                query: string(Field::Query, ""),
            }],
            Action::Tool => {
                let (server, name) = (string(Field::Server, ""), string(Field::Tool, "any"));
                vec![Resource::Tool { server, name }]
            }
            _ => vec![Resource::File { path, context: self.context() }],
        };
        let marks = self.space.marks.iter().enumerate();
        let marks = marks.filter(|(bit, _)| self.value(Variable::Mark(*bit)) == 1);
        let marks: Vec<_> = marks.map(|(_, mark)| mark.clone()).collect();
        let (action, program) = (self.action, self.texts.get(&Field::ProgramPath).cloned());
        let witness =
            |resource| Witness { action, resource, program: program.clone(), marks: marks.clone() };
        resources.into_iter().map(witness).collect()
    }

    /// Ways to fit the route's arguments around its command line.
    fn programs(&self, path: &[u8]) -> Vec<Resource> {
        let line = self.text(Field::CommandLine, "command");
        let mut parts = line.splitn(2, |byte| *byte == 0);
        let (command, rest) = (parts.next().unwrap_or_default(), parts.next());
        let named = ["unnamed-argument"].iter().chain(&self.space.arguments).enumerate();
        let required = named.filter(|(class, _)| self.value(Variable::Argument(*class)) == 1);
        let required: Vec<_> = required.map(|(_, text)| text.as_bytes()).collect();
        let words = rest.into_iter().flat_map(|rest| rest.split(|byte| *byte == b' '));
        let mut lists: Vec<Vec<&[u8]>> = Vec::new();
        for given in [words.collect(), Vec::from_iter(rest)] {
            let missing = Vec::from_iter(required.iter().copied().filter(|it| !given.contains(it)));
            let (before, after) = given.split_at(given.len().saturating_sub(1));
            lists.push([&given[..], &missing].concat());
            lists.push([&missing[..], &given].concat());
            lists.push([before, &missing, after].concat());
            lists.push([&given[..], &missing, after].concat());
        }
        lists.push(required);
        lists.dedup();
        let program = |list: Vec<&[u8]>| Resource::Program {
            path: path.into(),
            command: command.into(),
            arguments: list.into_iter().map(Vec::from).collect(),
            context: self.context(),
        };
        lists.into_iter().map(program).collect()
    }
}
