//! What a policy says of a host name, before there is a connection to judge.

use cerco_core::table::leaf;
use cerco_core::{Action, Protocol};
use rustc_hash::FxHashMap;

use crate::compile::Space;
use crate::compile::diagram::{Diagrams, Id, Leaf, NO, Node, Operation, Variable, YES};
use crate::meaning::{ACTIONS, Field, Formula, Meaning, Shape, Test};
use crate::{Policy, Ruling};

/// Host names, described generously.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hosts {
    Any,
    /// These `names`, and any name that ends in a dot and one of the `domains`.
    Only {
        names: Vec<String>,
        domains: Vec<String>,
    },
}

impl Policy {
    /// Whether a lookup of `host` may leave the machine: the policy allows some connection because
    /// of that name, or allows one to addresses at large.
    pub fn may_resolve(&self, host: &str, marks: u32) -> Ruling {
        let host = normal(host);
        let rules = |host| self.meanings.iter().map(move |rule| connections_to(rule, host));
        let (named, bare): (Vec<_>, Vec<_>) = (rules(&host).collect(), rules("").collect());
        let Some((allowed, deciding)) = judge_lookup(&named, &bare, self.marks(), marks) else {
            return Ruling::internal_error();
        };
        let rules = deciding.into_iter().map(|rule| self.rules()[rule].id.clone()).collect();
        Ruling { allowed, rules, ..Ruling::default() }
    }

    /// Whether an `http` rule could forbid or mark a request to `host`.
    pub fn inspects(&self, host: &str) -> bool {
        let host = normal(host);
        self.http_conditions().any(|formula| !formula.given(&|test| on_host(test, &host)).is(false))
    }

    /// At least the hosts that [`Self::inspects`] is true of.
    pub fn inspected_hosts(&self) -> Hosts {
        Hosts::union(self.http_conditions().map(|formula| Hosts::satisfying(formula, true)))
    }

    /// The hosts that rules permit connections to by name. Rules that don't need a name are left out.
    pub fn permitted_hosts(&self) -> Hosts {
        let permits = self.meanings.iter().filter(|rule| rule.flags == leaf::PERMIT);
        let hosts = permits.map(|rule| Hosts::satisfying(rule.of(Action::Connect), true));
        Hosts::union(hosts.filter(|hosts| *hosts != Hosts::Any))
    }

    fn http_conditions(&self) -> impl Iterator<Item = &Formula> {
        self.meanings.iter().filter(|rule| rule.restricts()).map(|rule| rule.of(Action::Http))
    }
}

fn normal(host: &str) -> String {
    host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()
}

fn on_host(test: &Test, host: &str) -> Option<bool> {
    let Test::Text(Field::Host, patterns) = test else { return None };
    Some(patterns.iter().any(|pattern| pattern.matches(host)))
}

/// What `rule` says of connections to `host` outside the run.
fn connections_to(rule: &Meaning, host: &str) -> Meaning {
    let known =
        |test: &Test| on_host(test, host).or(matches!(test, Test::SameRun).then_some(false));
    let formulas = vec![rule.of(Action::Connect).given(&known); ACTIONS.len()];
    Meaning { formulas, flags: rule.flags, mark: rule.mark.clone() }
}

/// The verdict and the deciding rules, given each rule with the name and with a bare address.
fn judge_lookup(
    named: &[Meaning],
    bare: &[Meaning],
    marks: &[String],
    held: u32,
) -> Option<(bool, Vec<usize>)> {
    use Operation::{And, Or, Without};
    let mut space = Space::new(named.iter().chain(bare), &[Action::Connect], marks).ok()?;
    let holding = |space: &mut Space, id, held: u32| {
        let bit = |variable| {
            if let Variable::Mark(bit) = variable { Some(held >> bit & 1) } else { None }
        };
        space.diagrams.rewrite(id, &bit, &Leaf::clone)
    };
    let mut allowed = |rules| {
        let rights = space.rights(rules, Action::Connect)?;
        let allowed = space.allowed(rights, 0)?;
        holding(&mut space, allowed, held)
    };
    let (allowed, allowed_anyway) = (allowed(named)?, allowed(bare)?);

    let live = |index: &usize| !named[*index].of(Action::Connect).is(false);
    let (permits, forbids): (Vec<_>, Vec<_>) =
        (0..named.len()).filter(live).partition(|index| named[*index].flags == leaf::PERMIT);
    let (mut wanted, mut granting, mut others, mut gained) = (NO, Vec::new(), Vec::new(), held);
    let mut by_name = space.diagrams.apply(Without, allowed, allowed_anyway)? != NO;
    for index in permits {
        let [with, without] = [named, bare].map(|rules| {
            let condition = space.condition(&rules[index], Action::Connect)?;
            holding(&mut space, condition, held)
        });
        let (with, without) = (with?, without?);
        let for_name = space.diagrams.apply(Without, with, without)?;
        if for_name == NO && !reaches_most_addresses(&mut space.diagrams, with)? {
            others.push(index);
            continue;
        }
        by_name |= space.diagrams.apply(And, for_name, allowed)? != NO;
        granting.extend((space.diagrams.apply(And, with, allowed)? != NO).then_some(index));
        wanted = space.diagrams.apply(Or, wanted, with)?;
        let bit = marks.iter().position(|mark| Some(mark) == named[index].mark.as_ref());
        gained |= bit.map_or(0, |bit| 1 << bit);
    }
    if by_name || reaches_most_addresses(&mut space.diagrams, allowed)? {
        return Some((true, if granting.is_empty() { others } else { granting }));
    }
    // Name the forbids that alone take away all that was permitted, or else those that take any.
    let (mut total, mut partial) = (Vec::new(), Vec::new());
    for index in forbids {
        let condition = space.condition(&named[index], Action::Connect)?;
        let [now, later] = [held, gained].map(|marks| holding(&mut space, condition, marks));
        let forbidden = space.diagrams.apply(Or, now?, later?)?;
        match space.diagrams.apply(Without, wanted, forbidden)? {
            _ if forbidden == YES => total.push(index),
            left if left == wanted => {}
            NO => total.push(index),
            _ => partial.push(index),
        }
    }
    Some((false, if total.is_empty() { partial } else { total }))
}

