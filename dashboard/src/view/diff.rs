//! One file's change, as lines.

use cerco_workspace::{Body, printable_line};

use super::shorten;

pub(crate) struct Diff {
    /// Each with its class.
    pub(crate) lines: Vec<(&'static str, String)>,
    pub(crate) more_lines: u64,
}

impl Diff {
    pub(crate) fn new(body: &Body, most_lines: usize) -> Self {
        let hunks = if let Body::Text(hunks) = body { &hunks[..] } else { &[] };
        let class = |sign| match sign {
            '+' => "added",
            '-' => "removed",
            _ => "",
        };
        let mut lines = hunks.iter().flat_map(|hunk| {
            let lines = hunk.lines.iter().map(move |(sign, line)| {
                (class(*sign), shorten(&format!("{sign}{}", printable_line(line))))
            });
            [("muted", hunk.header.clone())].into_iter().chain(lines)
        });
        Self { lines: lines.by_ref().take(most_lines).collect(), more_lines: lines.count() as u64 }
    }
}
