//! A simple document, and its HTML and Markdown.

use std::fmt::Write;

use askama::Template;
use cerco_trace::printable;

/// Part of a line.
pub(super) enum Span {
    /// cerco's own words.
    Plain(String),
    /// Anything that comes from a trace. It is shown as it is, and never interpreted.
    Data(String),
    /// A word that is a verdict of some kind, and names its own style.
    Badge(&'static str),
    Break,
}

pub(super) type Line = Vec<Span>;

pub(super) enum Block {
    Heading(Line),
    Subheading(Line),
    Paragraph(Line),
    /// Labels and values.
    Facts(Vec<(&'static str, Line)>),
    Table(&'static [&'static str], Vec<Vec<Line>>),
    Listing(String),
}

#[derive(Template)]
#[template(path = "report.html")]
pub(super) struct Document {
    pub(super) title: &'static str,
    pub(super) blocks: Vec<Block>,
}

pub(super) fn plain(text: impl ToString) -> Span {
    Span::Plain(text.to_string())
}

pub(super) fn data(text: impl AsRef<str>) -> Span {
    Span::Data(printable(text.as_ref().as_bytes()).into_owned())
}

pub(super) fn listing(text: &str) -> Block {
    let lines: Vec<_> = text
        .lines()
        .map(|line| printable(line.replace('\t', "    ").as_bytes()).into_owned())
        .collect();
    Block::Listing(lines.join("\n"))
}

impl Document {
    pub(super) fn markdown(&self) -> String {
        let mut text = format!("# {}\n", self.title);
        for block in &self.blocks {
            let _ = match block {
                Block::Heading(line) => writeln!(text, "\n## {}", markdown(line)),
                Block::Subheading(line) => writeln!(text, "\n### {}", markdown(line)),
                Block::Paragraph(line) => writeln!(text, "\n{}", markdown(line)),
                Block::Facts(facts) => {
                    text.push('\n');
                    facts.iter().try_for_each(|(label, value)| {
                        writeln!(text, "- {label}: {}", markdown(value))
                    })
                }
                Block::Table(header, rows) => {
                    let _ = writeln!(
                        text,
                        "\n| {} |\n|{}",
                        header.join(" | "),
                        "---|".repeat(header.len())
                    );
                    let cells = |row: &[Line]| {
                        row.iter().map(|cell| markdown(cell)).collect::<Vec<_>>().join(" | ")
                    };
                    rows.iter().try_for_each(|row| writeln!(text, "| {} |", cells(row)))
                }
                // Unlike a fence, indentation can't be closed from inside.
                Block::Listing(listing) => {
                    writeln!(text, "\n    {}", listing.replace('\n', "\n    "))
                }
            };
        }
        text
    }
}

fn markdown(line: &[Span]) -> String {
    let span = |span: &Span| match span {
        Span::Plain(text) => text.clone(),
        Span::Data(text) if text.trim().is_empty() => String::new(),
        Span::Data(text) => {
            format!("`{}`", text.replace('`', r"\x60").replace('|', r"\x7c").replace('<', r"\x3c"))
        }
        Span::Badge(word) => format!("**{word}**"),
        Span::Break => "<br>".to_owned(),
    };
    line.iter().map(span).collect()
}
