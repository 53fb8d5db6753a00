//! Headless Chromium, driven through WebDriver.

use std::net::TcpStream;
use std::process::Command;

use cerco_tests::{Finish, Running, Scene, eventually};
use serde_json::{Value, json};

const DRIVER_PORT: u16 = 9515;
/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub(super) struct Browser {
    session: String,
    _driver: Running,
}

fn ask(method: &str, path: &str, body: &Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "-X", method, "--json", &body.to_string()]);
    let answer = curl.arg(format!("http://127.0.0.1:{DRIVER_PORT}{path}")).finish().stdout;
    serde_json::from_str::<Value>(&answer).unwrap_or_default()["value"].take()
}

impl Browser {
    pub(super) fn start(scene: &Scene) -> Self {
        let mut driver = scene.command("chromedriver");
        driver.env("HOME", scene.root.join("browser")).arg(format!("--port={DRIVER_PORT}"));
        let driver = driver.start();
        eventually("the driver listens", || TcpStream::connect(("127.0.0.1", DRIVER_PORT)).is_ok());
        // The suite runs as root, for whom Chromium has no sandbox.
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync \
            --disable-dev-shm-usage --window-size=1400,1000";
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": flags.split_whitespace().collect::<Vec<_>>() },
            "goog:loggingPrefs": { "browser": "WARNING" },
        } } });
        let session = ask("POST", "/session", &wanted);
        let id = session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}"));
        Self { session: format!("/session/{id}"), _driver: driver }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        ask("POST", &format!("{}{path}", self.session), &body)
    }

    #[track_caller]
    pub(super) fn must(&self, path: &str, body: Value) -> Value {
        let answer = self.post(path, body);
        assert!(answer.get("error").is_none(), "{path}: {}", answer["message"]);
        answer
    }

    #[track_caller]
    pub(super) fn open(&self, url: &str) {
        self.must("/url", json!({ "url": url }));
    }

    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits for something that matches `selector` and shows `text`.
    #[track_caller]
    pub(super) fn find(&self, selector: &str, text: &str) -> Value {
        let search = format!(
            "document.readyState == 'complete' && [...document.querySelectorAll({})]
                .find((it) => (it.innerText ?? it.textContent).includes({}))",
            json!(selector),
            json!(text)
        );
        let mut found = Value::Null;
        eventually(&format!("`{selector}` shows `{text}`"), || {
            found = self.evaluate(&search);
            found.get(ELEMENT).is_some()
        });
        found
    }

    /// A live page may replace the element on the way, so this tries until it works.
    #[track_caller]
    fn act(&self, selector: &str, text: &str, action: &str, body: Value) {
        eventually(&format!("`{selector}` takes a {action}"), || {
            let element = self.find(selector, text);
            let path = format!("/element/{}/{action}", element[ELEMENT].as_str().unwrap());
            self.post(&path, body.clone()).is_null()
        });
    }

    #[track_caller]
    pub(super) fn click(&self, selector: &str, text: &str) {
        self.act(selector, text, "click", json!({}));
    }

    #[track_caller]
    pub(super) fn type_into(&self, selector: &str, keys: &str) {
        self.act(selector, "", "value", json!({ "text": keys }));
    }

    /// Drags between two distances from the middle of an element.
    #[track_caller]
    pub(super) fn drag(&self, selector: &str, from: i32, to: i32) {
        let origin = self.find(selector, "");
        let actions = json!([
            { "type": "pointerMove", "origin": origin, "x": from, "y": 0 },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerMove", "origin": "pointer", "x": to - from, "y": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
        self.must("/actions", json!({ "actions": [mouse] }));
    }

    pub(super) fn count(&self, selector: &str) -> u64 {
        let count = format!("document.querySelectorAll({}).length", json!(selector));
        self.evaluate(&count).as_u64().unwrap()
    }

    /// Script errors, failed requests and what the content security policy blocked.
    pub(super) fn complaints(&self) -> Vec<Value> {
        self.must("/se/log", json!({ "type": "browser" })).as_array().unwrap().clone()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.evaluate("location.href + ' ' + document.body.innerText"));
            eprintln!("{}", self.post("/se/log", json!({ "type": "browser" })));
        }
        ask("DELETE", &self.session, &json!({}));
    }
}
