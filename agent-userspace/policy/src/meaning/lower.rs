//! Evaluates a rule's condition for one action, with the rest of the request unknown.

use std::ops::Range;

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp, Var};
use cerco_core::Action;

use super::formula::{Field, Formula, Members, Test};
use super::lowering::{Lowering, Subject, inexact, not_in_request, too_intricate};
use super::network::Network;
use super::pattern::Pattern;
use super::rule::ACTIONS;
use super::value::{Linear, Value};
use crate::{Error, limits};

/// When a rule is satisfied, for each action, and whether that depends on the agent or user.
/// It is refused unless the formulas are exact.
pub(crate) fn lower(
    actions: &Expr,
    condition: &Expr,
    subject: &Subject,
) -> Result<(Vec<Formula>, bool), Error> {
    let is_action = |part: &Expr| matches!(part.expr_kind(), ExprKind::Var(Var::Action));
    let tests_action = condition.subexpressions().any(is_action);
    let fact = |test: &Test| if let Test::Principal(holds) = test { Some(*holds) } else { None };
    let (mut formulas, mut personal) = (Vec::new(), false);
    // The requests of the actions before `exec` look alike, so those can share one formula.
    let mut on_files: Option<Formula> = None;
    for &action in ACTIONS {
        let lowering = Lowering { subject, action };
        let shares = action < Action::Exec && !tests_action;
        let is_passed_over =
            || action == Action::Tool && !names_tool(actions) && !names_tool(condition);
        if is_passed_over() || lowering.condition(actions)?.is(false) {
            formulas.push(false.into());
        } else if let Some(formula) = on_files.as_ref().filter(|_| shares) {
            formulas.push(formula.clone());
        } else {
            let formula = lowering.condition(condition)?;
            formula.each_test(&mut |test| personal |= fact(test).is_some());
            let formula = if personal { formula.given(&fact) } else { formula };
            formulas.push(on_files.insert(formula).clone());
        }
    }
    Ok((formulas, personal))
}

/// A rule for every action is not about tools. It was written for what a process does.
pub(crate) fn names_tool(expression: &Expr) -> bool {
    expression.subexpressions().any(|part| match part.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(entity)) => {
            entity.is_action() && AsRef::<str>::as_ref(entity.eid()) == Action::Tool.name()
        }
        _ => false,
    })
}

pub(crate) fn span_of(expression: &Expr) -> Option<Range<usize>> {
    let place = match expression.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(entity)) => entity.loc(),
        _ => None,
    };
    place.or(expression.source_loc()).map(|place| place.start()..place.end())
}

