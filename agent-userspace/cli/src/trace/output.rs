//! Standard output, and the shapes that data takes on it.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};

use cerco_trace::printable;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::width::pad;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

/// Buffered output for which a closed pipe is no error: the rest is dropped.
pub(crate) struct Output {
    writer: BufWriter<Stdout>,
    closed: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        Self { writer: BufWriter::with_capacity(1 << 16, io::stdout()), closed: false }
    }

    /// The same output, but a closed pipe is an error, for work that only that can stop.
    pub(super) fn strict(&mut self) -> &mut dyn Write {
        &mut self.writer
    }

    /// Whether nobody reads any more.
    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    /// A line that may hold anything.
    pub(crate) fn line(&mut self, line: impl AsRef<str>) -> io::Result<()> {
        writeln!(self, "{}", printable(line.as_ref().trim_end().as_bytes()))
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        serde_json::to_writer_pretty(&mut *self, value)?;
        Ok(writeln!(self)?)
    }

    pub(super) fn json_line(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        serde_json::to_writer(&mut *self, value)?;
        Ok(writeln!(self)?)
    }

    /// Rows in columns as wide as their contents, each after `indent`.
    pub(crate) fn table(&mut self, indent: &str, rows: &[Vec<String>]) -> io::Result<()> {
        const WIDEST: usize = 60;
        let width = |column: usize| {
            let widths = rows.iter().filter_map(|row| Some(row.get(column)?.width()));
            widths.max().unwrap_or(0).min(WIDEST)
        };
        let widths: Vec<usize> =
            (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
        for row in rows {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| pad(cell, width) + "  ");
            self.line(format!("{indent}{}", cells.collect::<String>()))?;
        }
        Ok(())
    }

    pub(super) fn csv(&mut self, cells: Vec<String>) -> io::Result<()> {
        let cells: Vec<String> = cells.iter().map(|cell| csv_cell(cell)).collect();
        write!(self, "{}\r\n", cells.join(","))
    }

    fn unless_closed<T>(&mut self, result: io::Result<T>, otherwise: T) -> io::Result<T> {
        self.closed |= result.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if self.closed { Ok(otherwise) } else { result }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = if self.closed { Ok(0) } else { self.writer.write(bytes) };
        self.unless_closed(written, bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.writer.flush();
        self.unless_closed(flushed, ())
    }
}

/// A cell that no spreadsheet takes for a formula, even one that splits at semicolons.
fn csv_cell(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) || text.parse::<i64>().is_ok() {
        return text.to_owned();
    }
    let text = printable(text.as_bytes());
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        let formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{}", if formula { "'" } else { "" }, part.replace('"', "\"\""))
    };
    format!("\"{}\"", text.split(';').map(defuse).collect::<Vec<_>>().join(";"))
}

/// A bar on standard error, if that is a terminal. It counts events.
fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {human_pos}/{human_len} events, {eta} left");
    ProgressBar::new(total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// Moves a bar of its own, for work that reports how many more events it has read.
pub(super) fn advancing(total: u64) -> impl FnMut(u64) -> bool {
    let bar = progress_bar(total);
    move |events| {
        bar.inc(events);
        true
    }
}

/// Moves a bar of its own, for work that reports how far it is and its total.
pub(super) fn positioning() -> impl FnMut(u64, u64) {
    let bar = progress_bar(0);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// The width of the terminal, or a usual one.
pub(super) fn columns() -> usize {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
    size.map(|size| usize::from(size.ws_col)).filter(|&columns| columns >= 60).unwrap_or(120)
}

/// The cells of a row.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

#[cfg(test)]
mod tests {
    use super::csv_cell;

    #[test]
    fn no_cell_is_a_formula() {
        assert_eq!(csv_cell("=cmd|' /C x'!A0"), "\"'=cmd|' /C x'!A0\"");
        assert_eq!(csv_cell(" @SUM(1)"), "\"' @SUM(1)\"");
        assert_eq!(csv_cell("/a;=1+1,\"b\"\n"), r#""/a;'=1+1,""b""\x0a""#);
        assert_eq!(csv_cell("-3"), "-3");
    }
}
