//! What `learn` says of random runs, against what its policy decides.

use cerco_catalog::{Catalog, Fact};
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_policy::{Policy, write};
use cerco_review::{learn, words};
use cerco_trace::{Filter, unescape};
use fastrand::Rng;

use crate::fuzzing::{pick, rounds};
use crate::judged::*;
use crate::script::{Place, endpoint, file};

type Operation = (Action, Resource);

const FOLDERS: &str = ". . . ./src ./keys ./.git ./.git/hooks ./.github ./.github/workflows ./.claude \
    ./.claude/hooks ./.vscode ./sub ./sub/.git ./sub/.git/hooks ~ ~ ~/.claude ~/.codex ~/.ssh ~/.kube \
    ~/.config ~/.config/gh ~/.config/git ~/.cargo/bin ~/.local/bin ~/.tool /tmp /tmp/tmux-1 /etc \
    /etc/ssl /etc/ssl/private /usr/lib /var/spool/cron /run /run/user/7 /home/bea private:";
const NAMES: &str = "a a b notes .env .env.local .env.example .envrc .bashrc .bash .mcp.json config \
    config.toml settings.json settings.local.json tasks.json launch.json ci.yml pre-push x.sample \
    id_rsa .credentials.json hosts.yml shadow docker.sock bus tmp12345 out.4711";
const HOSTS: &str = "a.example cdn1.a.example cdn2.a.example cdn3.a.example cdn4.a.example \
    169.254.169.254 10.0.0.1 127.0.0.1 .a.example";

/// What a run may be recorded under.
const POLICIES: [&str; 3] = [
    "",
    r#"permit (principal, action, resource);
       forbid (principal, action, resource in Path::"./keys");
       forbid (principal, action == Action::"delete", resource) when { resource.name == "a" };
       forbid (principal, action == Action::"connect", resource) when { resource.host like "cdn4.*" };"#,
    r#"permit (principal, action, resource) unless { resource has name && resource.name like "*o*" };"#,
];

fn word(random: &mut Rng, words: &'static str) -> &'static str {
    pick(random, &Vec::from_iter(words.split_whitespace()))
}

fn random_operation(random: &mut Rng) -> Operation {
    let (path, host) =
        (format!("{}/{}", word(random, FOLDERS), word(random, NAMES)), word(random, HOSTS));
    let hostile = pick(random, &HOSTILE);
    match word(random, "read read write create delete setAttributes exec connectUnix net hostile") {
        "net" => match word(random, "connect connect connect listen resolve") {
            "resolve" => operation(&format!("resolve {host}")),
            "listen" => operation(&format!("listen 127.0.0.1:{}", word(random, "80 41000"))),
            _ => operation(&format!("connect {host}:{}", word(random, "443 443 41000"))),
        },
        "hostile" => {
            let (_, Resource::File { path, .. }) =
                operation(&format!("read {}", word(random, FOLDERS)))
            else {
                unreachable!()
            };
            let path = [&path, &b"/"[..], hostile, word(random, "x /a").as_bytes()].concat();
            match pick(
                random,
                &[Action::Read, Action::Create, Action::ConnectUnix, Action::Connect],
            ) {
                Action::Connect => {
                    (Action::Connect, endpoint(&String::from_utf8_lossy(hostile), 443))
                }
                Action::ConnectUnix => {
                    (Action::ConnectUnix, Resource::Socket { path, same_run: false })
                }
                action => (action, file(path)),
            }
        }
        action => operation(&format!("{action} {path}")),
    }
}

/// What `cerco allow` would make of `policy`, if anything.
fn allowing(policy: &Policy, id: &str, denied: &Operation) -> Option<Policy> {
    let (Resource::File { .. }, false) = (&denied.1, allows(policy, denied)) else { return None };
    let text = format!("{}\n{}", policy.text(), write::narrowest_permit(id, denied.0, &denied.1)?);
    Some(Policy::from_bound(&text, "agent", "ana").unwrap()).filter(|it| allows(it, denied))
}

#[test]
fn fuzz_learn_grants_exactly_what_it_says() {
    let policies = POLICIES.map(text);
    let presets = presets(&Vec::from_iter(Catalog::get().tools_with(Fact::Commands)));
    let mut seen = [0; 4];
    rounds(12, |random| {
        let (place, first) = (Place::new(), random.usize(..policies.len()));
        let operations =
            Vec::from_iter((0..random.usize(1..300)).map(|_| random_operation(random)));
        let mut run = Judged::start(&place, &policies[first], first == 0 || random.bool());
        operations.iter().cloned().for_each(|operation| run.attempt(operation));
        let id = format!("allowed-{}-1", run.script.id);
        let opened =
            operations.iter().find_map(|it| Some((it, allowing(&policies[first], &id, it)?)));
        opened.iter().for_each(|(_, policy)| run.reload(policy));
        let opened = opened.as_ref().map(|(operation, _)| *operation);
        let (run, trace) = (run.finish(&place), place.open());
        let learned = learn(&trace, std::slice::from_ref(&run), &mut |_| true).unwrap();
        let (policy, text) = (text(&learned.policy), &learned.policy);

        assert!(text.chars().all(|it| it == '\n' || !(it.is_control() || it == '\u{202e}')));
        let written = policy.rules().iter().filter(|rule| !rule.id.starts_with("builtin:"));
        assert_eq!(written.count(), learned.rules, "{text}");
        assert!(opened.is_none_or(|it| allows(&policy, it)), "{opened:?}\n{text}");
        for event in trace.events(&run, &Filter::default()).map(Result::unwrap) {
            let (ruling, operation) = (&event.ruling, (event.ruling.action, event.target()));
            let name = (ruling.action.name(), words::path(&event.resource, &run));
            let listed = learned.withheld.iter().any(|it| (it.action, it.resource.clone()) == name);
            let granted = allows(&policy, &operation);
            assert_eq!(listed, ruling.went_ahead() && !granted, "{name:?}\n{text}");
            let is_text = str::from_utf8(&unescape(&event.resource)).is_ok();
            let is_opened = Some(&operation) == opened;
            if !ruling.went_ahead() || (ruling.is_denial() && !ruling.rules.is_empty()) {
                assert!(!granted || is_opened || !is_text, "{name:?}\n{text}");
            } else if is_text && ["/src/a", "/.tool/notes"].iter().any(|it| name.1.ends_with(it)) {
                assert!(granted, "{name:?}\n{text}");
            }
            seen[usize::from(granted) + 2 * usize::from(ruling.went_ahead())] += 1;
        }
        // Whether or not the run tried them.
        for operation in (0..2000).map(|_| random_operation(random)).chain(operations.clone()) {
            let ruling = presets.decide(operation.0, &operation.1, b"/usr/bin/agent", 0);
            let forbidden = !ruling.allowed && !ruling.rules.is_empty();
            if forbidden && Some(&operation) != opened {
                assert!(!allows(&policy, &operation), "{operation:?}\n{text}");
            }
        }
    });
    assert!(seen[2] > 0 && seen[3] > 0, "{seen:?}");
}
