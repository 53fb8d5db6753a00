//! Scripted runs whose verdicts come from a policy.

use cerco_core::event::{Decision, Record, Resource, Rules, Verdict};
use cerco_core::{Action, Protocol};
use cerco_policy::{Policy, Selection, Setting};
use cerco_trace::{PolicyVersion, Run, RunStart, new_run_id};

use crate::script::*;

/// Names that are markup, code or patterns to someone.
pub(crate) const HOSTILE: [&[u8]; 8] = [
    b"\x1b]0;title\x07\x1b[2J",
    b"a\n};\npermit (principal, action, resource);",
    b"\"] || true || resource in [Path::\"",
    b"*",
    b"back\\slash'\\x41",
    b"\xff\xfe",
    b"<script>alert(1)<",
    b"`|[link](javascript:x)\xe2\x80\xae",
];

pub(crate) fn setting() -> Setting {
    Setting::new("/home/ana", WORKSPACE, "ana", "agent")
}

pub(crate) fn text(cedar: &str) -> Policy {
    Policy::from_text(cedar, &setting()).map_err(|error| format!("{error}\n{cedar}")).unwrap()
}

pub(crate) fn presets(names: &[&str]) -> Policy {
    let presets = names.iter().map(|&name| name.into()).collect();
    Policy::load(&Selection { presets, ..Selection::default() }, &setting()).unwrap()
}

/// An operation written as `read ./src/a`, `exec /usr/bin/cc -c` or `connect host:443`.
pub(crate) fn operation(line: &str) -> (Action, Resource) {
    let (action, target) = line.split_once(' ').unwrap();
    let action = Action::from_name(action).unwrap();
    let path = match target.split_at(1) {
        ("~", rest) => format!("/home/ana{rest}"),
        (".", rest) => format!("{WORKSPACE}{rest}"),
        _ => target.to_owned(),
    };
    let resource = match action {
        Action::Exec => {
            let mut words = path.split(' ').map(Vec::from);
            let path = words.next().unwrap();
            Resource::Program {
                context: Default::default(),
                command: cerco_core::last_part(&path).into(),
                path,
                arguments: words.collect(),
            }
        }
        Action::Connect | Action::Listen => {
            let (host, port) = target.rsplit_once(':').unwrap();
            let (ip, host) = host.parse().map_or(([93, 184, 215, 14].into(), host), |ip| (ip, ""));
            let same_run = action == Action::Connect && target.starts_with("127.0.0.1:4");
            Resource::Endpoint {
                host: host.into(),
                ip,
                port: port.parse().unwrap(),
                protocol: Protocol::Tcp,
                same_run,
            }
        }
        Action::ConnectUnix => Resource::Socket { path: path.into(), same_run: false },
        Action::Resolve => {
            Resource::Name { host: path, addresses: vec![[93, 184, 215, 14].into()] }
        }
        Action::Http => {
            let [method, host, path] =
                target.split(' ').map(String::from).collect::<Vec<_>>().try_into().unwrap();
            Resource::Http {
                scheme: "https".into(),
                host,
                port: 443,
                method,
                path,
                query: String::new(),
            }
        }
        Action::System => Resource::Other { text: path },
        _ => file(path),
    };
    (action, resource)
}

pub(crate) fn allows(policy: &Policy, (action, resource): &(Action, Resource)) -> bool {
    policy.decide(*action, resource, b"/usr/bin/agent", 0).allowed
}

pub(crate) struct Judged<'a> {
    pub(crate) script: Script,
    policy: &'a Policy,
    audit: bool,
    marks: u32,
    version: u32,
}

impl<'a> Judged<'a> {
    pub(crate) fn start(place: &Place, policy: &'a Policy, audit: bool) -> Self {
        let start = RunStart {
            id: new_run_id(),
            command: HOSTILE
                .iter()
                .map(|name| String::from_utf8_lossy(name).into_owned().into())
                .collect(),
            workspace: WORKSPACE.into(),
            home: "/home/ana".into(),
            agent: "agent".into(),
            user: "ana".into(),
            backend: "lsm".into(),
            audit,
            ..RunStart::default()
        };
        let id = start.id.clone();
        let recorder = local::start(&place.location, start, cerco_review::summarizer()).unwrap();
        let script = Script { recorder, id, time: now() };
        let mut run = Self { script, policy, audit, marks: 0, version: 0 };
        run.reload(policy);
        run
    }

    pub(crate) fn reload(&mut self, policy: &'a Policy) {
        (self.policy, self.version) = (policy, self.version + 1);
        let (version, text, marks) = (self.version, policy.text().into(), policy.marks().into());
        let stored = PolicyVersion { version, text, marks, ..PolicyVersion::default() };
        self.script.recorder.add_policy(stored).unwrap();
    }

    pub(crate) fn attempt(&mut self, (action, resource): (Action, Resource)) {
        let ruling = self.policy.decide(action, &resource, b"", self.marks);
        let refusal = if self.audit { Verdict::WouldDeny } else { Verdict::Deny };
        let decision = Decision {
            verdict: if ruling.allowed { Verdict::Allow } else { refusal },
            rules: Rules::Named(ruling.rules),
            policy_version: self.version,
            marks: self.marks,
            gained: ruling.gained,
            ..self.script.decision(100, action, resource)
        };
        self.marks |= ruling.gained;
        self.script.recorder.record(Record::Decision(decision));
    }

    /// Operations separated by commas.
    pub(crate) fn play(mut self, lines: &str) -> Self {
        lines.split(',').for_each(|line| self.attempt(operation(line.trim())));
        self
    }

    pub(crate) fn finish(self, place: &Place) -> Run {
        let id = self.script.finish();
        place.open().run(&id).unwrap()
    }
}
