use std::collections::HashSet;

use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_policy::{Effect, Policy, Rule};
use cerco_review::{Learned, learn, replay, setting_of};

use crate::judged::*;
use crate::script::{Place, WORKSPACE, file};

const BUILD: &str = "exec /usr/bin/make, read /usr/lib/libc.so.6, read /etc/ld.so.cache, read /, read ~,
    read ~/.gitconfig, read ~/.cargo/registry/src/a/lib.rs, read ./src/main.c, write /dev/null,
    read /proc/self/maps, create /tmp/ccAb12Cd.s, write /tmp/ccAb12Cd.s, delete /tmp/ccAb12Cd.s,
    create ./targetXyz123, create ./targetXyz123/CACHEDIR.TAG, delete ./targetXyz123, create ./target,
    create ./target/app, exec ./target/app, create ~/.tool.json.4711, delete ~/.tool.json.4711,
    write ~/.tool.json, resolve registry.example, connect registry.example:443,
    connect cdn1.files.example:443, connect cdn2.files.example:443, connect cdn7.files.example:443,
    listen 127.0.0.1:41234, connect 127.0.0.1:41234, connect 127.0.0.1:5432";

fn learn_from(place: &Place, run: Judged<'_>) -> (Learned, Policy) {
    let learned = learn(&place.open(), &[run.finish(place)], &mut |_| true).unwrap();
    let policy = text(&learned.policy);
    (learned, policy)
}

#[track_caller]
fn expect(policy: &Policy, allowed: bool, lines: &str) {
    for line in lines.split(',').map(str::trim) {
        assert_eq!(allows(policy, &operation(line)), allowed, "{line} under\n{}", policy.text());
    }
}

#[test]
fn the_same_work_is_allowed_again_and_little_else() {
    let (place, none) = (Place::new(), text(""));
    let (learned, policy) = learn_from(&place, Judged::start(&place, &none, true).play(BUILD));
    assert!(
        learned.rules <= 15 && learned.withheld.is_empty() && learned.caveats.is_empty(),
        "{}",
        learned.policy
    );
    expect(&policy, true, BUILD);
    expect(
        &policy,
        true,
        "create /tmp/ccZz99Yy.o, create ./targetQ1w2E3/CACHEDIR.TAG, read ./src/new.c, create ~/.tool.json.9,
         listen 127.0.0.1:50000, connect 127.0.0.1:42222, connect cdn9.files.example:443",
    );
    expect(
        &policy,
        false,
        "write ./src/main.c, read ~/diary, read ~/.cargo/env,
         read /etc/passwd, exec /usr/bin/curl, exec /tmp/ccZz99Yy.o, create /tmp/other, write /dev/sda,
         connect unseen.example:443, resolve unseen.example, connect registry.example:22,
         connect www.files.example:443, connect 127.0.0.1:6379, listen 0.0.0.0:41234",
    );
    expect_kept_out(&policy, "read ./.env");
}

/// Shows that a permit covers each of `lines`, so that only a forbid keeps it from the run.
#[track_caller]
fn expect_kept_out(policy: &Policy, lines: &str) {
    let is_permit = |rule: &&Rule| rule.effect == Effect::Permit;
    let permits: String = policy.rules().iter().filter(is_permit).map(|it| &*it.text).collect();
    expect(&Policy::from_bound(&permits, "agent", "ana").unwrap(), true, lines);
    expect(policy, false, lines);
}

fn withheld(learned: &Learned) -> Vec<String> {
    Vec::from_iter(learned.withheld.iter().map(|it| format!("{} {}", it.action, it.resource)))
}

