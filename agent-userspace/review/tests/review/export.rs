//! Exports are checked with the formats' own definitions, from PyPI. `cargo xtask test` installs
//! them; otherwise set `CERCO_TEST_PYTHON` to a Python that has them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cerco_core::Action;
use cerco_core::story::{Prompt, Step, Thread, Tokens, Turn};
use cerco_review::export::{Otlp, Sent, ocsf};
use serde_json::Value;

use crate::judged::*;
use crate::script::{Place, Script, file};

const VALIDATE_OCSF: &str = "
import functools, json, sys, jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
ocsf = OcsfJsonSchemaEmbedded(get_ocsf_schema(version='1.8.0'))
@functools.cache
def validator(name, profiles):
    return jsonschema.Draft202012Validator(ocsf.get_class_schema(class_name=name, profiles=list(profiles)))
for line in sys.stdin:
    event = json.loads(line)
    name = ocsf.lookup_class_name_from_uid(class_uid=event['class_uid'])
    validator(name, tuple(event['metadata']['profiles'])).validate(event)
    print(name)
";

const DECODE_OTLP: &str = "
import json, sys
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
kinds = {'/v1/logs': ExportLogsServiceRequest, '/v1/traces': ExportTraceServiceRequest}
for line in sys.stdin:
    path, body = line.split()
    request = kinds[path].FromString(bytes.fromhex(body))
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    print(json.dumps(MessageToDict(request)))
";

fn python(program: &str, input: Vec<u8>) -> String {
    let python = std::env::var_os("CERCO_TEST_PYTHON").unwrap_or("python3".into());
    let mut child = Command::new(python)
        .args(["-c", program])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "Python failed; if it lacks a package, run `cargo xtask test`"
    );
    String::from_utf8(output.stdout).unwrap()
}

fn every_kind(place: &Place) -> Script {
    let mut script = Script::start(&place.location, "exported");
    script.everything();
    script.spawn(100, 102, std::fs::canonicalize("/bin/sh").unwrap().to_str().unwrap());
    let lines =
        "delete ./a, setAttributes ./a, listen 127.0.0.1:80, connect ::1:5432, connectUnix @bus,
        resolve docs.example, http GET docs.example /a, http PROPFIND docs.example /a, system bpf";
    for (action, resource) in lines.split(',').map(|line| operation(line.trim())) {
        script.allow(0, action, resource.clone());
        script.deny(100, action, resource, "severe");
    }
    HOSTILE.iter().for_each(|name| script.allow(100, Action::Read, file(name)));
    script
}

#[test]
fn ocsf_fits_the_schema() {
    let place = Place::new();
    every_kind(&place).finish();
    let (trace, mut lines) = (place.open(), vec![]);
    let run = trace.run("last").unwrap();
    ocsf(&trace, &run, &mut lines, &mut |_| true).unwrap();
    assert!(String::from_utf8_lossy(&lines).contains("SHA-256"));

    let classes = python(VALIDATE_OCSF, lines);
    let mut classes: Vec<&str> = classes.lines().collect();
    // With an exit, a gap and two findings.
    assert_eq!(classes.len() as u64, run.totals.events + 4);
    classes.sort_unstable();
    classes.dedup();
    assert_eq!(
        classes.join(" "),
        "base_event detection_finding dns_activity file_activity http_activity network_activity process_activity"
    );
}

/// A receiver that gives `answers` in turn, and then accepts everything.
struct Receiver {
    otlp: Otlp,
    /// A line for each request: its path, and its body in hex.
    accepted: Arc<Mutex<Vec<String>>>,
}

impl Receiver {
    fn start(place: &Place, answers: &'static [(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let otlp = Otlp {
            url: format!("http://{}", listener.local_addr().unwrap()),
            headers: vec![("x-team".into(), "blue".into())],
            cursor: Some(place.folder.path().join("cursor")),
            follow: false,
            patience: Duration::from_secs(600),
        };
        let receiver = Self { otlp, accepted: Arc::default() };
        let accepted = receiver.accepted.clone();
        std::thread::spawn(move || {
            let mut answers = answers.iter().copied();
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                while let Some(body) = read_request(&mut stream) {
                    let (status, answer) = answers.next().unwrap_or(("200 OK", b""));
                    if status == "hang up" {
                        break;
                    } else if status.starts_with("200") {
                        accepted.lock().unwrap().push(body);
                    }
                    let head =
                        format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", answer.len());
                    stream.get_mut().write_all(&[head.as_bytes(), answer].concat()).unwrap();
                }
            }
        });
        receiver
    }

    fn export(&self, place: &Place) -> cerco_review::Result<Sent> {
        let trace = place.open();
        self.otlp.export(&trace, &trace.run("last").unwrap(), &mut |_| true)
    }

    fn decoded(&self) -> String {
        python(DECODE_OTLP, self.accepted.lock().unwrap().concat().into())
    }

    fn records(&self) -> Vec<Value> {
        let records = |line: &str| {
            let logs = &serde_json::from_str::<Value>(line).unwrap()["resourceLogs"][0];
            assert_eq!(
                attribute(&logs["resource"], "service.name").unwrap()["stringValue"],
                "cerco"
            );
            logs["scopeLogs"][0]["logRecords"].as_array().unwrap().clone()
        };
        self.decoded().lines().flat_map(records).collect()
    }
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let head: Vec<String> =
        stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.strip_prefix("POST ").unwrap().strip_suffix(" HTTP/1.1").unwrap();
    assert!(
        ["x-team: blue", "content-type: application/x-protobuf"]
            .iter()
            .all(|it| head.contains(&it.to_string()))
    );
    let mut body =
        vec![
            0;
            head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().unwrap()
        ];
    stream.read_exact(&mut body).ok()?;
    Some(format!("{path} {}\n", String::from_iter(body.iter().map(|it| format!("{it:02x}")))))
}

