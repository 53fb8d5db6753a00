//! Seeded random policies and requests.

use std::net::IpAddr;

use cerco_core::event::Resource;
use cerco_core::{Action, Protocol, last_part};
use fastrand::Rng;

use cerco_policy::{Error, Policy, Setting, write};

const MARKS: [&str; 3] = ["red", "green", "blue"];

/// What generated rules and requests speak of. No list may be empty.
#[derive(Clone, Debug)]
pub(crate) struct Vocabulary {
    pub(crate) actions: Vec<Action>,
    /// Absolute paths. Rules also name the folders above them, and pieces of them.
    pub(crate) paths: Vec<String>,
    pub(crate) programs: Vec<String>,
    pub(crate) commands: Vec<String>,
    pub(crate) arguments: Vec<String>,
    pub(crate) hosts: Vec<String>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) ports: Vec<u16>,
}

impl Default for Vocabulary {
    /// Made-up words that overlap each other in many ways.
    fn default() -> Self {
        let list = |words: &str| words.split('|').map(String::from).collect();
        let addresses = "0.0.0.0 10.0.0.1 10.255.255.255 127.0.0.1 203.0.113.7 224.0.0.1 \
                         255.255.255.255 :: ::1 2001:db8::1 2001:db8:0:1::ffff ff02::1";
        Self {
            actions: Action::ALL[..=Action::Http as usize].into(),
            paths: list(
                "/w|/w/a|/w/aa|/w/a/a|/w/a/b.pem|/w/ab/abab|/w/aab/.env|/w/é/ü|/w/a b/\"q\\|/x/a|\
                 /x/b/a/b|private:/a|memfd:a|@a/b",
            ),
            programs: list("/p/git|/p/gi|/p/q/sh|/w/a"),
            commands: list("git|gi|sh|a"),
            arguments: list("push|pus|-f|--force|a b|a|"),
            hosts: list("a.test|b.a.test|aa.test|example.org|localhost"),
            addresses: addresses.split(' ').filter_map(|text| text.parse().ok()).collect(),
            ports: vec![0, 22, 80, 443, 1023, 1024, 65535],
        }
    }
}

/// The arguments of [`Policy::decide`].
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) action: Action,
    pub(crate) resource: Resource,
    pub(crate) program: Vec<u8>,
    pub(crate) marks: u32,
}

pub(crate) struct Generator {
    random: Rng,
    words: Vocabulary,
}

fn pick<'a, T>(random: &mut Rng, list: &'a [T]) -> &'a T {
    &list[random.usize(..list.len())]
}

impl Generator {
    pub(crate) fn new(seed: u64, words: Vocabulary) -> Self {
        Self { random: Rng::with_seed(seed), words }
    }

    /// Up to `rules` rules, one on each line, that load in `setting`, and the policy they make.
    pub(crate) fn policy(
        &mut self,
        rules: usize,
        setting: &Setting,
    ) -> Result<(String, Policy), Error> {
        let mut lines: Vec<_> = (0..rules).map(|number| self.rule(number)).collect();
        loop {
            let text = lines.join("\n") + "\n";
            let error = match Policy::from_text(&text, setting) {
                Ok(policy) => return Ok((text, policy)),
                Err(error) => error,
            };
            // Chance writes some rules that are rightly refused.
            let fair = ["never match", "no effect", "a run could have made"];
            match &error.location {
                Some(at) if fair.iter().any(|words| error.message.contains(words)) => {
                    lines.remove(at.line - 1)
                }
                _ => return Err(error),
            };
        }
    }

    fn rule(&mut self, number: usize) -> String {
        let action = *pick(&mut self.random, &self.words.actions);
        let on_file = (action as usize) < Action::Exec as usize;
        let named = format!("Action::\"{}\"", action.name());
        let scope = match self.random.u8(..4) {
            0 if on_file => format!("action in [{named}, Action::\"modify\"]"),
            1 if on_file => {
                format!("action in [{named}, Action::\"read\"]")
            }
            _ => format!("action == {named}"),
        };
        let resource = match self.random.u8(..8) {
            _ if !acts_on_path(action) => "resource".into(),
            0 | 1 => format!("resource in {}", self.folder(false)),
            2 => format!("resource is Path in {}", self.folder(false)),
            3 => format!("resource == {}", self.folder(false)),
            _ => "resource".into(),
        };
        let effect = match self.random.u8(..6) {
            0 | 1 => "forbid".into(),
            2 => format!("@mark(\"{}\") permit", pick(&mut self.random, &MARKS)),
            _ => "permit".into(),
        };
        let mut text = format!("@id(\"r{number}\") {effect} (principal, {scope}, {resource})");
        for (clause, chance) in [("when", 0.85), ("unless", 0.3)] {
            if self.random.f32() < chance {
                text += &format!(" {clause} {{ {} }}", self.condition(action, 2));
            }
        }
        text + ";"
    }