/// Whether `allowed` holds, on some port, for more than half the addresses of a family. That is
/// "every address" with room for exceptions, such as the private ranges.
fn reaches_most_addresses(diagrams: &mut Diagrams, allowed: Id) -> Option<bool> {
    // No single port does better than the best port for each address.
    if address_share(diagrams, allowed) <= 0.5 {
        return Some(false);
    }
    let mut ports = vec![0];
    for (_, edges) in diagrams.branches(&[allowed]).filter(|branch| branch.0 == Variable::Port) {
        ports.extend(edges.iter().map(|edge| edge.0));
    }
    ports.sort_unstable();
    ports.dedup();
    let choices = ports.into_iter().flat_map(|port| Protocol::ALL.map(|each| (port, each)));
    for (port, protocol) in choices {
        let known = |variable| match variable {
            Variable::Port => Some(port),
            Variable::Protocol => Some(protocol as u32),
            _ => None,
        };
        let root = diagrams.rewrite(allowed, &known, &Leaf::clone)?;
        if address_share(diagrams, root) > 0.5 {
            return Some(true);
        }
    }
    Some(false)
}

/// The share of addresses that lead to [`YES`], for the best choice of everything else.
fn address_share(diagrams: &Diagrams, root: Id) -> f64 {
    const VALUES: f64 = (1_u64 << 32) as f64;
    let mut shares: FxHashMap<Id, f64> = FxHashMap::default();
    for id in diagrams.reachable(&[root]) {
        let share = match diagrams.node(id) {
            Node::Leaf(_) => f64::from(id == YES),
            Node::Branch(Variable::Address(_), edges) => {
                let ends = edges.iter().skip(1).map(|edge| f64::from(edge.0)).chain([VALUES]);
                let part = |(&(from, to), end)| (end - f64::from(from)) / VALUES * shares[&to];
                edges.iter().zip(ends).map(part).sum()
            }
            Node::Branch(_, edges) => edges.iter().map(|edge| shares[&edge.1]).fold(0.0, f64::max),
        };
        shares.insert(id, share);
    }
    shares[&root]
}

impl Hosts {
    fn union(parts: impl Iterator<Item = Self>) -> Self {
        let (mut all_names, mut all_domains) = (Vec::new(), Vec::new());
        for part in parts {
            let Self::Only { names, domains } = part else { return Self::Any };
            all_names.extend(names);
            all_domains.extend(domains);
        }
        for list in [&mut all_names, &mut all_domains] {
            list.sort();
            list.dedup();
        }
        Self::Only { names: all_names, domains: all_domains }
    }

    /// The hosts for which `formula` can have this `value`.
    fn satisfying(formula: &Formula, value: bool) -> Self {
        let each = |part| Self::satisfying(part, value);
        match formula.shape() {
            Shape::Constant(constant) if *constant != value => Self::union([].into_iter()),
            Shape::Not(inner) => Self::satisfying(inner, !value),
            Shape::Any(parts) if value => Self::union(parts.iter().map(each)),
            // All must be false, so any one of them bounds the hosts.
            Shape::Any(parts) => {
                parts.iter().map(each).find(|it| *it != Self::Any).unwrap_or(Self::Any)
            }
            Shape::Test(Test::Text(Field::Host, patterns)) if value => {
                Self::union(patterns.iter().map(|pattern| match pattern.tail().split_once('.') {
                    _ if pattern.is_exact() => {
                        Self::Only { names: vec![pattern.head().into()], domains: Vec::new() }
                    }
                    Some((_, domain)) => {
                        Self::Only { names: Vec::new(), domains: vec![domain.into()] }
                    }
                    None => Self::Any,
                }))
            }
            _ => Self::Any,
        }
    }
}
