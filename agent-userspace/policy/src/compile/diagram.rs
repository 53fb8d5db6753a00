//! Ordered, reduced decision diagrams whose branches are ranges of a variable.

use std::rc::Rc;

use cerco_core::table::leaf;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::limits;
use crate::meaning::Field;

/// A value of the request, in the order that diagrams test them. The kernel needs path and name
/// first and then the file's context, and learns from the late place of port and arguments whether
/// they made a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Variable {
    IgnoresCase,
    /// The class that a lane gives to the resource's path or name.
    Place(Field, usize),
    SameRun,
    HarmlessConfig,
    HardLinked,
    Empty,
    /// The class that a lane gives to another string.
    Text(Field, usize),
    Family,
    Address(usize),
    Protocol,
    Mark(usize),
    Port,
    CommandLine(usize),
    /// Whether any argument has this class.
    Argument(usize),
}

impl Variable {
    pub(crate) fn lane(field: Field, lane: usize) -> Self {
        match field {
            Field::Path | Field::Name => Self::Place(field, lane),
            Field::CommandLine => Self::CommandLine(lane),
            _ => Self::Text(field, lane),
        }
    }
}

/// A node of a [`Diagrams`]. Equal functions have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(u32);

/// The leaf where no rule is satisfied, which is also "false".
pub(crate) const NO: Id = Id(0);
/// The leaf of a nameless permit, which is also "true".
pub(crate) const YES: Id = Id(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Leaf {
    pub(crate) flags: u32,
    pub(crate) marks: u32,
    pub(crate) rules: Rc<[u32]>,
}

/// The first value of each range, from 0 up, and where it leads.
pub(crate) type Edges = Rc<[(u32, Id)]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Leaf(Leaf),
    Branch(Variable, Edges),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    /// The second where the first is [`YES`].
    And,
    /// The first, or where that is [`NO`], the second.
    Or,
    /// The first where the second is [`NO`].
    Without,
    /// The rules of both, by Cedar's logic: forbids hide permits.
    Together,
}

pub(crate) struct Diagrams {
    nodes: Vec<Node>,
    ids: FxHashMap<Node, Id>,
    steps_left: usize,
}

/// The work on one operation.
struct Application {
    operation: Operation,
    done: FxHashMap<(Id, Id), Id>,
    steps_left: usize,
}

impl Diagrams {
    pub(crate) fn new() -> Self {
        let mut diagrams =
            Self { nodes: Vec::new(), ids: FxHashMap::default(), steps_left: limits::STEPS };
        diagrams.leaf(Leaf::default());
        diagrams.leaf(Leaf { flags: leaf::PERMIT, ..Leaf::default() });
        diagrams
    }

    /// None when the work allowed for the whole policy runs out.
    pub(crate) fn spend(&mut self, steps: usize) -> Option<()> {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left = left.unwrap_or(0);
        left.map(drop)
    }

    pub(crate) fn steps_taken(&self) -> usize {
        limits::STEPS - self.steps_left
    }

    pub(crate) fn node(&self, id: Id) -> &Node {
        &self.nodes[id.0 as usize]
    }

