//! What the presets, the findings and `learn` each say of an operation.

use std::sync::Once;

use cerco_catalog::{Catalog, TEXT};
use cerco_policy::{Policy, Ruling, Selection, Setting};
use cerco_review::{FindingKind, learn, overview};

use crate::judged::{Judged, operation, setting, text};
use crate::script::Place;

/// All that is written anywhere about the agent `wren`.
const NEW_ENTRY: &str = r#"
[wren]
commands = ["wrn"]
models = ["models.wren.example"]
hosts = ["login.wren.example"]
state = ["~/.local/state/wren"]
own-hooks = ["~/.local/state/wren/hooks"]
logins = ["~/.local/state/wren/login"]
registry-tokens = ["~/.wren/token"]
readers = ["wrn"]
caches = ["~/.wren/cache"]
variables = ["WREN_HOME=~/.local/state/wren", "WREN_CACHE=~/.wren/cache"]
agent-settings = ["./.wren.toml"]
escape-sockets = ["/run/wren/daemon"]
publishers = ["wrn"]
publish-words = ["ship"]
cases = ["allow connect models.wren.example:443"]
"#;

/// The shipped catalog and the new entry. Each test calls this first.
pub(crate) fn catalog() -> &'static Catalog {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| Catalog::parse(&format!("{TEXT}{NEW_ENTRY}")).unwrap().install().unwrap());
    Catalog::get()
}

pub(crate) fn presets(agent: &str, names: &str) -> Policy {
    load(names, &Setting { agent: agent.into(), ..setting() })
}

pub(crate) fn sharing_home(agent: &str, names: &str) -> Policy {
    load(names, &Setting { agent: agent.into(), shares_home: true, ..setting() })
}

fn load(names: &str, setting: &Setting) -> Policy {
    let presets = names.split_whitespace().map(String::from).collect();
    Policy::load(&Selection { presets, ..Selection::default() }, setting).unwrap()
}

/// `line`, with the workspace's private home for its `~`.
pub(crate) fn in_private_home(line: &str) -> String {
    let Setting { home, workspace, .. } = setting();
    line.replace('~', cerco_catalog::private_home(&home, &workspace).to_str().unwrap())
}

/// The ruling on `line`, for a run that holds every mark.
pub(crate) fn ruling(policy: &Policy, line: &str) -> Ruling {
    let (action, resource) = operation(line);
    policy.decide(action, &resource, b"/usr/bin/agent", policy.mark_bits(policy.marks()))
}

/// Whether a rule forbids it, which is more than that none permits it.
pub(crate) fn forbids(policy: &Policy, line: &str) -> bool {
    let ruling = ruling(policy, line);
    !ruling.allowed && !ruling.rules.is_empty()
}

/// The findings of a run in which `program` does `lines`, each with the operations that it counts.
pub(crate) fn findings(program: &str, lines: &[String]) -> Vec<(FindingKind, usize)> {
    let (place, all) = (Place::new(), text("permit (principal, action, resource);"));
    let mut run = Judged::start(&place, &all, false);
    run.script.spawn(0, 100, program);
    let run = run.play(&lines.join(",")).finish(&place);
    let findings = overview(&place.open(), &run).unwrap().findings;
    findings.iter().map(|finding| (finding.kind, finding.count as usize)).collect()
}

/// The policy learned from an audited run that did `lines`.
pub(crate) fn learned(lines: &[String]) -> Policy {
    let (place, none) = (Place::new(), text(""));
    let run = Judged::start(&place, &none, true).play(&lines.join(",")).finish(&place);
    text(&learn(&place.open(), &[run], &mut |_| true).unwrap().policy)
}