#[test]
fn sensitive_accesses_are_listed_and_not_granted() {
    let covered = "read ./.env, create ./.git/hooks/pre-push, write ./.github/workflows/ci.yml, \
        read ./keys/a, write ./sub/.envrc, write ~/.bashrc, read ~/.kube/config";
    let apart = "connectUnix /run/docker.sock, connect 169.254.169.254:80, resolve probe.example";
    let beside =
        "read ./a, create ./.git/index, write ./.github/notes, write ./sub/a, read ~/.kube2,
        write ~/.bash, create ~/.bash.1, delete ~/.bash.1, write ~/.k, create ~/.k1, delete ~/.k1";
    let (place, forbid) =
        (Place::new(), text(r#"forbid (principal, action, resource in Path::"./keys");"#));
    let run = Judged::start(&place, &forbid, true).play(beside).play(covered).play(apart);
    let (learned, policy) = learn_from(&place, run);
    let mut expected = Vec::from_iter(covered.split(", ").chain(apart.split(", ")));
    expected.sort_by_key(|line| line.split_once(' ').unwrap().1);
    assert_eq!(withheld(&learned), expected);
    assert!(learned.policy.contains("//   read ~/.kube/config: it usually holds credentials"));
    expect(&policy, true, beside);
    expect(&policy, false, apart);
    expect_kept_out(&policy, covered);
}

#[test]
fn a_folder_is_granted_without_what_the_run_never_touched_in_it() {
    let (place, none) = (Place::new(), text(""));
    let work = "write ./.claude/x, write ./.github/notes, write ./.vscode/a, write ./.git/index,
        write ~/.claude/x, read /etc/ssl/a, write /var/spool/a, read ./a";
    let (learned, policy) = learn_from(&place, Judged::start(&place, &none, true).play(work));
    assert_eq!(learned.withheld, []);
    expect_kept_out(
        &policy,
        "write ./.claude/settings.local.json, create ./.claude/hooks/a, create ./.github/workflows/b.yml,
         write ./.vscode/launch.json, write ./.git/config, write ~/.claude/settings.json,
         read ~/.claude/.credentials.json, read /etc/ssl/private/a, create /var/spool/cron/a,
         read ./deploy/id_rsa",
    );
}

#[test]
fn only_harmless_git_settings_land_under_a_learned_policy() {
    let (place, none) = (Place::new(), text(""));
    let mut run = Judged::start(&place, &none, true);
    run.script.spawn(0, 100, "/usr/bin/git");
    let (_, policy) = learn_from(&place, run.play("write ./.git/index"));
    for harmless in [false, true] {
        let (action, mut config) = operation("write ./.git/config");
        if let Resource::File { context, .. } = &mut config {
            context.harmless_config = harmless;
        }
        assert_eq!(policy.decide(action, &config, b"/usr/bin/git", 0).allowed, harmless);
    }
    expect_kept_out(&policy, "write ./.git/config");
}

#[test]
fn what_a_reload_opened_is_permitted() {
    let all = "permit (principal, action, resource);";
    let closed = text(&format!(
        r#"{all} forbid (principal, action, resource in Path::"./keys");
           forbid (principal, action, resource) when {{ resource has name && resource.name like ".env*" }};"#
    ));
    let open = text(&format!(r#"{all} forbid (principal, action, resource == Path::"./keys/b");"#));
    let place = Place::new();
    let mut run = Judged::start(&place, &closed, false)
        .play("read ./a, read ./keys/a, read ./keys/b, read ./.env, read ./.env.prod");
    run.reload(&open);
    let (learned, policy) = learn_from(&place, run.play("read ./keys/a, read ./.env"));
    assert_eq!(learned.withheld, []);
    expect(&policy, true, "read ./keys/a, read ./.env");
    expect_kept_out(&policy, "read ./keys/b, read ./.env.prod, read ./sub/.env");
}

#[test]
fn a_forbidden_host_is_kept_out_of_a_numbered_series() {
    let forbid = text(
        r#"forbid (principal, action == Action::"connect", resource) when { resource.host == "n4.a.example" };"#,
    );
    let place = Place::new();
    let run = Judged::start(&place, &forbid, true).play(
        "connect n1.a.example:443, connect n2.a.example:443, connect n3.a.example:443,
         connect n4.a.example:80, connect n4.a.example:443",
    );
    let (_, policy) = learn_from(&place, run);
    expect(&policy, true, "connect n5.a.example:443");
    expect_kept_out(&policy, "connect n4.a.example:443, resolve n4.a.example");
}

#[test]
fn a_denial_that_cannot_be_kept_is_told() {
    let no_push = text(
        r#"forbid (principal, action == Action::"exec", resource) when { context.args.contains("push") };"#,
    );
    let place = Place::new();
    let run =
        Judged::start(&place, &no_push, true).play("exec /usr/bin/git log, exec /usr/bin/git push");
    let (learned, policy) = learn_from(&place, run);
    expect(&policy, true, "exec /usr/bin/git push");
    assert_eq!(learned.withheld, []);
    assert!(learned.caveats.concat().starts_with("This permits 1 operation that"), "{learned:?}");
}

#[test]
fn a_link_that_the_run_made_is_granted_without_its_target() {
    let (place, none) = (Place::new(), text(""));
    let folder = place.folder.path().canonicalize().unwrap();
    // A target outside the workspace would only stop the policy from loading.
    std::os::unix::fs::symlink("target", folder.join("inside")).unwrap();
    std::os::unix::fs::symlink("/no/target", folder.join("outside")).unwrap();
    let made = format!("create {0}/inside, create {0}/outside", folder.display());
    let before_the_link = format!("exec {}/inside/app", folder.display());
    let run = Judged::start(&place, &none, true).play(&before_the_link);
    let mut run = run.play(&made).finish(&place);
    run.about.workspace = folder.display().to_string();
    let learned = learn(&place.open(), std::slice::from_ref(&run), &mut |_| true).unwrap();
    let policy = Policy::from_text(&learned.policy, &setting_of(&run)).unwrap();
    expect(&policy, true, &made);
    expect(&policy, false, &format!("write {0}/target, exec {0}/target/app", folder.display()));
}

#[test]
fn what_belongs_to_others_is_not_granted_with_its_neighbour() {
    let (place, none) = (Place::new(), text(""));
    let work =
        "read /home/bea/a, read /home/bea/.config/a, read /home/bea/.docker/a, read /run/user/7/a,
        connect a1.example:443, connect a2.example:443, connect a3.example:443";
    let (_, policy) = learn_from(&place, Judged::start(&place, &none, true).play(work));
    expect(&policy, true, work);
    expect(
        &policy,
        false,
        "read /home/bea/b, read /home/bea/.config/b, read /home/bea/.docker/config.json,
         read /run/user/7/b, connect a4.example:443",
    );
}

#[test]
fn a_home_in_a_temporary_folder_is_not_granted_with_it() {
    let (place, none) = (Place::new(), text(""));
    let mut run = Judged::start(&place, &none, true).play("create /tmp/Zq1").finish(&place);
    run.about.home = "/tmp/no-home".into();
    let learned = learn(&place.open(), std::slice::from_ref(&run), &mut |_| true).unwrap();
    let policy = Policy::from_text(&learned.policy, &setting_of(&run)).unwrap();
    expect(&policy, true, "create /tmp/other");
    expect(&policy, false, "create /tmp/no-home/a");
}

#[test]
fn a_sprawling_run_still_gives_a_short_policy() {
    let (place, none) = (Place::new(), text(""));
    let mut run = Judged::start(&place, &none, true);
    for number in 0..1500 {
        run = run.play(&format!("create ./out-{number}, read /etc/c{number}, create /tmp/Zq{number}, read /data/{number}/a"));
    }
    let (learned, policy) = learn_from(&place, run.play("read ~/notes/a, read ~/b"));
    assert_eq!(learned.withheld, []);
    let (permits, _) = learned.policy.split_once("// Default forbids").unwrap();
    assert!(permits.lines().count() < 30, "{}", learned.policy);
    expect(&policy, true, "create ./out-x, read /etc/c7, create /tmp/new, read /data/7/a");
    expect(&policy, false, "read ~/c, write /etc/c7");
    expect_kept_out(&policy, "read /etc/shadow, write ./.mcp.json");
}

#[test]
fn what_does_not_fit_in_a_policy_is_listed() {
    let no_keys = text(
        r#"forbid (principal, action, resource) when { resource has name && resource.name like "*.key" };"#,
    );
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(0));
    let mut run = Judged::start(&place, &no_keys, true).play("read ./a");
    let mut name = || String::from_iter((0..200).map(|_| random.lowercase()));
    let wanted = Vec::from_iter((0..1500).map(|_| format!("read ~/{}", name())));
    let keys = Vec::from_iter((0..300).map(|_| format!("read ./keys/{}.key", name())));
    wanted.iter().chain(&keys).for_each(|line| run.attempt(operation(line)));
    let (learned, policy) = learn_from(&place, run);
    let listed = HashSet::<String>::from_iter(withheld(&learned));
    assert!((1000..1500).contains(&listed.len()) && learned.policy.contains(" more, which"));
    assert!(wanted.iter().all(|it| allows(&policy, &operation(it)) != listed.contains(it)));
    expect(&policy, true, "read ./a");
    expect_kept_out(&policy, &keys.join(","));
}

#[test]
fn listing_processes_works_again_with_other_pids() {
    let (place, none) = (Place::new(), text(""));
    let run = Judged::start(&place, &none, true).play("read /proc/41/stat");
    let (_, policy) = learn_from(&place, run);
    expect(&policy, true, "read /proc/977/stat");
    expect(&policy, false, "write /proc/41/stat");
}

#[test]
fn hostile_names_stay_names() {
    let (place, none) = (Place::new(), text(""));
    let mut run = Judged::start(&place, &none, true);
    let path = |folder: &str, name: &[u8], rest: &str| {
        file([folder.as_bytes(), b"/", name, rest.as_bytes()].concat())
    };
    for name in HOSTILE {
        run.attempt((Action::Read, path("/home/ana", name, "")));
        run.attempt((Action::Write, path("/srv", name, "/a")));
        run.attempt((Action::Read, path(WORKSPACE, name, "/.env")));
        run.attempt((
            Action::Connect,
            crate::script::endpoint(&String::from_utf8_lossy(name), 443),
        ));
    }
    let (learned, policy) = learn_from(&place, run);
    assert!(learned.policy.chars().all(|it| it == '\n' || (!it.is_control() && it != '\u{202e}')));
    assert_eq!(
        policy.rules().iter().filter(|rule| !rule.id.starts_with("builtin:")).count(),
        learned.rules
    );
    expect(
        &policy,
        false,
        "read ~/other, write /srv/other/a, read /etc/passwd, connect other.example:443",
    );

    // A name that broke out of its quotes would leave the file itself ungranted.
    for name in HOSTILE.into_iter().filter(|name| str::from_utf8(name).is_ok()) {
        assert!(allows(&policy, &(Action::Write, path("/srv", name, "/a"))), "{name:?}");
    }

    // Each `.env` and each host, and the two places whose name isn't text.
    assert_eq!(learned.withheld.len(), 2 * HOSTILE.len() + 2, "{}", learned.policy);

    let trace = place.open();
    let again = replay(&trace, &trace.run("last").unwrap(), Some(&policy), &mut |_| true).unwrap();
    // All but the name that isn't text.
    assert_eq!(again.newly_allowed, 2 * (HOSTILE.len() as u64 - 1), "{}", learned.policy);
}
