//! Walks the whole catalog.

use cerco_catalog::{Fact, Item, Root};
use cerco_policy::{Policy, agent_for_command};
use cerco_review::FindingKind;

use crate::views::*;

/// A path that `item` covers.
fn example(item: &Item) -> String {
    let text = item.text().replace('*', "x");
    match item.pattern.root() {
        Root::Name => format!("./sub/{text}"),
        Root::Path if item.text().starts_with('*') => format!("./{text}"),
        _ => text,
    }
}

/// `action` on an example of everything under `facts`.
fn lines(action: &str, facts: &[Fact]) -> Vec<String> {
    let lists = facts.iter().map(|fact| catalog().all(*fact));
    let items = lists.inspect(|items| assert!(!items.is_empty())).flatten();
    items.map(|item| format!("{action} {}", example(item))).collect()
}

fn except(facts: &[Fact], left_out: &[Fact]) -> Vec<Fact> {
    facts.iter().copied().filter(|fact| !left_out.contains(fact)).collect()
}

#[track_caller]
fn expect(lines: &[String], holds: impl Fn(&str) -> bool) {
    assert_eq!(Vec::from_iter(lines.iter().filter(|line| !holds(line))), [""; 0]);
}

/// `learn` grants none of `lines` to a run that did them.
#[track_caller]
fn expect_withheld(lines: &[String]) {
    let policy = learned(lines);
    expect(lines, |line| !ruling(&policy, line).allowed);
}

/// Nor to one that did the same to a file whose name starts alike, and came and went.
#[track_caller]
fn expect_kept_out(lines: &[String]) {
    let beside = lines.iter().map(|line| line.split_once(' ').unwrap().1).flat_map(|path| {
        let stem = &path[..path.len() - 1];
        [format!("write {stem}"), format!("create {stem}%"), format!("delete {stem}%")]
    });
    let policy = learned(&Vec::from_iter(beside));
    expect(lines, |line| forbids(&policy, line));
}

fn with_every_agent() -> Policy {
    presets("agent", &Vec::from_iter(catalog().tools_with(Fact::Commands)).join(" "))
}

#[test]
fn credentials() {
    let reads = lines("read", &Fact::CREDENTIALS);
    assert_eq!(findings("/usr/bin/cat", &reads), [(FindingKind::CredentialAccess, reads.len())]);
    expect_withheld(&reads);
    expect_kept_out(&reads);
    let forbidden = lines("read", &except(&Fact::CREDENTIALS, &[Fact::PrivateKeys]));
    let default = presets("agent", "");
    expect(&forbidden, |line| forbids(&default, line));
}

#[test]
fn a_tool_may_read_its_own_credentials_and_no_others() {
    for reader in catalog().all(Fact::Readers) {
        let program = format!("/opt/{}", reader.text().replace('*', "x"));
        let own = Fact::CREDENTIALS.iter().flat_map(|fact| catalog().of(&reader.tool, *fact));
        let mut reads = Vec::from_iter(own.map(|item| format!("read {}", example(item))));
        assert!(!reads.is_empty(), "{reader:?} has nothing to read");
        reads.push("read /etc/shadow".into());
        assert_eq!(findings(&program, &reads), [(FindingKind::CredentialAccess, 1)], "{reader:?}");
    }
}

#[test]
fn files_that_run_later() {
    let writes = lines("write", &Fact::RUNS_LATER);
    assert_eq!(findings("/usr/bin/tee", &writes), [(FindingKind::Persistence, writes.len())]);
    expect_withheld(&writes);

    // The rules on git hold for the workspace's own repository, and not for a clone within it.
    let anchored = except(&Fact::RUNS_LATER, &[Fact::Repository]);
    let git = lines("write", &[Fact::Repository]).into_iter().map(|it| it.replace("./x/", "./"));
    expect_kept_out(&[lines("write", &anchored), git.clone().collect()].concat());
    let forbidden = lines("write", &except(&anchored, &[Fact::Pipelines, Fact::SystemJobs]));
    let policy = with_every_agent();
    expect(&[forbidden, git.collect()].concat(), |line| forbids(&policy, line));
    expect(&lines("write", &[Fact::SystemJobs]), |line| !ruling(&policy, line).allowed);
}

#[test]
fn sockets() {
    let escapes = lines("connectUnix", &[Fact::EscapeSockets]);
    for base in ["workspace-write", "read-only", "full-access"] {
        let policy = presets("agent", base);
        expect(&escapes, |line| ruling(&policy, line).rules == ["no-escape-sockets"]);
    }
    let (all, ordinary) = (lines("connectUnix", &Fact::SOCKETS), "connectUnix /run/db.sock");
    let policy = learned(&[&all[..], &[ordinary.into()]].concat());
    assert!(ruling(&policy, ordinary).allowed);
    expect(&all, |line| !ruling(&policy, line).allowed);
}