impl Lowering<'_> {
    /// A whole chain of `||`, which `true` settles, or of `&&`, which `false` does.
    fn chain(&self, expression: &Expr, settling: bool) -> Result<Value, Error> {
        let (mut pending, mut parts) = (vec![expression], Vec::new());
        // What follows a settled part need not even be well typed for this action.
        while let Some(next) = pending.pop() {
            match (next.expr_kind(), settling) {
                (ExprKind::Or { left, right }, true) | (ExprKind::And { left, right }, false) => {
                    pending.extend([&**right, &**left]);
                }
                _ => match self.condition(next)? {
                    part if part.is(settling) => return Ok(Value::Bool(part)),
                    part => parts.push(part),
                },
            }
        }
        Ok(Value::Bool(if settling { Formula::any(parts) } else { Formula::all(parts) }))
    }

    fn condition(&self, expression: &Expr) -> Result<Formula, Error> {
        self.value(expression)?.truth()
    }

    fn value(&self, expression: &Expr) -> Result<Value, Error> {
        let checked = self.evaluate(expression).and_then(|value| match &value {
            Value::Bool(formula) if formula.size() > limits::RULE_TESTS => Err(too_intricate()),
            _ => self.paid(value),
        });
        checked.map_err(|error| match span_of(expression) {
            Some(span) => (self.subject.locate)(error, span),
            None => error,
        })
    }

    fn evaluate(&self, expression: &Expr) -> Result<Value, Error> {
        let bound = self.subject.bindings.get(&std::ptr::from_ref(expression));
        match expression.expr_kind() {
            ExprKind::Lit(literal) => Ok(literal_value(literal, bound)),
            ExprKind::Var(variable) => Ok(self.variable(*variable)),
            ExprKind::If { test_expr, then_expr, else_expr } => match self.condition(test_expr)? {
                test if test.is(true) => self.value(then_expr),
                test if test.is(false) => self.value(else_expr),
                test => Ok(Value::choice(test, self.value(then_expr)?, self.value(else_expr)?)),
            },
            ExprKind::And { .. } => self.chain(expression, false),
            ExprKind::Or { .. } => self.chain(expression, true),
            ExprKind::UnaryApp { op, arg } => {
                self.each(&self.value(arg)?, &|value| self.unary(*op, value))
            }
            ExprKind::BinaryApp { op, arg1, arg2 } => {
                self.binary(*op, &self.value(arg1)?, &self.value(arg2)?)
            }
            ExprKind::ExtensionFunctionApp { fn_name, args } => {
                let values = args.iter().map(|argument| self.value(argument));
                self.function(fn_name.basename().as_ref(), &values.collect::<Result<Vec<_>, _>>()?)
            }
            ExprKind::GetAttr { expr, attr } => self.each(&self.value(expr)?, &|value| {
                self.attribute(value, attr)?
                    .ok_or_else(|| Error::new(format!("there is no attribute `{attr}` here")))
            }),
            ExprKind::HasAttr { expr, attr } => self.has(&self.value(expr)?, &[attr]),
            ExprKind::ExtHasAttr { expr, attrs } => {
                let names: Vec<_> = attrs.iter().map(|name| name.as_str()).collect();
                self.has(&self.value(expr)?, &names)
            }
            ExprKind::Like { expr, pattern } => {
                let patterns = bound.cloned().unwrap_or_else(|| vec![Pattern::from_cedar(pattern)]);
                self.each(&self.value(expr)?, &|value| self.like(value, &patterns).map(Value::Bool))
            }
            ExprKind::Is { expr, entity_type } => self.each(&self.value(expr)?, &|value| {
                let kind = value.entity_type().ok_or_else(inexact)?;
                Ok(Value::known(kind == entity_type.to_string()))
            }),
            ExprKind::Set(elements) => {
                let mut values = Vec::new();
                for element in elements.iter() {
                    match self.value(element)? {
                        Value::Places(places) => values.extend(places),
                        value => values.push(value),
                    }
                }
                Ok(Value::Set(values))
            }
            ExprKind::Record(fields) => (fields.iter())
                .map(|(name, field)| Ok((name.to_string(), self.value(field)?)))
                .collect::<Result<_, _>>()
                .map(Value::Record),
            _ => Err(inexact()),
        }
    }

    fn variable(&self, variable: Var) -> Value {
        match (variable, self.action) {
            (Var::Principal, _) => Value::Principal,
            (Var::Action, action) => Value::Entity("Action".into(), action.name().into()),
            (Var::Context, _) => Value::Context,
            (Var::Resource, Action::Connect | Action::Listen) => Value::Remote("Endpoint"),
            (Var::Resource, Action::Http) => Value::Remote("Request"),
            (Var::Resource, Action::Tool) => Value::Remote("Tool"),
            (Var::Resource, _) => Value::Path(Field::Path, Field::Name),
        }
    }

    fn attribute(&self, value: &Value, name: &str) -> Result<Option<Value>, Error> {
        let exec = self.action == Action::Exec;
        let (on_file, has_maker) = (self.action < Action::Exec, self.action < Action::Listen);
        Ok(Some(match (value, name) {
            (Value::Record(fields), _) => return Ok(fields.get(name).cloned()),
            (Value::Entity(kind, _), _) if kind != "Action" => return Err(not_in_request()),
            (Value::Principal, "user") => Value::User,
            (Value::Path(path, _), "path") => Value::Text(*path),
            (Value::Path(_, last), "name") => Value::Text(*last),
            (Value::Remote("Tool"), "name") => Value::Text(Field::Tool),
            (Value::Remote("Tool"), "server") => Value::Text(Field::Server),
            (Value::Remote("Tool"), _) => return Ok(None),
            (Value::Remote(_), "host") => Value::Text(Field::Host),
            (Value::Remote(_), "port") => Value::Number(Linear::PORT),
            (Value::Remote("Endpoint"), "ip") => Value::Address,
            (Value::Remote("Endpoint"), "protocol") => Value::Protocol,
            (Value::Remote("Request"), "scheme") => Value::Text(Field::Scheme),
            (Value::Remote("Request"), "method") => Value::Text(Field::Method),
            (Value::Remote("Request"), "urlPath") => Value::Text(Field::UrlPath),
            (Value::Remote("Request"), "query") => Value::Text(Field::Query),
            (Value::Context, "program") => Value::Path(Field::ProgramPath, Field::ProgramName),
            (Value::Context, "marks") => Value::Members(Members::Marks),
            (Value::Context, "command") if exec => Value::Text(Field::Command),
            (Value::Context, "commandLine") if exec => Value::Text(Field::CommandLine),
            (Value::Context, "args") if exec => Value::Members(Members::Arguments),
            (Value::Context, "sameRun") if has_maker => Value::Bool(Test::SameRun.into()),
            (Value::Context, "hardLinked") if on_file => Value::Bool(Test::HardLinked.into()),
            (Value::Context, "empty") if on_file => Value::Bool(Test::Empty.into()),
            (Value::Context, "harmlessConfig") if on_file => {
                Value::Bool(Test::HarmlessConfig.into())
            }
            _ => return Ok(None),
        }))
    }

    /// `value has a.b.c`.
    fn has(&self, value: &Value, names: &[&str]) -> Result<Value, Error> {
        let [name, rest @ ..] = names else { return Ok(Value::known(true)) };
        self.each(value, &|value| match self.attribute(value, name)? {
            Some(inner) => self.has(&inner, rest),
            None => Ok(Value::known(false)),
        })
    }

    fn unary(&self, operator: UnaryOp, value: &Value) -> Result<Value, Error> {
        match (operator, value) {
            (UnaryOp::Not, Value::Bool(formula)) => Ok(Value::Bool(formula.not())),
            (UnaryOp::Neg, Value::Number(number)) => number.times(-1).checked(),
            (UnaryOp::IsEmpty, set) => {
                self.binary(BinaryOp::ContainsAll, &Value::Set(Vec::new()), set)
            }
            _ => Err(inexact()),
        }
    }

    fn function(&self, name: &str, arguments: &[Value]) -> Result<Value, Error> {
        let constants = |ranges: &[Network]| ranges.iter().copied().map(Value::Network).collect();
        let (address, ranges): (_, Vec<_>) = match (name, arguments) {
            ("ip", [Value::String(text)]) => {
                return Network::parse(text).map(Value::Network).ok_or_else(inexact);
            }
            ("isIpv4", [address]) => (address, constants(&[Network::V4])),
            ("isIpv6", [address]) => (address, constants(&[Network::V6])),
            ("isLoopback", [address]) => (address, constants(&Network::LOOPBACK)),
            ("isMulticast", [address]) => (address, constants(&Network::MULTICAST)),
            ("isInRange", [address, ranges @ ..]) => (address, ranges.to_vec()),
            _ => return Err(inexact()),
        };
        let within = |range: &Value| {
            self.each(address, &|value| self.in_range(value, range).map(Value::Bool))
        };
        self.each(&Value::Places(ranges), &|range| self.each(range, &within))
    }
}

fn literal_value(literal: &Literal, bound: Option<&Vec<Pattern>>) -> Value {
    let with_text = |written: &str, make: &dyn Fn(String) -> Value| match bound.map(Vec::as_slice) {
        None => make(written.into()),
        Some([place]) => make(place.head().into()),
        Some(places) => Value::Places(places.iter().map(|at| make(at.head().into())).collect()),
    };
    match literal {
        Literal::Bool(value) => Value::known(*value),
        Literal::Long(number) => Value::Number(Linear::constant(*number)),
        Literal::String(text) => with_text(text, &Value::String),
        Literal::EntityUID(entity) => with_text(entity.eid().as_ref(), &|id| {
            Value::Entity(entity.entity_type().to_string(), id)
        }),
    }
}
