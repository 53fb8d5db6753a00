//! The values of Cedar expressions while the request is still unknown.

use std::collections::BTreeMap;

use super::formula::{Field, Formula, Members, weight_of};
use super::network::Network;
use crate::Error;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Bool(Formula),
    Number(Linear),
    String(String),
    /// An entity's type and id.
    Entity(String, String),
    Network(Network),
    Set(Vec<Value>),
    Record(BTreeMap<String, Value>),
    /// An `if` whose condition depends on the request.
    Choice(Formula, Box<Value>, Box<Value>),
    /// A literal that means several places.
    Places(Vec<Value>),

    Principal,
    User,
    Context,
    /// A `Path` in the request, by the fields of its path and name.
    Path(Field, Field),
    /// The resource, when its type is the one given: `Endpoint` or `Request`.
    Remote(&'static str),
    Text(Field),
    Protocol,
    Address,
    Members(Members),
}

impl Value {
    pub(super) fn known(value: bool) -> Self {
        Self::Bool(value.into())
    }

    pub(super) fn truth(self) -> Result<Formula, Error> {
        match self {
            Self::Bool(formula) => Ok(formula),
            _ => Err(Error::new("this is not a condition")),
        }
    }

    pub(super) fn choice(condition: Formula, then: Self, otherwise: Self) -> Self {
        match (then, otherwise) {
            (Self::Bool(then), Self::Bool(otherwise)) => {
                Self::Bool(condition.choose(then, otherwise))
            }
            (then, otherwise) => Self::Choice(condition, then.into(), otherwise.into()),
        }
    }

    /// What it costs to copy, or to build a larger value from, in steps.
    pub(super) fn weight(&self) -> usize {
        1 + match self {
            Self::Bool(formula) => formula.weight(),
            Self::String(text) | Self::Entity(_, text) => weight_of(text.len()),
            Self::Set(values) | Self::Places(values) => values.iter().map(Self::weight).sum(),
            Self::Record(fields) => fields.values().map(Self::weight).sum(),
            Self::Choice(test, then, otherwise) => {
                test.weight() + then.weight() + otherwise.weight()
            }
            _ => 0,
        }
    }

    pub(super) fn entity_type(&self) -> Option<&str> {
        match self {
            Self::Entity(kind, _) => Some(kind),
            Self::Principal => Some("Agent"),
            Self::Path(..) => Some("Path"),
            Self::Remote(kind) => Some(kind),
            _ => None,
        }
    }
}

/// `scale * port + offset`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Linear {
    pub(super) scale: i128,
    pub(super) offset: i128,
}

impl Linear {
    pub(super) const PORT: Self = Self { scale: 1, offset: 0 };

    pub(super) fn constant(number: i64) -> Self {
        Self { scale: 0, offset: number.into() }
    }

    pub(super) fn at(self, port: u16) -> i128 {
        self.scale * i128::from(port) + self.offset
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { scale: self.scale + other.scale, offset: self.offset + other.offset }
    }

    pub(super) fn times(self, factor: i128) -> Self {
        Self { scale: self.scale * factor, offset: self.offset * factor }
    }

    /// Cedar skips a rule whose arithmetic overflows, and a skipped forbid would allow.
    pub(super) fn checked(self) -> Result<Value, Error> {
        if [0, u16::MAX].into_iter().all(|port| i64::try_from(self.at(port)).is_ok()) {
            return Ok(Value::Number(self));
        }
        Err(Error::new("this arithmetic can overflow, and Cedar would then skip the rule")
            .hint("compare `resource.port` with a plain number"))
    }
}
