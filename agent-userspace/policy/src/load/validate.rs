//! Cedar's strict validation, a rule at a time.
//!
//! `Validator::validate` hashes the whole source once for each error that it finds, which is
//! quadratic. These are the same checks without that.

use std::sync::LazyLock;

use cedar_policy_core::ast::{Expr, ExprKind, Template};
use cedar_policy_core::extensions::Extensions;
use cedar_policy_core::validator::typecheck::{PolicyCheck, Typechecker};
use cedar_policy_core::validator::{ValidationMode, Validator, ValidatorSchema};
use cerco_core::Action;

use super::diagnostics::{from_cedar, label};
use super::source::Source;
use crate::meaning::{names_tool, span_of};
use crate::{Error, limits};

static SCHEMA: LazyLock<Result<ValidatorSchema, String>> = LazyLock::new(|| {
    let parsed = ValidatorSchema::from_cedarschema_str(crate::SCHEMA, Extensions::all_available());
    parsed.map(|(schema, _)| schema).map_err(|error| error.to_string())
});

/// Refuses `rule` for its first error.
pub(super) fn validate(source: &Source, rule: &Template) -> Result<(), Error> {
    if let Some(part) = rule.condition().subexpressions().find(|part| has_long_attribute(part)) {
        let limit = limits::NAME_BYTES;
        let error = Error::new(format!("this attribute's name is longer than {limit} bytes"));
        return Err(source.locate(error.hint("shorten it"), span_of(part).unwrap_or_default()));
    }
    let schema = SCHEMA.as_ref().map_err(Error::new)?;
    let checker = Typechecker::new(schema, ValidationMode::Strict);
    let is_about_tools = names_tool(&rule.condition());
    let checks = checker.typecheck_by_request_env(rule).filter(|(request, _)| {
        let action = request.action_entity_uid().map(|it| AsRef::<str>::as_ref(it.eid()));
        is_about_tools || action != Some(Action::Tool.name())
    });
    let type_errors = checks.flat_map(|(_, check)| match check {
        PolicyCheck::Success(_) => Vec::new(),
        PolicyCheck::Irrelevant(errors, _) | PolicyCheck::Fail(errors) => errors,
    });
    let errors = Validator::validate_entity_types_and_literals(schema, rule).chain(type_errors);
    let first = errors.min_by_key(|error| label(error).0.start);
    first.map_or(Ok(()), |error| Err(from_cedar(source, &error)))
}

/// To suggest a spelling, Cedar compares names at a cost that is the product of their lengths.
fn has_long_attribute(part: &Expr) -> bool {
    let is_long = |name: &str| name.len() > limits::NAME_BYTES;
    match part.expr_kind() {
        ExprKind::GetAttr { attr, .. } | ExprKind::HasAttr { attr, .. } => is_long(attr),
        ExprKind::ExtHasAttr { attrs, .. } => attrs.iter().any(|attr| is_long(attr)),
        ExprKind::Record(fields) => fields.keys().any(|name| is_long(name)),
        _ => false,
    }
}
