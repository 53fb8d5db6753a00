//! `cerco sql`

use std::ops::ControlFlow;

use cerco_trace::Cell;
use serde::{Serialize, Serializer};

use super::db::DbArgs;
use super::output::{Format, Output};

/// A table's columns are measured over this many rows at a time.
const TABLE_ROWS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One SELECT, in SQLite's dialect
    query: String,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

/// A row as a JSON object, with its columns in order.
struct Object<'a>(&'a [String], &'a [Cell]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().zip(self.1))
    }
}

struct Printer<'a> {
    out: &'a mut Output,
    format: Format,
    /// Lines that are yet to be printed. None until the header is among them.
    lines: Option<Vec<Vec<String>>>,
}

impl Printer<'_> {
    fn add(&mut self, names: &[String], cells: &[Cell]) -> anyhow::Result<()> {
        if self.format == Format::Jsonl {
            return self.out.json_line(&Object(names, cells));
        }
        let text = |cell: &Cell| match cell {
            Cell::Null => String::new(),
            Cell::Integer(integer) => integer.to_string(),
            Cell::Real(real) => real.to_string(),
            Cell::Text(text) => text.clone(),
        };
        let lines = self.lines.get_or_insert_with(|| vec![names.to_vec()]);
        lines.push(cells.iter().map(text).collect());
        if lines.len() >= TABLE_ROWS { self.flush(names) } else { Ok(()) }
    }

    fn flush(&mut self, names: &[String]) -> anyhow::Result<()> {
        let lines = self.lines.replace(vec![]).unwrap_or_else(|| vec![names.to_vec()]);
        match self.format {
            Format::Table => self.out.table("", &lines)?,
            Format::Csv => lines.into_iter().try_for_each(|line| self.out.csv(line))?,
            Format::Jsonl => {}
        }
        Ok(())
    }
}

impl Args {
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let format = if self.json { Format::Jsonl } else { self.format };
        let (mut printer, mut printed) = (Printer { out, format, lines: None }, Ok(()));
        let names = cerco_trace::Trace::open(&self.db.one(None)?.file)?.query(
            &self.query,
            |names, cells| {
                printed = printer.add(names, &cells);
                if printed.is_err() || printer.out.is_closed() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        )?;
        printed.and_then(|()| printer.flush(&names))
    }
}
