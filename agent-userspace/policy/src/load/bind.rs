//! Makes a rule's path literals absolute, both in its text and for the compiler.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp};

use super::links::Grant;
use super::parse::Parsed;
use super::places::Host;
use super::source::{Source, too_large_once_bound};
use super::tokens::{Anatomy, tokens};
use crate::meaning::{Bindings, Pattern, span_of, special_root};
use crate::{Effect, Error, limits, write};

#[derive(Default)]
pub(super) struct Bound {
    pub(super) text: String,
    pub(super) bindings: Bindings,
    pub(super) grants: Vec<Grant>,
}

/// What surrounds an expression.
#[derive(Clone, Copy)]
struct Surroundings<'a> {
    /// Whether more matches here allow more, or fewer. None if it can go either way.
    widens: Option<bool>,
    strings_are_paths: bool,
    position: Position<'a>,
}

/// Where a literal stands, which says how to write several places for it.
#[derive(Clone, Copy)]
enum Position<'a> {
    Element,
    AfterIn,
    OperandOf(&'a Expr),
    Elsewhere,
}

struct Binder<'a> {
    host: &'a Host,
    source: &'a Source,
    rule: Range<usize>,
    anatomy: Anatomy,
    tokens: OnceCell<Vec<Range<usize>>>,
    /// By where it starts, where each replaced span ends and its new text.
    edits: BTreeMap<usize, (usize, String)>,
    added_bytes: usize,
    bound: Bound,
}

pub(super) fn bind(host: &Host, source: &Source, parsed: &Parsed) -> Result<Bound, Error> {
    let (rule, edits, bound) = (parsed.span.clone(), BTreeMap::new(), Bound::default());
    let (anatomy, tokens) = (Anatomy::of(&source.text, rule.clone()), OnceCell::new());
    let mut binder = Binder { host, source, rule, anatomy, tokens, edits, added_bytes: 0, bound };
    let widens = Some(parsed.rule.effect == Effect::Permit);
    let top = Surroundings { widens, strings_are_paths: false, position: Position::Elsewhere };
    binder.visit(&parsed.condition, top)?;
    let mut copied = parsed.span.start;
    for (start, (end, text)) in binder.edits {
        let between = source.text.get(copied..start);
        binder.bound.text += between.ok_or_else(|| source.locate(awkward(), start..end))?;
        binder.bound.text += &text;
        copied = end;
    }
    binder.bound.text += &source.text[copied..parsed.span.end];
    Ok(binder.bound)
}

fn awkward() -> Error {
    Error::new("this path crosses a link, so it means several places, and here only one can stand")
        .hint("compare it directly, as in `resource in Path::\"…\"`")
}

/// Whether `expression` is some `.path`, or holds one as a value.
fn is_path(expression: &Expr) -> bool {
    match expression.expr_kind() {
        ExprKind::GetAttr { attr, .. } => attr == "path",
        ExprKind::Set(elements) => elements.iter().any(is_path),
        ExprKind::If { then_expr, else_expr, .. } => is_path(then_expr) || is_path(else_expr),
        _ => false,
    }
}