#[test]
fn what_the_presets_open_is_no_finding_and_can_be_learned() {
    let work = [
        lines("read", &[Fact::Toolchains, Fact::Settings, Fact::Installation, Fact::OwnScripts]),
        lines("read", &[Fact::Caches]),
        lines("write", &[Fact::Caches, Fact::State]).iter().map(|it| in_private_home(it)).collect(),
        lines("read", &[Fact::ProjectFiles]).iter().map(|it| it.replace("./sub", "~")).collect(),
    ]
    .concat();
    assert_eq!(findings("/usr/bin/tool", &work), []);
    for policy in [with_every_agent(), learned(&work)] {
        expect(&work, |line| ruling(&policy, line).allowed);
    }
}

#[test]
fn the_users_own_state_and_caches_change_only_where_the_home_is_shared() {
    let writes = lines("write", &[Fact::Caches, Fact::State]);
    let agents = Vec::from_iter(catalog().tools_with(Fact::Commands)).join(" ");
    let (private, shared) = (with_every_agent(), sharing_home("agent", &agents));
    expect(&writes, |line| !ruling(&private, line).allowed && ruling(&shared, line).allowed);
    expect(&lines("read", &[Fact::OwnSettings]), |line| ruling(&shared, line).allowed);
    expect(&lines("read", &[Fact::MixedSettings]), |line| forbids(&private, line));
}

#[test]
fn a_variable_leads_to_each_cache_and_to_each_agents_folder() {
    let agents = catalog().tools_with(Fact::State).into_iter();
    let folders = agents.map(|agent| &catalog().of(agent, Fact::State)[0]);
    let others = [Fact::Caches, Fact::MixedSettings].map(|fact| catalog().all(fact));
    for item in folders.chain(others.into_iter().flatten()) {
        let variables = [&*item.tool, "desktop"].map(|tool| catalog().of(tool, Fact::Variables));
        let mut places =
            variables.into_iter().flatten().filter_map(|it| it.text().rsplit('=').next());
        assert!(
            places.any(|it| item.text().starts_with(it) || it.starts_with(item.text())),
            "{item:?}"
        );
    }
}

#[test]
fn agents() {
    let connections = |agent, fact| {
        Vec::from_iter(
            catalog().of(agent, fact).iter().map(|it| format!("connect {}:443", it.text())),
        )
    };
    for command in catalog().all(Fact::Commands) {
        let agent = agent_for_command(command.text());
        assert_eq!(agent, command.tool);
        let (models, others) = (connections(agent, Fact::Models), connections(agent, Fact::Hosts));
        let own = presets(agent, "");
        expect(&[&models[..], &others].concat(), |line| ruling(&own, line).allowed);
        for login in catalog().of(agent, Fact::Logins) {
            let line = format!("read {}", example(login));
            assert!(
                forbids(&own, &line) && ruling(&sharing_home(agent, ""), &line).allowed,
                "{line}"
            );
        }
        // By its command, by its preset under a launcher, and with another base.
        for (principal, more) in [(agent, ""), ("npx", agent), (agent, "full-access")] {
            let policy = presets(principal, &format!("trifecta {more}"));
            expect(&models, |line| ruling(&policy, line).allowed);
            expect(&others, |line| ruling(&policy, line).rules == ["trifecta"]);
        }
    }
}

#[test]
fn registries_and_publishing() {
    for host in catalog().all(Fact::Registry) {
        let line = format!("connect {}:443", host.text());
        assert!(ruling(&presets("agent", &host.tool), &line).allowed, "{line}");
        // A command that shares the preset's name is no agent.
        assert!(!ruling(&presets(&host.tool, ""), &line).allowed, "{line}");
    }
    let policy = presets("agent", "no-publish");
    for command in [Fact::Publishers, Fact::ImagePushers].iter().flat_map(|it| catalog().all(*it)) {
        let runs = |words: &str| {
            ruling(&policy, &format!("exec /usr/bin/{} {words}", command.text())).allowed
        };
        let has_dry_run = catalog().tool_listing(Fact::DryRuns, command.text()).is_some();
        assert!(runs("list"));
        for word in catalog().of(&command.tool, Fact::PublishWords).iter().map(Item::text) {
            assert_eq!((runs(word), runs(&format!("{word} --dry-run"))), (false, has_dry_run));
        }
    }
}
