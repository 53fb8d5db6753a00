//! The dashboard's refusals, its API and its downloads, through curl.

#[path = "../../../../agent-userspace/trace/tests/trace/local.rs"]
mod local;

use std::process::Command;

use cerco_core::event::Record;
use cerco_tests::{Finish, eventually};
use cerco_trace::{Location, Outcome, RunStart, Usage};
use serde_json::{Value, json};

use super::stage;
use crate::dashboard::Server;

impl Server {
    /// The status, and what curl printed.
    fn request(&self, path: &str, options: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-w", "%{http_code}"]).args(options);
        let mut text = curl.arg(format!("http://{}{path}", self.address)).succeed();
        (text.split_off(text.len() - 3).parse().unwrap(), text)
    }

    fn with_token(&self, path: &str, options: &[&str]) -> (u16, String) {
        self.request(path, &[&["--oauth2-bearer", &self.token], options].concat())
    }

    #[track_caller]
    fn text(&self, path: &str, options: &[&str]) -> String {
        let (status, text) = self.with_token(path, options);
        assert_eq!(status, 200, "{path}: {text}");
        text
    }

    #[track_caller]
    fn api(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(&format!("/api/v1{path}"), &[])).unwrap()
    }
}

#[test]
fn requests_need_the_token_and_their_own_host_and_origin() {
    let (scene, server) = stage();
    scene.guarded(&["true"]).succeed();
    let (status, head) = server.request(&format!("/?token={}", server.token), &["-i"]);
    assert!(status == 303 && head.contains("; HttpOnly; SameSite=Strict"), "{head}");
    let cookie = head.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap();
    let wrong = "0".repeat(server.token.len());

    let pages = ["", "/events", "/events/1", "/tail", "/policy", "/replay", "/files?folder=/"];
    let api = ["", "/events", "/stream", "/policies", "/downloads/events.jsonl"];
    let paths = (pages.iter().map(|page| format!("/runs/last{page}")))
        .chain(api.iter().map(|part| format!("/api/v1/runs/last{part}")))
        .chain(["/".into(), "/api/v1/runs".into()]);
    for path in paths {
        let (status, answer) = server.request(&path, &["-i", "-b", cookie]);
        assert_eq!(status, 200, "{path}");
        assert!(answer.contains("content-security-policy: default-src 'none';"), "{path}");
        assert_eq!(server.request(&path, &[]).0, 401, "{path}");
        assert_eq!(server.request(&path, &["--oauth2-bearer", &wrong]).0, 401, "{path}");
        assert_eq!(server.request(&path, &["-b", cookie, "-H", "Host: other.test"]).0, 403);
    }
    assert_eq!(server.request(&format!("/?token={wrong}"), &[]).0, 401);
    let seen = cookie.split_once('=').unwrap().1;
    assert_eq!(server.request("/", &["--oauth2-bearer", seen]).0, 401);
    let mut stranger = scene.command("setpriv");
    stranger.args([
        "--reuid=1600",
        "curl",
        "-s",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        "-b",
        cookie,
    ]);
    assert_eq!(stranger.arg(format!("http://{}/", server.address)).succeed(), "401");
    assert_eq!(server.request("/assets/base.css", &[]).0, 200);
    assert_eq!(server.request("/", &["-b", cookie, "-H", "Sec-Fetch-Site: same-site"]).0, 403);

    let post = |origin: &str| {
        let origin = format!("Origin:{origin}");
        server.request("/runs/last/check", &["-b", cookie, "-d", "policy=", "-H", &origin]).0
    };
    assert_eq!(post(&format!("http://{}", server.address)), 200);
    assert_eq!([post("http://127.0.0.1:1"), post("null"), post("")], [403, 403, 401]);
}

