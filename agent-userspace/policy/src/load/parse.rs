//! Cedar's parser and validator, and the annotations of a rule.

use std::ops::Range;

use cedar_policy::PolicySet;
use cedar_policy_core::ast;
use cedar_policy_core::fuzzy_match::fuzzy_search_limited;
use cedar_policy_core::parser::Loc;

use super::diagnostics::from_cedar;
use super::screen::{screen, unclosed_quote};
use super::source::{Origin, Source};
use super::validate::validate;
use crate::{Effect, Error, Rule, limits};

const ANNOTATIONS: [&str; 5] = ["id", "reason", "severity", "mark", "onlyMarks"];

/// A rule as it was written.
pub(super) struct Parsed {
    /// Its `text` is still empty, and so is its `id` if it has none.
    pub(super) rule: Rule,
    /// What its scope says of the action.
    pub(super) actions: ast::Expr,
    /// The rest of its scope, and its clauses.
    pub(super) condition: ast::Expr,
    pub(super) span: Range<usize>,
    /// Its `@id`, or else all of it.
    pub(super) id_span: Range<usize>,
    /// Whether it marks what other permits allow, and grants nothing itself.
    pub(super) only_marks: bool,
}

fn span(place: Option<&Loc>) -> Range<usize> {
    place.map_or(0..0, |place| place.start()..place.end())
}

/// The rules of `source`, in order. `tokens` counts those of the whole set.
pub(super) fn parse(source: &Source, tokens: &mut usize) -> Result<Vec<Parsed>, Error> {
    screen(source, tokens).map_err(|error| unclosed_quote(source, error))?;
    // Binding deepens a rule a little.
    let depth = limits::DEPTH * if source.origin.is_handwritten() { 1 } else { 2 };
    let set = PolicySet::from_str_with_depth_limit(&source.text, depth)
        .map_err(|errors| unclosed_quote(source, from_cedar(source, &errors)))?;
    let tree: &ast::PolicySet = set.as_ref();
    if let Some(template) = tree.templates().next() {
        let error = Error::new("a template is never linked, so it would be skipped")
            .hint("replace `?principal` or `?resource` with an entity");
        return Err(source.locate(error, span(template.loc())));
    }
    let mut policies: Vec<_> = tree.policies().collect();
    policies.sort_by_key(|policy| span(policy.loc()).start);
    if source.origin != Origin::Cerco {
        policies.iter().try_for_each(|policy| validate(source, policy.template()))?;
    }
    policies.into_iter().map(|policy| annotated(source, policy)).collect()
}

fn annotated(source: &Source, policy: &ast::Policy) -> Result<Parsed, Error> {
    let effect = match policy.effect() {
        ast::Effect::Permit => Effect::Permit,
        ast::Effect::Forbid => Effect::Forbid,
    };
    let clauses = policy.non_scope_constraints().cloned().unwrap_or_else(|| ast::Expr::val(true));
    let (id, text) = (String::new(), String::new());
    let mut parsed = Parsed {
        rule: Rule {
            id,
            effect,
            reason: None,
            severity: None,
            mark: None,
            text,
            is_projects: false,
        },
        actions: policy.action_constraint().as_expr(),
        condition: ast::Expr::and(
            policy.principal_constraint().as_expr(),
            ast::Expr::and(policy.resource_constraint().as_expr(), clauses),
        ),
        span: span(policy.loc()),
        id_span: span(policy.loc()),
        only_marks: false,
    };
    for (key, annotation) in policy.annotations() {
        let place = span(annotation.loc.as_ref());
        if key.as_ref() == "id" {
            parsed.id_span = place.clone();
        }
        annotate(&mut parsed, key.as_ref(), &annotation.val, source.origin)
            .map_err(|error| source.locate(error, place))?;
    }
    if parsed.only_marks && parsed.rule.mark.is_none() {
        let error = Error::new("`@onlyMarks` needs a mark").hint("add `@mark(\"name\")`");
        return Err(source.locate(error, parsed.span));
    }
    Ok(parsed)
}

fn annotate(parsed: &mut Parsed, key: &str, value: &str, origin: Origin) -> Result<(), Error> {
    let rule = &mut parsed.rule;
    match key {
        "id" | "mark" if value.trim().is_empty() || value.contains(char::is_control) => {
            return Err(Error::new(format!("`@{key}` needs a printable name"))
                .hint(format!("write `@{key}(\"name\")`")));
        }
        "id" if value.starts_with(Rule::BUILTIN_PREFIX) && origin.is_handwritten() => {
            return Err(Error::new("ids that start with `builtin:` are cerco's own")
                .hint("choose another id"));
        }
        "mark" if rule.effect == Effect::Forbid => {
            return Err(Error::new("a forbid can't add a mark")
                .hint("a mark is gained by an allowed operation, so put `@mark` on a permit"));
        }
        "id" => rule.id = value.into(),
        "reason" => rule.reason = Some(value.into()),
        "mark" => rule.mark = Some(value.into()),
        "onlyMarks" => parsed.only_marks = true,
        "severity" => {
            let known = cerco_core::Severity::from_name(value);
            rule.severity = Some(known.ok_or_else(|| {
                Error::new(format!("`{value}` is not a severity"))
                    .hint("write \"low\", \"medium\", \"high\" or \"critical\"")
            })?);
        }
        // Other tools may have annotations of their own, but a misspelt one would lose a mark.
        _ => {
            let near = Some(if key.len() > 4 { 2 } else { 1 });
            if let Some(known) = fuzzy_search_limited(&key.to_lowercase(), &ANNOTATIONS, near) {
                return Err(Error::new(format!("`@{key}` is not an annotation that cerco reads"))
                    .hint(format!("did you mean `@{known}`?")));
            }
        }
    }
    Ok(())
}
