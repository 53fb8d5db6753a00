//! Sends a run to an OpenTelemetry receiver, in batches, from where an earlier export stopped.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cerco_trace::{Filter, Run, Status, Trace};
use prost::Message;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::collector::Collector;
use super::protobuf::LogRecord;
use super::{logs, spans};
use crate::{Error, Progress, Result};

const BATCH_RECORDS: usize = 1000;
const BATCH_SPANS: usize = 200;
const BATCH_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(500);

/// An export to an OTLP/HTTP receiver.
#[derive(Clone, Debug)]
pub struct Otlp {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// A file that remembers, by run, what was delivered.
    pub cursor: Option<PathBuf>,
    /// Whether to go on until the run ends.
    pub follow: bool,
    /// How long to keep trying one batch.
    pub patience: Duration,
}

/// Log records, or spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sent {
    pub delivered: u64,
    /// Those of them that the receiver took and then rejected.
    pub rejected: u64,
}

/// How much of a run was delivered.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    seq: u64,
    gaps: usize,
    /// Whether its findings and its end were.
    ended: bool,
}

struct Batches<'a> {
    otlp: &'a Otlp,
    run: &'a Run,
    collector: Collector,
    records: Vec<LogRecord>,
    bytes: usize,
    /// Where the cursor will be once `records` are delivered.
    position: Position,
    sent: Sent,
}

impl Otlp {
    /// Delivers each record at least once.
    pub fn export(&self, trace: &Trace, run: &Run, progress: Progress<'_>) -> Result<Sent> {
        let position = self
            .cursor
            .as_deref()
            .map(read_cursor)
            .transpose()?
            .and_then(|mut all| all.remove(&run.id));
        let (collector, position) =
            (Collector::new(&self.url, "/v1/logs", &self.headers)?, position.unwrap_or_default());
        let mut batches = Batches {
            otlp: self,
            run,
            collector,
            records: vec![],
            bytes: 0,
            position,
            sent: Sent::default(),
        };
        progress(position.seq);
        loop {
            // The status is read before the events, so none comes after the end.
            let run = trace.refresh(run)?;
            for event in trace.events(&run, &Filter::default()).after(batches.position.seq) {
                let event = event?;
                batches.position.seq = event.seq;
                batches.add(logs::event(&event))?;
                if !progress(1) {
                    return batches.flush();
                }
            }
            for gap in trace.gaps(&run, usize::MAX)?.iter().skip(batches.position.gaps) {
                batches.position.gaps += 1;
                batches.add(logs::gap(gap))?;
            }
            if let Some(ended) = run.ended.filter(|_| !batches.position.ended) {
                batches.records.extend(
                    crate::digest::overview(trace, &run)?
                        .findings
                        .iter()
                        .map(|it| logs::finding(it, ended)),
                );
                batches.records.push(logs::end(&run, ended));
                batches.position.ended = run.sealed;
            }
            let sent = batches.flush()?;
            if !self.follow || run.status != Status::Running {
                return Ok(sent);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Sends the run's prompts, turns and calls so far as spans.
    pub fn export_spans(&self, trace: &Trace, run: &Run, with_text: bool) -> Result<Sent> {
        let (collector, mut sent) =
            (Collector::new(&self.url, "/v1/traces", &self.headers)?, Sent::default());
        for batch in spans::of(run, &trace.steps(run)?, with_text).chunks(BATCH_SPANS) {
            let request = logs::request(run, batch.iter().map(Message::encode_to_vec).collect());
            sent.rejected += collector.deliver(&request, self.patience)?.min(batch.len() as u64);
            sent.delivered += batch.len() as u64;
        }
        Ok(sent)
    }
}

impl Batches<'_> {
    fn add(&mut self, record: LogRecord) -> Result<()> {
        self.bytes += record.encoded_len();
        self.records.push(record);
        if self.records.len() >= BATCH_RECORDS || self.bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<Sent> {
        if !self.records.is_empty() {
            let count = self.records.len() as u64;
            let request = logs::request(
                self.run,
                self.records.drain(..).map(|it| it.encode_to_vec()).collect(),
            );
            self.sent.rejected += self.collector.deliver(&request, self.otlp.patience)?.min(count);
            self.sent.delivered += count;
            self.bytes = 0;
            if let Some(file) = &self.otlp.cursor {
                write_cursor(file, &self.run.id, self.position)?;
            }
        }
        Ok(self.sent)
    }
}

fn read_cursor(file: &Path) -> Result<BTreeMap<String, Position>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
        Err(error) => Err(cursor_error(file, error)),
        Ok(bytes) if bytes.is_empty() => Ok(BTreeMap::new()),
        Ok(bytes) => {
            serde_json::from_slice(&bytes).map_err(|_| cursor_error(file, "it is some other file"))
        }
    }
}

fn write_cursor(file: &Path, run: &str, position: Position) -> Result<()> {
    let mut all = read_cursor(file)?;
    all.insert(run.to_owned(), position);
    let written = NamedTempFile::new_in(file.with_file_name(".")).and_then(|mut draft| {
        draft.write_all(serde_json::json!(all).to_string().as_bytes())?;
        Ok(draft.persist(file).map(drop)?)
    });
    written.map_err(|error| cursor_error(file, error))
}

fn cursor_error(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Export(format!("can't keep the cursor in {}: {cause}", file.display()))
}