    fn condition(&mut self, action: Action, depth: u8) -> String {
        let choice = self.random.u8(..14);
        if depth == 0 || choice > 7 {
            return self.test(action);
        }
        let [a, b] = [(); 2].map(|()| self.condition(action, depth - 1));
        match choice {
            0..=2 => format!("({a}) || ({b})"),
            3 | 4 => format!("({a}) && ({b})"),
            5 => format!("!({a})"),
            6 => format!("({a}) {} ({b})", pick(&mut self.random, &["==", "!="])),
            _ => format!("if {a} then {b} else {}", self.test(action)),
        }
    }

    fn test(&mut self, action: Action) -> String {
        let owned = |list: &[&str]| list.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        match (self.random.u8(..16), action) {
            (0 | 1, _) => self.path_test(true),
            (2, _) => self.set_test("context.marks", &owned(&MARKS)),
            (3, _) => pick(&mut self.random, &FIXED_TESTS).to_string(),
            (4 | 5, Action::Exec) => self.set_test("context.args", &self.words.arguments.clone()),
            (7 | 8, Action::Exec) => {
                self.text_test("context.command", &self.words.commands.clone())
            }
            (9..=11, Action::Exec) => {
                let lines = [(); 3].map(|()| self.command().join(" "));
                self.text_test("context.commandLine", &lines)
            }
            (4 | 5, Action::Connect | Action::ConnectUnix) => "context.sameRun".into(),
            _ if acts_on_path(action) => self.path_test(false),
            (6..=8, _) => self.text_test("resource.host", &self.words.hosts.clone()),
            (9..=11, _) => self.port_test(),
            (12 | 13, Action::Http) => self.text_test("resource.method", &owned(&["GET", "POST"])),
            (_, Action::Http) => self.text_test("resource.urlPath", &owned(&["/a", "/a/b"])),
            (12, _) => self.text_test("resource.protocol", &owned(&["tcp", "udp", "icmp"])),
            _ => self.address_test(),
        }
    }

    fn path(&mut self, of_program: bool) -> String {
        let list = if of_program { &self.words.programs } else { &self.words.paths };
        pick(&mut self.random, list).clone()
    }

    /// A known path or a folder above it, as an entity.
    fn folder(&mut self, of_program: bool) -> String {
        let mut path = self.path(of_program);
        while let Some(at) = path.rfind('/').filter(|_| self.random.u8(..3) == 0) {
            path.truncate(at.max(1));
        }
        format!("Path::{}", write::string(&path))
    }

    fn path_test(&mut self, of_program: bool) -> String {
        let subject = if of_program { "context.program" } else { "resource" };
        let [a, b] = [(); 2].map(|()| self.folder(of_program));
        let paths = [(); 2].map(|()| self.path(of_program));
        match self.random.u8(..12) {
            0 | 1 => format!("{subject} in {a}"),
            2 => format!("{subject} in [{a}, {b}]"),
            3 => format!("{subject} == {a}"),
            4 => format!("({a}) != {subject}"),
            5 => format!("[{a}, {b}].contains({subject})"),
            6..=8 => self.text_test(&format!("{subject}.path"), &paths),
            _ => {
                let names =
                    paths.map(|path| String::from_utf8_lossy(last_part(path.as_bytes())).into());
                self.text_test(&format!("{subject}.name"), &names)
            }
        }
    }

    fn text_test(&mut self, subject: &str, words: &[String]) -> String {
        let [word, other] = [(); 2].map(|()| pick(&mut self.random, words));
        let (a, b) = (write::string(word), write::string(other));
        match self.random.u8(..8) {
            0 => format!("{subject} == {a}"),
            1 => format!("{a} != {subject}"),
            2 => format!("[{a}, {b}].contains({subject})"),
            3 => format!("{{ it: {subject} }}.it like \"*{}\"", write::pattern(word)),
            _ => {
                let mut pieces: Vec<_> =
                    word.chars().map(|it| write::pattern(&it.to_string())).collect();
                for _ in 0..self.random.u8(1..4) {
                    let start = self.random.usize(..=pieces.len());
                    let end = self.random.usize(start..=pieces.len());
                    pieces.splice(start..end, ["*".into()]);
                }
                format!("{subject} like \"{}\"", pieces.concat())
            }
        }
    }

    fn set_test(&mut self, set: &str, words: &[String]) -> String {
        let [a, b] = [(); 2].map(|()| write::string(pick(&mut self.random, words).as_str()));
        match self.random.u8(..9) {
            0 => format!("{set}.containsAny([{a}, {b}])"),
            1 => format!("{set}.containsAll([{a}, {b}])"),
            2 => format!("[{a}, {b}].containsAll({set})"),
            3 => format!("[{a}, {b}].containsAny({set})"),
            4 => format!("{set} == [{a}, {b}]"),
            5 => format!("{set}.isEmpty()"),
            _ => format!("{set}.contains({a})"),
        }
    }

