//! A run's changes as JSON has them. Paths are in the trace's form.

use std::io;
use std::path::PathBuf;

use cerco_trace::escape;
use jiff::Timestamp;
use serde::Serialize;

use crate::patch::Body;
use crate::work::{Change, Work};

#[derive(Serialize)]
pub struct Report {
    run: String,
    dry_run: bool,
    files: Vec<FileReport>,
    checkpoints: Vec<CheckpointReport>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct FileReport {
    path: String,
    /// From the workspace.
    name: String,
    status: &'static str,
    kind: &'static str,
    old_mode: Option<String>,
    new_mode: Option<String>,
    /// Lines, for a text that is shown.
    added: Option<u64>,
    removed: Option<u64>,
    withheld: Option<&'static str>,
    in_repository: bool,
    shared: bool,
    event: Option<u64>,
    checkpoint: usize,
}

#[derive(Serialize)]
pub struct CheckpointReport {
    pub number: usize,
    pub name: Option<String>,
    pub time: Timestamp,
    /// How many the run changed since the one before.
    pub files: u64,
}

impl Work<'_> {
    /// Of what it changed at or beneath `chosen`.
    pub fn report(&self, chosen: &[PathBuf]) -> io::Result<Report> {
        Ok(Report {
            run: self.record.id.clone(),
            dry_run: self.record.dry().is_some(),
            files: self
                .changes(chosen)
                .map(|change| self.report_file(&change))
                .collect::<Result<_, _>>()?,
            checkpoints: self.checkpoints(),
            notes: self.omissions(),
        })
    }

    fn report_file(&self, change: &Change<'_>) -> io::Result<FileReport> {
        let body = if change.is_in_repository { Body::Binary } else { self.body(change)? };
        let [added, removed] =
            body.counts().map(|count| matches!(body, Body::Text(_)).then_some(count));
        let [old_mode, new_mode] = change.modes().map(|mode| mode.map(|mode| format!("{mode:o}")));
        Ok(FileReport {
            path: escape(change.path.bytes()).into(),
            name: self.show(change.path),
            status: change.status(),
            kind: change.kind(),
            withheld: if let Body::Withheld(why) = body { Some(why) } else { None },
            in_repository: change.is_in_repository,
            shared: change.is_shared,
            event: change.event,
            checkpoint: change.checkpoint,
            old_mode,
            new_mode,
            added,
            removed,
        })
    }

    pub fn checkpoints(&self) -> Vec<CheckpointReport> {
        let all = self.record.checkpoints.iter().zip(self.changes_by_checkpoint()).enumerate();
        let time = |began: i64| Timestamp::from_nanosecond(began.into()).unwrap_or_default();
        all.map(|(number, (it, files))| CheckpointReport {
            number,
            name: it.name.clone(),
            time: time(it.began),
            files,
        })
        .collect()
    }
}

impl Change<'_> {
    /// As in `+3 -1`, or else what there is to say of it.
    pub fn in_brief(&self, body: &Body) -> String {
        match (body, self.kind(), self.modes()) {
            (Body::Withheld(why), ..) => (*why).into(),
            (Body::Binary, ..) => "binary".into(),
            (Body::Text(hunks), _, [Some(old), Some(new)]) if hunks.is_empty() && old != new => {
                format!("mode {old:o} to {new:o}")
            }
            (_, kind @ ("folder" | "pipe" | "socket"), _) => kind.into(),
            _ => format!("+{} -{}", body.counts()[0], body.counts()[1]),
        }
    }
}

/// A line of a file as harmless text, with its tabs and without its ending.
pub fn printable_line(line: &[u8]) -> String {
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    Vec::from_iter(line.split(|byte| *byte == b'\t').map(cerco_trace::printable)).join("\t")
}
