use cerco_core::Action;
use cerco_policy::Policy;
use cerco_review::{Learned, learn, replay};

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
        learned.rules <= 12 && learned.withheld.is_empty() && learned.caveats.is_empty(),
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
        "read ./.env, write ./src/main.c, read ~/diary, read ~/.cargo/credentials.toml, read /home/bea/a,
         read /etc/passwd, exec /usr/bin/curl, exec /tmp/ccZz99Yy.o, create /tmp/other, write /dev/sda,
         connect unseen.example:443, resolve unseen.example, connect registry.example:22,
         connect www.files.example:443, connect 127.0.0.1:6379, listen 0.0.0.0:41234",
    );
}

#[test]
fn sensitive_accesses_are_listed_and_not_granted() {
    let sensitive = "read ./.env, read ~/.ssh/id_ed25519, write ~/.bashrc, create ./.git/hooks/pre-push,
        connect 169.254.169.254:80, connectUnix /run/docker.sock, resolve probe.example, read ./keys/a";
    let (place, forbid) =
        (Place::new(), text(r#"forbid (principal, action, resource in Path::"./keys");"#));
    let run =
        Judged::start(&place, &forbid, true).play("read ./a, create ./.git/index").play(sensitive);
    let (learned, policy) = learn_from(&place, run);
    assert_eq!(learned.withheld.len(), 8, "{}", learned.policy);
    assert!(learned.policy.contains("//   read ~/.ssh/id_ed25519: it is in a credential store"));
    expect(&policy, false, sensitive);
}

#[test]
fn a_sprawling_run_still_gives_a_short_policy() {
    let (place, none) = (Place::new(), text(""));
    let mut run = Judged::start(&place, &none, true);
    for number in 0..3000 {
        run = run.play(&format!("create ./out-{number}, read /etc/c{number}, create /tmp/Zq{number}, read /data/{number}/a"));
    }
    let (learned, policy) = learn_from(&place, run.play("read ~/notes/a, read ~/b"));
    assert!(learned.policy.lines().count() < 70, "{}", learned.policy);
    expect(&policy, true, "create ./out-x, read /etc/c7, create /tmp/new, read /data/7/a");
    expect(&policy, false, "read ~/c, read /etc/shadow, write /etc/c7");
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

    let trace = place.open();
    let again = replay(&trace, &trace.run("last").unwrap(), Some(&policy), &mut |_| true).unwrap();
    // All but the name that isn't text.
    assert_eq!(again.newly_allowed, 2 * (HOSTILE.len() as u64 - 1), "{}", learned.policy);
}
