//! The state of evaluating one rule, and the budget that bounds it.

use std::cell::Cell;
use std::ops::Range;

use cedar_policy_core::ast::Expr;
use cerco_core::Action;
use rustc_hash::FxHashMap;

use super::formula::Formula;
use super::pattern::Pattern;
use super::value::Value;
use crate::Error;

/// What binding made of each path literal and `like`, by the address of its expression.
pub(crate) type Bindings = FxHashMap<*const Expr, Vec<Pattern>>;

/// What is known of a rule before any request.
pub(crate) struct Subject<'a> {
    pub(crate) agent: &'a str,
    pub(crate) user: &'a str,
    pub(crate) bindings: &'a Bindings,
    /// Whether to refuse tests that can never match.
    pub(crate) lint: bool,
    /// The steps taken for the whole set.
    pub(crate) steps: &'a Cell<usize>,
    pub(crate) most_steps: usize,
    /// Gives an error its place in the source.
    pub(crate) locate: &'a dyn Fn(Error, Range<usize>) -> Error,
}

pub(super) struct Lowering<'a> {
    pub(super) subject: &'a Subject<'a>,
    pub(super) action: Action,
}

pub(super) fn inexact() -> Error {
    Error::new("this can't be compiled exactly")
        .hint("compare one attribute of the request with literals, not with another attribute")
}

pub(super) fn not_in_request() -> Error {
    Error::new("Cedar knows nothing of an entity that is not part of the request")
        .hint("test `resource`, `context.program` or `principal`, as in `resource in Path::\"…\"`")
}

pub(super) fn too_intricate() -> Error {
    Error::new("this condition is too intricate").hint("split it into simpler rules")
}

impl Lowering<'_> {
    pub(super) fn step(&self, steps: usize) -> Result<(), Error> {
        self.subject.steps.update(|taken| taken.saturating_add(steps));
        if self.subject.steps.get() > self.subject.most_steps {
            Err(too_intricate())
        } else {
            Ok(())
        }
    }

    /// Pays for `value`. Every result passes through here, so none can double unnoticed.
    pub(super) fn paid(&self, value: Value) -> Result<Value, Error> {
        self.step(value.weight()).map(|()| value)
    }

    /// Applies `change` to each value that `value` can turn out to be. A test of several places
    /// holds when it holds of any.
    pub(super) fn each(
        &self,
        value: &Value,
        change: &dyn Fn(&Value) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        match value {
            Value::Choice(test, then, otherwise) => {
                let (then, otherwise) = (self.each(then, change)?, self.each(otherwise, change)?);
                self.paid(Value::choice(test.clone(), then, otherwise))
            }
            Value::Places(places) => {
                let tests = places.iter().map(|place| self.paid(change(place)?)?.truth());
                Ok(Value::Bool(Formula::any(tests.collect::<Result<Vec<_>, _>>()?)))
            }
            _ => change(value),
        }
    }
}