    fn intern(&mut self, node: Node) -> Id {
        *self.ids.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Id(self.nodes.len() as u32 - 1)
        })
    }

    pub(crate) fn leaf(&mut self, leaf: Leaf) -> Id {
        self.intern(Node::Leaf(leaf))
    }

    /// The children must test only later variables.
    pub(crate) fn branch(&mut self, variable: Variable, mut edges: Vec<(u32, Id)>) -> Id {
        edges.dedup_by_key(|edge| edge.1);
        match edges[..] {
            [(_, only)] => only,
            _ => self.intern(Node::Branch(variable, edges.into())),
        }
    }

    /// `inside` where the variable is in one of the ascending, inclusive `ranges`; else [`NO`].
    pub(crate) fn within(
        &mut self,
        variable: Variable,
        ranges: impl IntoIterator<Item = (u32, u32)>,
        inside: Id,
    ) -> Id {
        let mut edges = vec![(0, NO)];
        for (first, last) in ranges {
            edges.pop_if(|edge| edge.0 == first);
            edges.push((first, inside));
            edges.extend(last.checked_add(1).map(|after| (after, NO)));
        }
        self.branch(variable, edges)
    }

    /// None when the work allowed for the whole policy runs out.
    pub(crate) fn apply(&mut self, operation: Operation, a: Id, b: Id) -> Option<Id> {
        self.apply_within(operation, a, b, limits::STEPS / 8)
    }

    pub(crate) fn apply_within(
        &mut self,
        operation: Operation,
        a: Id,
        b: Id,
        steps: usize,
    ) -> Option<Id> {
        let steps = steps.min(self.steps_left);
        let mut work = Application { operation, done: FxHashMap::default(), steps_left: steps };
        let result = self.combine(&mut work, a, b);
        self.steps_left -= steps - work.steps_left;
        result
    }

    /// Applies `operation` to all of `parts`, in a balanced tree.
    pub(crate) fn fold(&mut self, operation: Operation, parts: &[Id]) -> Option<Id> {
        match parts {
            [] => Some(NO),
            [only] => Some(*only),
            _ => {
                let (first, second) = parts.split_at(parts.len() / 2);
                let (first, second) = (self.fold(operation, first)?, self.fold(operation, second)?);
                self.apply(operation, first, second)
            }
        }
    }

    fn combine(&mut self, work: &mut Application, a: Id, b: Id) -> Option<Id> {
        use Operation::*;
        let is_leaf = |id| matches!(self.node(id), Node::Leaf(_));
        match (work.operation, a, b) {
            (And, NO, _) | (And, _, NO) | (Without, NO, _) => return Some(NO),
            (And, YES, _) | (Or | Together, NO, _) => return Some(b),
            (And, _, YES) | (Or | Together | Without, _, NO) => return Some(a),
            (Without, ..) if a == b || is_leaf(b) => return Some(NO),
            (Or, ..) if is_leaf(a) => return Some(a),
            _ if a == b => return Some(a),
            _ => {}
        }
        if let Some(done) = work.done.get(&(a, b)) {
            return Some(*done);
        }
        let variable = match (self.node(a), self.node(b)) {
            (Node::Branch(first, _), Node::Branch(second, _)) => *first.min(second),
            (Node::Branch(only, _), _) | (_, Node::Branch(only, _)) => *only,
            (Node::Leaf(first), Node::Leaf(second)) => {
                let both = first.together(second);
                work.steps_left = work.steps_left.checked_sub(1 + both.rules.len() / 8)?;
                let result = self.leaf(both);
                work.done.insert((a, b), result);
                return Some(result);
            }
        };
        let (first, second) = (self.edges_on(a, variable), self.edges_on(b, variable));
        let (whole_a, whole_b) = ([(0, a)], [(0, b)]);
        let mut first = first.as_deref().unwrap_or(&whole_a);
        let mut second = second.as_deref().unwrap_or(&whole_b);
        work.steps_left = work.steps_left.checked_sub(first.len() + second.len())?;
        let mut edges = Vec::with_capacity(first.len() + second.len());
        loop {
            let from = first[0].0.max(second[0].0);
            edges.push((from, self.combine(work, first[0].1, second[0].1)?));
            let ends = [first, second].map(|edges| edges.get(1).map(|edge| edge.0));
            let Some(end) = ends.into_iter().flatten().min() else { break };
            first = &first[usize::from(ends[0] == Some(end))..];
            second = &second[usize::from(ends[1] == Some(end))..];
        }
        let result = self.branch(variable, edges);
        work.done.insert((a, b), result);
        Some(result)
    }

    fn edges_on(&self, id: Id, variable: Variable) -> Option<Edges> {
        match self.node(id) {
            Node::Branch(tested, edges) if *tested == variable => Some(edges.clone()),
            _ => None,
        }
    }

    /// `root` with the variables that `known` gives fixed, and its leaves changed. None when the
    /// work allowed for the whole policy runs out.
    pub(crate) fn rewrite(
        &mut self,
        root: Id,
        known: &dyn Fn(Variable) -> Option<u32>,
        change: &dyn Fn(&Leaf) -> Leaf,
    ) -> Option<Id> {
        let mut done: FxHashMap<Id, Id> = FxHashMap::default();
        for id in self.reachable(&[root]) {
            self.spend(if let Node::Branch(_, edges) = self.node(id) { edges.len() } else { 1 })?;
            let result = match self.node(id) {
                Node::Leaf(leaf) => self.leaf(change(leaf)),
                Node::Branch(variable, edges) => match known(*variable) {
                    Some(value) => done[&child(edges, value)],
                    None => {
                        let edges = edges.iter().map(|(from, to)| (*from, done[to])).collect();
                        self.branch(*variable, edges)
                    }
                },
            };
            done.insert(id, result);
        }
        Some(done[&root])
    }

    /// The nodes under `roots`, children before their parents.
    pub(crate) fn reachable(&self, roots: &[Id]) -> Vec<Id> {
        let mut seen = FxHashSet::default();
        let mut found: Vec<Id> = roots.iter().copied().filter(|id| seen.insert(*id)).collect();
        let mut next = 0;
        while let Some(id) = found.get(next) {
            if let Node::Branch(_, edges) = self.node(*id) {
                found.extend(edges.iter().map(|edge| edge.1).filter(|id| seen.insert(*id)));
            }
            next += 1;
        }
        found.sort_unstable_by_key(|id| id.0);
        found
    }

    /// The branches under `roots`, children before their parents.
    pub(crate) fn branches(&self, roots: &[Id]) -> impl Iterator<Item = (Variable, &Edges)> {
        self.reachable(roots).into_iter().filter_map(|id| match self.node(id) {
            Node::Branch(variable, edges) => Some((*variable, edges)),
            Node::Leaf(_) => None,
        })
    }
}

/// Where `value` leads.
pub(crate) fn child(edges: &[(u32, Id)], value: u32) -> Id {
    edges[edges.partition_point(|edge| edge.0 <= value) - 1].1
}

impl Leaf {
    pub(crate) fn of(allowed: bool) -> Self {
        Self { flags: if allowed { leaf::PERMIT } else { 0 }, ..Self::default() }
    }

    fn together(&self, other: &Self) -> Self {
        match [self, other].map(|each| each.flags & leaf::FORBID != 0) {
            [true, false] => self.clone(),
            [false, true] => other.clone(),
            _ => {
                let mut rules = [&*self.rules, &*other.rules].concat();
                rules.sort_unstable();
                let (flags, marks) = (self.flags | other.flags, self.marks | other.marks);
                Self { flags, marks, rules: rules.into() }
            }
        }
    }
}
