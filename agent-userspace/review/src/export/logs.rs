//! A run as OpenTelemetry log records. Field numbers are those of `opentelemetry.proto.logs.v1`.

use cerco_trace::{Detail, Event, Gap, Run, Severity, shell_words};
use jiff::Timestamp;

use super::protobuf::Message;
use crate::digest::Finding;
use crate::words;

const INFO: (u64, &str) = (9, "INFO");
const WARN: (u64, &str) = (13, "WARN");
const ERROR: (u64, &str) = (17, "ERROR");

/// Receivers refuse large requests, and a command line can have megabytes.
const LONGEST_TEXT: usize = 16 << 10;

fn text(value: &str) -> Message {
    Message::default().bytes(1, &value[..value.floor_char_boundary(LONGEST_TEXT)])
}

fn integer(value: impl Into<u64>) -> Message {
    Message::default().integer(3, value.into())
}

fn list(values: impl Iterator<Item = Message>) -> Message {
    Message::default()
        .bytes(5, values.fold(Message::default(), |array, value| array.bytes(1, value)))
}

fn texts(values: &[String]) -> Message {
    list(values.iter().map(|value| text(value)))
}

/// Adds each pair to `message` as a `KeyValue` in `field`.
fn attributes<'a>(
    message: Message,
    field: u64,
    pairs: impl IntoIterator<Item = (&'a str, Message)>,
) -> Message {
    let pair = |(key, value): (&str, Message)| Message::default().bytes(1, key).bytes(2, value);
    pairs.into_iter().map(pair).fold(message, |message, pair| message.bytes(field, pair))
}

fn record(
    name: &str,
    time: Timestamp,
    severity: (u64, &str),
    body: &str,
    pairs: Vec<(&str, Message)>,
) -> Message {
    let record = Message(Vec::with_capacity(512))
        .fixed64(1, time.as_nanosecond() as u64)
        .integer(2, severity.0)
        .bytes(3, severity.1)
        .bytes(5, text(body));
    attributes(record, 6, pairs)
        .fixed64(11, Timestamp::now().as_nanosecond() as u64)
        .bytes(12, name)
}

pub(super) fn event(event: &Event) -> Message {
    let ruling = &event.ruling;
    let mut pairs = vec![
        ("cerco.seq", integer(event.seq)),
        ("cerco.action", text(ruling.action.name())),
        ("cerco.resource", text(&event.resource)),
        ("cerco.decision", text(ruling.decision.name())),
        ("cerco.rules", texts(&ruling.rules)),
        ("cerco.count", integer(event.count)),
        ("process.pid", integer(event.pid)),
        ("process.executable.path", text(&event.program)),
    ];
    pairs.extend(event.path().map(|path| ("file.path", text(path))));
    pairs.extend(event.host().map(|host| ("server.address", text(&host))));
    pairs.extend((!ruling.marks.is_empty()).then(|| ("cerco.marks", texts(&ruling.marks))));
    pairs.extend((!ruling.gained.is_empty()).then(|| ("cerco.gained", texts(&ruling.gained))));
    match event.detail.as_deref() {
        Some(Detail::Program { .. }) => {
            pairs.push(("process.command_line", text(&words::resource(event))))
        }
        Some(Detail::Endpoint { port, .. } | Detail::Http { port, .. }) => {
            pairs.push(("server.port", integer(*port)))
        }
        _ => {}
    }
    record(
        "cerco.event",
        event.time,
        if ruling.is_denial() { WARN } else { INFO },
        &words::event(event),
        pairs,
    )
}

pub(super) fn gap(gap: &Gap) -> Message {
    let counts = [("cerco.lost", gap.lost), ("cerco.lost_denials", gap.denials)];
    let pairs = counts.into_iter().filter_map(|(name, count)| Some((name, integer(count?))));
    record("cerco.gap", gap.to, WARN, &words::gap(gap), pairs.collect())
}

pub(super) fn finding(finding: &Finding, time: Timestamp) -> Message {
    let pairs = vec![
        ("cerco.finding", text(finding.kind.name())),
        ("cerco.severity", text(finding.severity.name())),
        ("cerco.count", integer(finding.count)),
        ("cerco.events", list(finding.events.iter().map(|event| integer(event.seq)))),
    ];
    record(
        "cerco.finding",
        time,
        if finding.severity >= Severity::High { ERROR } else { WARN },
        &finding.title,
        pairs,
    )
}

pub(super) fn end(run: &Run, time: Timestamp) -> Message {
    let pairs = vec![
        ("cerco.status", text(run.status.name())),
        ("cerco.last_seq", integer(run.totals.events)),
        ("cerco.lost", integer(run.totals.lost)),
        ("process.command_line", text(&shell_words(&run.command))),
    ];
    record("cerco.run", time, INFO, &run.outcome(), pairs)
}

/// An `ExportLogsServiceRequest`.
pub(super) fn request(run: &Run, records: &[Message]) -> Vec<u8> {
    let pairs = [
        ("service.name", "cerco"),
        ("service.version", &run.version),
        ("host.name", &run.host),
        ("user.name", &run.user),
        ("cerco.run", &run.id),
        ("cerco.agent", &run.agent),
        ("cerco.backend", &run.backend),
        ("cerco.mode", run.mode.name()),
    ];
    let resource = attributes(Message::default(), 1, pairs.map(|(key, value)| (key, text(value))));
    let scope = Message::default().bytes(1, Message::default().bytes(1, "cerco"));
    let scope = records.iter().fold(scope, |scope, record| scope.bytes(2, record));
    Message::default().bytes(1, Message::default().bytes(1, resource).bytes(2, scope)).0
}