fn attribute<'a>(owner: &'a Value, key: &str) -> Option<&'a Value> {
    owner["attributes"]
        .as_array()?
        .iter()
        .find(|pair| pair["key"] == key)
        .map(|pair| &pair["value"])
}

fn seqs(records: &[Value]) -> Vec<u64> {
    records
        .iter()
        .filter_map(|record| attribute(record, "cerco.seq")?["intValue"].as_str()?.parse().ok())
        .collect()
}

#[test]
fn otlp_retries_resumes_and_delivers_each_record_once() {
    let place = Place::new();
    let mut script = every_kind(&place);
    script.read_many(2500);
    script.finish();
    let receiver = Receiver::start(
        &place,
        &[
            ("429 Too Many Requests\r\nretry-after: 3600", b""),
            ("302 Found\r\nlocation: /elsewhere", b""),
            ("429 Too Many Requests", b""),
            ("200 OK", b""),
            ("503 Service Unavailable", b""),
            ("hang up", b""),
            // A partial success: three records were rejected.
            ("200 OK", b"\x0a\x02\x08\x03"),
            ("400 Bad Request", b"\x12\x04nope"),
        ],
    );
    // The first asks for a longer wait than the export has patience for.
    for failure in
        ["gave up: the receiver answered 429 Too Many Requests", "the receiver answered 302 Found"]
    {
        assert_eq!(receiver.export(&place).unwrap_err().to_string(), failure);
    }
    assert_eq!(
        receiver.export(&place).unwrap_err().to_string(),
        "the receiver answered 400 Bad Request: nope"
    );
    assert_eq!(receiver.export(&place).unwrap(), Sent { delivered: 533 + 4, rejected: 0 });
    assert_eq!(receiver.export(&place).unwrap(), Sent::default());

    let records = receiver.records();
    assert_eq!(seqs(&records), Vec::from_iter(1..=2533));
    assert_eq!(
        (&records[4]["body"]["stringValue"], &records[4]["severityNumber"]),
        (&"deny read /home/ana/app/.env".into(), &"SEVERITY_NUMBER_WARN".into())
    );
    assert_eq!(
        attribute(&records[4], "cerco.rules").unwrap()["arrayValue"]["values"][0]["stringValue"],
        "no-dotenv"
    );
    let last: Vec<_> =
        records[2533..].iter().map(|record| record["eventName"].as_str().unwrap()).collect();
    assert_eq!(last, ["cerco.gap", "cerco.finding", "cerco.finding", "cerco.run"]);
}

#[test]
fn otlp_follows_a_run_to_its_end() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "followed");
    script.commit();
    let mut receiver = Receiver::start(&place, &[("200 OK", b"\x0a\x02\x08\x01")]);
    receiver.otlp.follow = true;
    std::thread::scope(|scope| {
        let export = scope.spawn(|| receiver.export(&place).unwrap());
        while receiver.accepted.lock().unwrap().is_empty() && !export.is_finished() {
            std::thread::sleep(Duration::from_millis(10));
        }
        script.read_many(10);
        script.finish();
        assert_eq!(export.join().unwrap(), Sent { delivered: 12, rejected: 1 });
    });
    assert_eq!(seqs(&receiver.records()), Vec::from_iter(1..=11));
}

#[test]
fn spans_follow_the_story_and_hold_its_text_only_when_asked() {
    let place = Place::new();
    let mut script = Script::start(&place.location, "spans");
    let text = Some("tidy the attic".into());
    script.tell(100, Step::Prompt(Prompt { number: 1, text, has_tools: true }));
    let turn = Turn {
        number: 1,
        thread: Thread { prompt: Some(1), parent: None },
        api: "anthropic-messages".into(),
        host: "models.example:443".into(),
        model: "large".into(),
        tokens: Tokens { input: 5, cache_read: 90, output: 7, ..Tokens::default() },
        ..Turn::default()
    };
    script.tell(100, Step::Turn(turn));
    script.call(1, "notes", &[]);
    script.tell(100, Step::Result { call: 1 });
    script.finish();

    let trace = place.open();
    for with_text in [false, true] {
        let receiver = Receiver::start(&place, &[]);
        let sent = receiver.otlp.export_spans(&trace, &trace.run("last").unwrap(), with_text);
        assert_eq!(sent.unwrap(), Sent { delivered: 4, rejected: 0 });
        let decoded = receiver.decoded();
        assert_eq!(decoded.contains("tidy the attic"), with_text);
        let request: Value = serde_json::from_str(&decoded).unwrap();
        let spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
        let [run, prompt, turn, call] = &spans[..] else { panic!("{decoded}") };
        for (span, parent) in [(prompt, run), (turn, prompt), (call, prompt)] {
            assert_eq!(span["parentSpanId"], parent["spanId"]);
            assert_eq!(span["traceId"], run["traceId"]);
        }
        assert_eq!([&turn["name"], &call["name"]], ["chat large", "execute_tool notes/tool"]);
        let number = |key| &attribute(turn, key).unwrap()["intValue"];
        assert_eq!(number("gen_ai.usage.input_tokens"), "95");
        assert_eq!(number("gen_ai.usage.cache_read.input_tokens"), "90");
        assert_eq!(number("gen_ai.usage.output_tokens"), "7");
    }
}