    fn port_test(&mut self) -> String {
        let [a, b] = [(); 2].map(|()| *pick(&mut self.random, &self.words.ports));
        let sign = *pick(&mut self.random, &["==", "!=", "<", "<=", ">", ">="]);
        match self.random.u8(..8) {
            0 => format!("[{a}, {b}].contains(resource.port)"),
            1 => format!("{a} {sign} resource.port"),
            2 => format!("2 * resource.port - {a} {sign} -resource.port + {b}"),
            3 => format!("resource.port {sign} (if resource.port < {b} then {a} else {b})"),
            _ => format!("resource.port {sign} {a}"),
        }
    }

    fn address_test(&mut self) -> String {
        let address = *pick(&mut self.random, &self.words.addresses);
        let prefix = self.random.u8(..=if address.is_ipv4() { 32 } else { 128 });
        let kinds = ["isIpv4", "isIpv6", "isLoopback", "isMulticast"];
        match self.random.u8(..4) {
            0 => format!("resource.ip.{}()", pick(&mut self.random, &kinds)),
            1 => format!("resource.ip == ip(\"{address}\")"),
            _ => format!("resource.ip.isInRange(ip(\"{address}/{prefix}\"))"),
        }
    }

    fn command(&mut self) -> Vec<String> {
        let mut words = vec![pick(&mut self.random, &self.words.commands).clone()];
        for _ in 0..self.random.u8(..4) {
            words.push(pick(&mut self.random, &self.words.arguments).clone());
        }
        words
    }

    /// `text`, or something close to it.
    fn near(&mut self, mut text: String) -> Vec<u8> {
        let other = self.path(false);
        match self.random.u8(..10) {
            0 => text += "a",
            1 => text += "/a",
            2 if other.starts_with('/') => text += &other,
            3 if text.len() > 8 && !text.ends_with("/a") => _ = text.pop(),
            4 => return [text.as_bytes(), b"\xff"].concat(),
            _ => {}
        }
        text.into()
    }

    /// A request about the vocabulary's words or their near neighbours, which need not exist.
    pub(crate) fn sample(&mut self, policy: &Policy) -> Sample {
        let action = *pick(&mut self.random, &self.words.actions);
        let [path, program] = [false, true].map(|of_program| {
            let path = self.path(of_program);
            self.near(path)
        });
        let host = pick(&mut self.random, &self.words.hosts);
        let host = pick(&mut self.random, &[host, host, &format!("x.{host}"), ""]).to_string();
        let nudge = *pick(&mut self.random, &[0, 0, 1, -1]);
        let port = pick(&mut self.random, &self.words.ports).wrapping_add_signed(nudge);
        let same_run = self.random.bool();
        let (harmless_config, hard_linked) = (self.random.bool(), self.random.bool());
        let context = cerco_core::event::FileContext {
            same_run,
            harmless_config,
            hard_linked,
            empty: self.random.bool(),
            ignores_case: false,
        };
        let resource = match action {
            Action::Exec => {
                let mut arguments: Vec<Vec<u8>> =
                    self.command().into_iter().map(Vec::from).collect();
                arguments.extend((nudge == 1).then(|| "other".into()));
                Resource::Program { context, path, command: arguments.remove(0), arguments }
            }
            Action::ConnectUnix => Resource::Socket { path, same_run },
            Action::Connect | Action::Listen => {
                let flip = 1_u128.checked_shl(self.random.u32(..200)).unwrap_or(0);
                let ip = match pick(&mut self.random, &self.words.addresses) {
                    IpAddr::V4(ip) if nudge == 1 => ip.to_ipv6_mapped().into(),
                    IpAddr::V4(ip) => {
                        IpAddr::V4((ip.to_bits() ^ (flip % 0xffff_ffff) as u32).into())
                    }
                    IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() ^ flip).into()),
                };
                let protocol = *pick(&mut self.random, &Protocol::ALL);
                Resource::Endpoint { host, ip, port, protocol, same_run }
            }
            Action::Http => {
                let method = pick(&mut self.random, &["GET", "POST", "PUT"]).to_string();
                let path = pick(&mut self.random, &["/", "/a", "/a/b"]).to_string();
                Resource::Http {
                    scheme: "https".into(),
                    host,
                    port,
                    method,
                    path,
                    query: "".into(),
                }
            }
            _ => Resource::File { path, context },
        };
        let marks = self.random.u32(..) & self.random.u32(..) & policy.mark_bits(policy.marks());
        Sample { action, resource, program, marks }
    }
}

/// Tests whose answer is known before any request.
const FIXED_TESTS: [&str; 13] = [
    "principal == Agent::\"someone-else\"",
    "principal in [Agent::\"agent\", Agent::\"codex\"]",
    "principal.user like \"*e*\"",
    "action in Action::\"modify\"",
    "action != Action::\"create\"",
    "resource is Path",
    "resource has host && resource.host like \"*.test\"",
    "context has sameRun && context.sameRun",
    "context has harmlessConfig && context.harmlessConfig",
    "context has hardLinked && context.hardLinked",
    "context has empty && context.empty",
    "context has program.name",
    "ip(\"10.1.0.0/16\").isInRange(ip(\"10.0.0.0/8\"))",
];

fn acts_on_path(action: Action) -> bool {
    !matches!(action, Action::Connect | Action::Listen | Action::Http)
}