#[test]
fn the_api_pages_streams_replays_and_downloads() {
    let (scene, server) = stage();
    assert_eq!(server.api("/runs"), json!([]));
    scene.guarded(&["sh", "-c", "cat .env; cat notes"]).succeed();
    let events: Vec<Value> = scene.events("last").into_iter().map(|event| event.json).collect();
    assert_eq!(server.api("/runs")[0]["denied"], 1);
    assert_eq!(server.api("/runs?search=absent"), json!([]));
    assert_eq!(server.api("/runs/last")["findings"][0]["blocked"], true);
    assert_eq!(server.api("/runs/last/processes?parent=1")[0]["arguments"], json!(["cat", ".env"]));
    let files = server.api(&format!("/runs/last/files?folder={}", scene.path(".")));
    assert_eq!((&files[0]["name"], &files[0]["counts"]), (&json!(".env"), &json!({ "denied": 1 })));
    let buckets = server.api("/runs/last/timeline")["buckets"].take();
    assert!(buckets.as_array().unwrap().iter().any(|bucket| bucket["denials"] == 1));

    let (mut paged, mut next) = (vec![], json!(0));
    while !next.is_null() {
        let mut page = server.api(&format!("/runs/last/events?limit=7&after={next}"));
        paged.append(page["events"].as_array_mut().unwrap());
        next = page["next"].take();
    }
    assert_eq!(paged, events);
    let seq = &server.api("/runs/last/events?decision=deny")["events"][0]["seq"];
    assert_eq!(server.api(&format!("/runs/last/events/{seq}"))["rules"][0]["id"], "no-dotenv");

    let stream = server.text("/api/v1/runs/last/stream", &["-H", "Last-Event-ID: 3"]);
    let data = stream.lines().filter_map(|line| line.strip_prefix("data: "));
    let streamed: Vec<Value> = data.filter_map(|data| serde_json::from_str(data).ok()).collect();
    assert!(streamed == events[3..] && stream.contains("event: end"), "{stream}");

    let policy = server.api("/runs/last/policies")[0]["text"].as_str().unwrap().to_owned();
    let replay = |policy: String| {
        let body = json!({ "policy": policy }).to_string();
        let (status, text) = server.with_token("/api/v1/runs/last/replay", &["--json", &body]);
        (status, serde_json::from_str::<Value>(&text).unwrap())
    };
    assert_eq!(replay(policy.replace("\".env", "\"x")).1["newly_allowed"], 1);
    let relative = "\npermit (principal, action, resource in Path::\"~\");";
    let (status, refusal) = replay(format!("{relative}\n{policy}"));
    assert_eq!((status, &refusal["location"]["line"]), (422, &json!(2)));

    for (name, text) in [
        ("learned.cedar", "permit ("),
        ("report.html", "<html"),
        ("report.md", "no-dotenv"),
        ("report.json", "\"intact\":true"),
        ("events.jsonl", "/notes"),
        ("ocsf.jsonl", "class_uid"),
    ] {
        let file = server.text(&format!("/api/v1/runs/last/downloads/{name}"), &[]);
        assert!(file.replace('\\', "").contains(text), "{name}: {file}");
    }
    for (path, status, words) in [
        ("/runs/absent", 404, "no run matches"),
        ("/runs/last/events?limit=1001", 400, "from 1 to 1000"),
        ("/runs/last/events?verdict=deny", 400, "unknown field"),
    ] {
        let (got, text) = server.with_token(&format!("/api/v1{path}"), &[]);
        let error = serde_json::from_str::<Value>(&text).unwrap()["error"].to_string();
        assert!(got == status && error.contains(words), "{path}: {got} {text}");
    }
}

#[test]
fn gaps_tampering_and_a_run_out_of_reach_are_announced() {
    let (scene, server) = stage();
    let (file, state) = (scene.database(), scene.root.join("state"));
    let location = Location { file, state, reader: scene.user.id() };
    let id = cerco_trace::new_run_id();
    let start = RunStart { id: id.clone(), ..RunStart::default() };
    let mut recorder = local::start(&location, start, cerco_review::summarizer()).unwrap();
    recorder.record(Record::Gap { from: 1, to: 2, lost: 1234, denials: 5 });
    recorder.commit(&[]).unwrap();

    assert!(server.text("/", &[]).contains("1,234 lost"));
    for page in ["", "/events"] {
        let page = server.text(&format!("/runs/last{page}"), &[]);
        assert!(page.contains("gaps: 1,234 records lost") && page.contains("5 denials"), "{page}");
        assert!(page.contains(&format!("cerco pause --db {} {id}", location.file.display())));
        assert!(!page.contains("<button id=\"pause\""));
    }
    let order = ["--json", r#"{"action":"stop"}"#];
    assert_eq!(server.with_token("/api/v1/runs/last/actions", &order).0, 403);

    recorder.finish(Outcome::Exited(0), Usage::default()).unwrap();
    let is = |integrity: &str| server.api("/runs")[0]["verification"]["integrity"] == integrity;
    eventually("it verifies", || is("sealed"));
    let trace = rusqlite::Connection::open(&location.file).unwrap();
    trace.execute("UPDATE gap SET denials = 0", []).unwrap();
    eventually("the change is noticed", || is("tampered"));
    assert!(server.text("/runs/last", &[]).contains("fails verification"));
}
