//! Cedar's operators on values that may be unknown.

use cedar_policy_core::ast::BinaryOp;
use cerco_core::Protocol;

use super::formula::{Formula, Test};
use super::lint;
use super::lowering::{Lowering, inexact, not_in_request};
use super::pattern::Pattern;
use super::value::{Linear, Value};
use crate::Error;

/// The members of `Action::"modify"`.
const MODIFY: [&str; 4] = ["write", "create", "delete", "setAttributes"];

type Condition = Result<Formula, Error>;

fn any(parts: impl Iterator<Item = Condition>) -> Condition {
    parts.collect::<Result<Vec<_>, _>>().map(Formula::any)
}

fn all(parts: impl Iterator<Item = Condition>) -> Condition {
    parts.collect::<Result<Vec<_>, _>>().map(Formula::all)
}

impl Lowering<'_> {
    pub(super) fn binary(&self, op: BinaryOp, left: &Value, right: &Value) -> Result<Value, Error> {
        self.each(left, &|left| self.each(right, &|right| self.settled_binary(op, left, right)))
    }

    fn holds(&self, op: BinaryOp, left: &Value, right: &Value) -> Condition {
        self.binary(op, left, right)?.truth()
    }

    fn settled_binary(&self, op: BinaryOp, left: &Value, right: &Value) -> Result<Value, Error> {
        use {BinaryOp as Op, Value::*};
        self.step(8)?;
        let formula = match (op, left, right) {
            (Op::Add, Number(a), Number(b)) => return a.plus(*b).checked(),
            (Op::Sub, Number(a), Number(b)) => return a.plus(b.times(-1)).checked(),
            (Op::Mul, Number(a), Number(b)) if b.scale == 0 => return a.times(b.offset).checked(),
            (Op::Mul, Number(a), Number(b)) if a.scale == 0 => return b.times(a.offset).checked(),
            (Op::Less, Number(a), Number(b)) => less(*a, *b),
            (Op::LessEq, Number(a), Number(b)) => less(*b, *a).not(),
            (Op::Eq, ..) => self.equal(left, right)?,
            (Op::In, _, Set(outer)) => any(outer.iter().map(|each| self.holds(op, left, each)))?,
            (Op::In, ..) => self.is_in(left, right)?,
            (Op::Contains, Set(set), _) => {
                any(set.iter().map(|each| self.holds(Op::Eq, each, right)))?
            }
            (Op::Contains, Members(set), String(text)) => Test::Has(*set, text.clone()).into(),
            (Op::ContainsAll, _, Set(inner)) => {
                all(inner.iter().map(|each| self.holds(Op::Contains, left, each)))?
            }
            (Op::ContainsAll, Set(outer), Members(set)) => {
                let texts = outer.iter().map(|each| match each {
                    String(text) => Ok(text.clone()),
                    _ => Err(inexact()),
                });
                Test::Within(*set, texts.collect::<Result<_, _>>()?).into()
            }
            (Op::ContainsAny, other, Set(set)) | (Op::ContainsAny, Set(set), other) => {
                any(set.iter().map(|each| self.holds(Op::Contains, other, each)))?
            }
            // The schema gives no entity any tags.
            (Op::HasTag, ..) => false.into(),
            _ => return Err(inexact()),
        };
        self.paid(Bool(formula))
    }

    fn linted(&self, check: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        if self.subject.lint { check() } else { Ok(()) }
    }

    fn equal(&self, left: &Value, right: &Value) -> Condition {
        use Value::*;
        Ok(match (left, right) {
            (Bool(a), Bool(b)) => a.choose(b.clone(), b.not()),
            (Number(a), Number(b)) => {
                self.linted(|| lint::port(*a, *b).and(lint::port(*b, *a)))?;
                Formula::any([less(*a, *b), less(*b, *a)]).not()
            }
            (String(text), other) | (other, String(text)) => {
                if let Text(field) = other {
                    self.linted(|| lint::literal(*field, text))?;
                }
                self.like(other, &[Pattern::exact(text)])?
            }
            (Network(a), Network(b)) => (a == b).into(),
            (Address, Network(network)) | (Network(network), Address) => {
                self.linted(|| lint::address(*network))?;
                let inside = self.in_range(&Address, &Network(*network))?;
                Formula::all([inside, network.is_single().into()])
            }
            (Set(_) | Members(_), Set(_) | Members(_)) => Formula::all([
                self.holds(BinaryOp::ContainsAll, left, right)?,
                self.holds(BinaryOp::ContainsAll, right, left)?,
            ]),
            (Record(a), Record(b)) if a.keys().eq(b.keys()) => {
                all(a.values().zip(b.values()).map(|(a, b)| self.holds(BinaryOp::Eq, a, b)))?
            }
            _ if left.entity_type().zip(right.entity_type()).is_some_and(|(a, b)| a != b) => {
                false.into()
            }
            (Entity(_, a), Entity(_, b)) => (a == b).into(),
            (Principal, Entity(_, id)) | (Entity(_, id), Principal) => {
                Test::Principal(id == self.subject.agent).into()
            }
            (Path(field, _), Entity(_, id)) | (Entity(_, id), Path(field, _)) => {
                Test::Text(*field, vec![Pattern::exact(id)]).into()
            }
            _ => return Err(inexact()),
        })
    }

    fn is_in(&self, inner: &Value, outer: &Value) -> Condition {
        match (inner, outer) {
            _ if inner.entity_type() != outer.entity_type() => Ok(false.into()),
            (Value::Path(field, _), Value::Entity(_, folder)) => {
                Ok(Test::Text(*field, Pattern::beneath(folder)).into())
            }
            (Value::Entity(kind, action), Value::Entity(_, group)) if kind == "Action" => {
                Ok((action == group || (group == "modify" && MODIFY.contains(&&**action))).into())
            }
            (Value::Entity(kind, _), _) if kind == "Path" => Err(not_in_request()),
            (Value::Path(..), _) => Err(inexact()),
            // Nothing else has parents.
            _ => self.equal(inner, outer),
        }
    }

    pub(super) fn like(&self, value: &Value, patterns: &[Pattern]) -> Condition {
        let matches = |text: &str| patterns.iter().any(|pattern| pattern.matches(text));
        self.step(patterns.iter().map(|pattern| pattern.len() / 16).sum())?;
        Ok(match value {
            Value::String(text) => matches(text).into(),
            Value::User => Test::Principal(matches(self.subject.user)).into(),
            Value::Protocol => {
                self.linted(|| patterns.iter().try_for_each(lint::protocol))?;
                let matching = Protocol::ALL.into_iter().filter(|each| matches(each.name()));
                Formula::any(matching.map(|protocol| Test::Protocol(protocol).into()))
            }
            Value::Text(field) => {
                let check = |pattern| lint::pattern(self.action, *field, pattern);
                self.linted(|| patterns.iter().try_for_each(check))?;
                Test::Text(*field, patterns.to_vec()).into()
            }
            _ => return Err(inexact()),
        })
    }

    pub(super) fn in_range(&self, address: &Value, range: &Value) -> Condition {
        match (address, range) {
            (Value::Network(inner), Value::Network(outer)) => Ok(inner.is_within(*outer).into()),
            (Value::Address, Value::Network(network)) => {
                self.linted(|| lint::network(*network))?;
                Ok(Test::AddressIn(*network).into())
            }
            _ => Err(inexact()),
        }
    }
}

/// Both sides are linear in the port, so the answer changes at one port at most.
fn less(left: Linear, right: Linear) -> Formula {
    let holds = |port| left.at(port) < right.at(port);
    let (mut low, mut high) = (0, u16::MAX);
    if holds(low) == holds(high) {
        return holds(low).into();
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if holds(middle) == holds(low) { &mut low } else { &mut high }) = middle;
    }
    let at_least = Formula::from(Test::PortAtLeast(high));
    if holds(high) { at_least } else { at_least.not() }
}
