//! The values of Cedar expressions while the request is still unknown.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::formula::weight_of;
use super::{Field, Formula, Members};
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

/// A Cedar `ip` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) v6: bool,
    /// An IPv4 address fills the top 32 bits.
    bits: u128,
    prefix: u32,
}

impl Network {
    pub(super) const V4: Self = Self { v6: false, bits: 0, prefix: 0 };
    pub(super) const V6: Self = Self { v6: true, bits: 0, prefix: 0 };
    const MAPPED: Self = Self { v6: true, bits: 0xffff << 32, prefix: 96 };
    pub(super) const LOOPBACK: [Self; 2] =
        [Self { v6: false, bits: 127 << 120, prefix: 8 }, Self { v6: true, bits: 1, prefix: 128 }];
    pub(super) const MULTICAST: [Self; 2] = [
        Self { v6: false, bits: 224 << 120, prefix: 4 },
        Self { v6: true, bits: 255 << 120, prefix: 8 },
    ];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let (v6, bits, width) = match address.parse().ok()? {
            IpAddr::V4(address) => (false, u128::from(address.to_bits()) << 96, 32),
            IpAddr::V6(address) => (true, address.to_bits(), 128),
        };
        let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        (prefix <= width).then_some(Self { v6, bits, prefix })
    }

    pub(crate) fn is_mapped(self) -> bool {
        self.is_within(Self::MAPPED)
    }

    pub(super) fn is_single(self) -> bool {
        self.prefix == if self.v6 { 128 } else { 32 }
    }

    /// Its first and last addresses, with IPv4 padded by zeros and by ones.
    pub(crate) fn bounds(self) -> (u128, u128) {
        let free = u128::MAX.checked_shr(self.prefix).unwrap_or(0);
        (self.bits & !free, self.bits | free)
    }

    pub(super) fn is_within(self, outer: Self) -> bool {
        let (inner_bounds, outer_bounds) = (self.bounds(), outer.bounds());
        self.v6 == outer.v6 && outer_bounds.0 <= inner_bounds.0 && inner_bounds.1 <= outer_bounds.1
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.v6 {
            true => write!(out, "{}/{}", Ipv6Addr::from_bits(self.bits), self.prefix),
            false => {
                write!(out, "{}/{}", Ipv4Addr::from_bits((self.bits >> 96) as u32), self.prefix)
            }
        }
    }
}
