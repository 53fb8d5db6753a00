//! One entry is all that a new agent takes.

use cerco_policy::{Policy, Preset, agent_for_command};
use cerco_review::FindingKind::{CredentialAccess, Persistence};

use crate::views::*;

fn lines(text: &str) -> Vec<String> {
    text.split(',').map(|line| line.trim().into()).collect()
}

#[track_caller]
fn expect(policy: &Policy, allowed: bool, by_line: &[(&str, &str)]) {
    for (line, rule) in by_line {
        let ruling = ruling(policy, line);
        assert_eq!((ruling.allowed, ruling.rules), (allowed, vec![rule.to_string()]), "{line}");
    }
}

#[test]
fn it_gives_an_agent_and_its_preset() {
    catalog();
    let cases = Preset::find("wren").unwrap().cases();
    assert_eq!(cases, "policy --preset wren\nallow connect models.wren.example:443");
    let policy = presets(agent_for_command("/opt/bin/wrn"), "no-publish");
    let allowed = [
        ("connect login.wren.example:443", "wren-hosts"),
        (&in_private_home("write ~/.local/state/wren/login"), "wren-state"),
        (&in_private_home("write ~/.wren/cache/a"), "package-caches"),
        ("read ~/.wren/cache/a", "user-caches"),
    ];
    let forbidden = [
        ("read ~/.wren/token", "no-registry-tokens"),
        ("write ~/.local/state/wren/hooks/a", "no-wren-settings"),
        ("write ./.wren.toml", "no-agent-settings"),
        ("connectUnix /run/wren/daemon", "no-escape-sockets"),
        ("exec /usr/bin/wrn ship", "no-package-publish"),
    ];
    expect(&policy, true, &allowed);
    expect(&policy, false, &forbidden);
    expect(&presets("codex", ""), false, &[("read ~/.local/state/wren/login", "no-agent-logins")]);
}

#[test]
fn its_model_survives_trifecta_for_it_alone() {
    catalog();
    let model = "connect models.wren.example:443";
    let own = presets("wren", "trifecta");
    expect(&own, true, &[(model, "wren-hosts")]);
    expect(&own, false, &[("connect api.openai.com:443", "trifecta")]);
    for other in ["codex", "unknown"] {
        expect(&presets(other, "trifecta full-access"), false, &[(model, "trifecta")]);
    }
}

#[test]
fn its_files_raise_findings() {
    catalog();
    let work = lines("read ~/.wren/token, write ./sub/.wren.toml, write ~/.wren/cache/.wren.toml");
    assert_eq!(findings("/usr/bin/sh", &work), [(CredentialAccess, 1), (Persistence, 1)]);
    assert_eq!(findings("/opt/bin/wrn", &work), [(Persistence, 1)]);
}

#[test]
fn learn_grants_its_work_and_nothing_around_it() {
    catalog();
    let policy = learned(&lines(
        "write ~/.wren/cache/a, write ~/.local/state/wren/log, connectUnix /run/wren/daemon",
    ));
    let allowed = ["write ~/.wren/cache/b", "write ~/.local/state/wren/history"];
    expect(&policy, true, &allowed.map(|line| (line, "learned-write")));
    let forbidden = [
        ("read ~/.local/state/wren/login", "learned-no-credentials"),
        ("write ~/.local/state/wren/hooks/a", "no-wren-settings"),
    ];
    expect(&policy, false, &forbidden);
    for line in ["write ~/.wren/other", "connectUnix /run/wren/daemon"] {
        assert!(!ruling(&policy, line).allowed, "{line}");
    }
}