impl Binder<'_> {
    fn visit(&mut self, expression: &Expr, around: Surroundings) -> Result<(), Error> {
        let (widens, position) = (around.widens, Position::Elsewhere);
        let plain = Surroundings { widens, strings_are_paths: false, position };
        let unknown = Surroundings { widens: None, ..plain };
        match expression.expr_kind() {
            ExprKind::Lit(literal) => {
                let span = span_of(expression).unwrap_or(self.rule.clone());
                (self.literal(expression, literal, span.clone(), around))
                    .map_err(|error| self.source.locate(error, span))
            }
            ExprKind::Like { expr, pattern } => {
                let whole = span_of(expression).filter(|_| is_path(expr)).unwrap_or(0..0);
                let text = &self.source.text;
                let strings =
                    tokens(text, whole).filter(|token| text[token.start..].starts_with('"'));
                if let Some(span) = strings.last() {
                    let around =
                        Surroundings { position: Position::OperandOf(expression), ..around };
                    let written = Pattern::from_cedar(pattern);
                    (self.bind(expression, &written, span.clone(), around, &Pattern::to_cedar))
                        .map_err(|error| self.source.locate(error, span))?;
                }
                self.visit(expr, unknown)
            }
            ExprKind::And { left, right } | ExprKind::Or { left, right } => {
                [left, right].into_iter().try_for_each(|side| self.visit(side, plain))
            }
            ExprKind::UnaryApp { op: UnaryOp::Not, arg } => {
                self.visit(arg, Surroundings { widens: widens.map(|widens| !widens), ..plain })
            }
            ExprKind::If { test_expr, then_expr, else_expr } => {
                self.visit(test_expr, unknown)?;
                self.visit(then_expr, Surroundings { position, ..around })?;
                self.visit(else_expr, Surroundings { position, ..around })
            }
            ExprKind::BinaryApp { op, arg1, arg2 } => {
                [(arg1, arg2, false), (arg2, arg1, *op == BinaryOp::In)].into_iter().try_for_each(
                    |(operand, other, after_in)| {
                        let is_literal = |it: &Expr| matches!(it.expr_kind(), ExprKind::Lit(_));
                        let only_literals = match operand.expr_kind() {
                            ExprKind::Set(elements) => elements.iter().all(is_literal),
                            _ => is_literal(operand),
                        };
                        let position = if after_in {
                            Position::AfterIn
                        } else {
                            Position::OperandOf(expression)
                        };
                        let widens = widens.filter(|_| only_literals);
                        let strings_are_paths = is_path(other);
                        self.visit(operand, Surroundings { widens, strings_are_paths, position })
                    },
                )
            }
            ExprKind::Set(elements) => elements.iter().try_for_each(|element| {
                self.visit(element, Surroundings { position: Position::Element, ..around })
            }),
            ExprKind::UnaryApp { arg: expr, .. }
            | ExprKind::GetAttr { expr, .. }
            | ExprKind::HasAttr { expr, .. }
            | ExprKind::ExtHasAttr { expr, .. }
            | ExprKind::Is { expr, .. } => self.visit(expr, unknown),
            ExprKind::ExtensionFunctionApp { args, .. } => {
                args.iter().try_for_each(|argument| self.visit(argument, unknown))
            }
            ExprKind::Record(fields) => fields.values().try_for_each(|it| self.visit(it, unknown)),
            _ => Ok(()),
        }
    }

    fn literal(
        &mut self,
        expression: &Expr,
        literal: &Literal,
        span: Range<usize>,
        around: Surroundings,
    ) -> Result<(), Error> {
        let (text, prefix): (&str, _) = match literal {
            Literal::String(text) if around.strings_are_paths => (text, ""),
            Literal::EntityUID(entity) => match entity.entity_type().name().basename().as_ref() {
                "Path" => (entity.eid().as_ref(), "Path::"),
                kind @ ("Endpoint" | "Request") => {
                    return Err(Error::new(format!("this can never match: no {kind} has a name"))
                        .hint("test its attributes, as in `resource.host == \"example.com\"`"));
                }
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let is_entity = !prefix.is_empty();
        if is_entity && self.source.origin.is_handwritten() {
            check_entity(text)?;
        }
        let to_cedar = |place: &Pattern| format!("{prefix}{}", write::string(place.head()));
        let on_host = self.bind(expression, &Pattern::exact(text), span, around, &to_cedar)?;
        if is_entity && !on_host && special_root(text).is_none() {
            return Err(Error::new("this can never match: paths are absolute").hint(
                "start with \"/\", \"./\" (the workspace), \"~/\" (the home) or \"$GIT_DIR/\"",
            ));
        }
        Ok(())
    }

    /// Binds the part of `written` that is a whole path. False if that is not on the host.
    fn bind(
        &mut self,
        expression: &Expr,
        written: &Pattern,
        span: Range<usize>,
        around: Surroundings,
        to_cedar: &dyn Fn(&Pattern) -> String,
    ) -> Result<bool, Error> {
        let head = written.head();
        let whole = if written.is_exact() { head.len() } else { head.rfind('/').unwrap_or(0) };
        let (folder, rest) = head.split_at(whole);
        let Some(places) = self.host.places(folder, self.source.folder.as_deref())? else {
            return Ok(false);
        };
        let patterns: Vec<_> = (places.names.iter())
            .map(|name| if name == "/" && !rest.is_empty() { "" } else { name })
            .map(|name| written.with_head(format!("{name}{rest}")))
            .collect();
        if around.widens != Some(false) {
            let grant = |link| Grant { link, target: places.real.clone(), span: span.clone() };
            self.bound.grants.extend(places.links.iter().cloned().map(grant));
        }
        self.replace(span, patterns.iter().map(to_cedar).collect(), around.position)?;
        self.bound.bindings.insert(std::ptr::from_ref(expression), patterns);
        Ok(true)
    }

    /// Writes `places` for the literal at `span`.
    fn replace(
        &mut self,
        span: Range<usize>,
        places: Vec<String>,
        position: Position,
    ) -> Result<(), Error> {
        if places.len() == 1 {
            return self.edit(span, places.concat());
        }
        if matches!(position, Position::Element) {
            return self.edit(self.with_brackets(span), places.join(", "));
        }
        let text = &self.source.text;
        let scope = self.anatomy.scope.last().filter(|part| part.contains(&span.start)).cloned();
        let relation = match position {
            Position::AfterIn => scope.clone().or(Some(span.clone())),
            Position::OperandOf(relation) => scope.clone().or_else(|| span_of(relation)),
            _ => None,
        };
        let relation = relation.ok_or_else(awkward)?;
        let (before, after) = (relation.start..span.start, span.end..relation.end);
        let with =
            |place: &str| format!("{}{place}{}", &text[before.clone()], &text[after.clone()]);
        let condition = if matches!(position, Position::AfterIn) {
            with(&format!("[{}]", places.join(", ")))
        } else {
            let signs = |side: &Range<usize>| {
                tokens(text, side.clone())
                    .map(|it| &text[it])
                    .filter(|it| !matches!(*it, "(" | ")"))
            };
            let unequal = [signs(&before).last(), signs(&after).next()].contains(&Some("!="));
            let copies: Vec<_> = places.iter().map(|place| with(place)).collect();
            format!("({})", copies.join(if unequal { " && " } else { " || " }))
        };
        if scope.is_none() {
            return self.edit(relation, condition);
        }
        // A scope takes one entity, so the test moves to a clause.
        self.edit(relation, "resource".into())?;
        let start = self.anatomy.clauses.start;
        self.edit(start..start, format!("\nwhen {{ {condition} }}"))
    }

    /// `span`, and the round brackets that hold nothing else.
    fn with_brackets(&self, mut span: Range<usize>) -> Range<usize> {
        let text = &self.source.text;
        let all = self.tokens.get_or_init(|| tokens(text, self.rule.clone()).collect());
        let before = all[..all.partition_point(|token| token.start < span.start)].iter().rev();
        let after = &all[all.partition_point(|token| token.start < span.end)..];
        for (open, close) in before.zip(after) {
            if (&text[open.clone()], &text[close.clone()]) != ("(", ")") {
                break;
            }
            span = open.start..close.end;
        }
        span
    }

    fn edit(&mut self, span: Range<usize>, text: String) -> Result<(), Error> {
        self.added_bytes += text.len();
        if self.added_bytes > limits::BOUND_BYTES {
            return Err(too_large_once_bound());
        }
        let edit = (span.end, text);
        match self.edits.insert(span.start, edit.clone()) {
            Some(earlier) if earlier != edit => Err(awkward()),
            _ => Ok(()),
        }
    }
}

fn check_entity(path: &str) -> Result<(), Error> {
    let (why, hint) = if path.contains('*') {
        ("a Path is one name, not a pattern", format!("write `resource.path like {path:?}`"))
    } else if path.contains('\0') && !path.starts_with('@') {
        ("a path holds no NUL", "remove the `\\0`".into())
    } else if path.starts_with("private:") && path.ends_with('/') {
        ("a path doesn't end in `/`", "remove the `/`".into())
    } else {
        return Ok(());
    };
    Err(Error::new(format!("this can never match: {why}")).hint(hint))
}
