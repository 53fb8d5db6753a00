//! Turns Cedar's diagnostics into errors.

use std::ops::Range;

use miette::Diagnostic;

use super::source::Source;
use crate::Error;

pub(super) fn label(diagnostic: &dyn Diagnostic) -> (Range<usize>, Option<String>) {
    let first = diagnostic.labels().and_then(|mut labels| labels.next());
    first.map_or((0..0, None), |label| {
        (label.offset()..label.offset() + label.len(), label.label().map(String::from))
    })
}

pub(super) fn from_cedar(source: &Source, diagnostic: &dyn Diagnostic) -> Error {
    // Cedar's own numbering of the rules would mean nothing to the reader.
    let unnumbered = |text: String| match text.split_once("`, ") {
        Some((start, rest)) if start.starts_with("for policy `") => rest.into(),
        _ => text,
    };
    let (span, label) = label(diagnostic);
    let mut error = Error::new(unnumbered(diagnostic.to_string()));
    error.hint = diagnostic.help().map(|help| unnumbered(help.to_string())).or(label);
    if error.message.contains("depth") {
        error = error.hint("split the rule, or replace a chain of `||` with `[…].contains(…)`");
    } else if names_a_real_attribute(&error.message) {
        error = error.hint("limit the rule to the actions whose requests have this attribute");
    }
    source.locate(error, span)
}

/// Then the attribute is spelt right, and Cedar's guess at another would mislead.
fn names_a_real_attribute(message: &str) -> bool {
    let name = message.strip_prefix("attribute `").and_then(|rest| rest.split('`').next());
    name.is_some_and(|name| crate::SCHEMA.contains(&format!(" {name}: ")))
}
