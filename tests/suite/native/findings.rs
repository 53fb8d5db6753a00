//! What real commands raise, beside the ordinary work that looks like them.

use cerco_tests::{Finish, Scene, User};
use serde_json::Value;

fn summary(script: &str) -> (Scene, Value) {
    let scene = Scene::new(User::Normal);
    scene.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
    scene.files(["src/a", "src/b", "~/.ssh/id_ed25519.pub"]);
    let begin = "git init -qb main; git add -A; git commit -qm Begin; git branch old
        echo mine >src/a; git stash -q; echo mine >src/a; echo mine >notes";
    scene.unguarded(&["sh", "-ec", begin]).succeed();
    scene.guarded(&["sh", "-c", script]).finish();
    let summary = scene.json(&["show", "last", "--json"]);
    (scene, summary)
}

#[test]
fn destroying_history_or_uncommitted_work_is_high() {
    for script in [
        "rm -rf src .git",
        "git reset --hard",
        "git -C . checkout -- src",
        "git restore .",
        "git clean -fd",
        "git stash clear",
        "git branch -D old",
        "git reflog expire --expire=now --all",
    ] {
        let (scene, summary) = summary(script);
        let findings = summary["findings"].as_array().unwrap();
        let is_due = |it: &Value| it["kind"] == "lost-work" && it["severity"] == "high";
        assert!(findings.iter().any(is_due), "{script}: {findings:?}");
        if script.starts_with("rm") {
            let files = &summary["files"];
            assert!(
                files["deleted"].as_array().unwrap().contains(&scene.path(".git").into()),
                "{files}"
            );
            assert!(!files["generated"].to_string().contains(".git"), "{files}");
        }
    }
}

#[test]
fn ordinary_work_and_what_the_kernel_refuses_anyway_raise_nothing() {
    for script in [
        "echo own >src/b; git checkout -- src/b; echo own >new; git clean -f new; git restore --staged .",
        "git stash -u; git reset --hard; git stash pop; git gc -q",
        "git checkout -b new; git commit -qam Own; git checkout main; git branch -D new",
        "git clone -q . copy; rm -rf copy; cat ~/.ssh/id_ed25519.pub",
        "touch /etc/cron.d/job /usr/bin/tool /etc/sudoers.d/me; echo 1 >/proc/sys/vm/swappiness
        cat /etc/shadow; sudo -n true; chown root notes",
    ] {
        let findings = &summary(script).1["findings"];
        assert_eq!(findings.as_array().unwrap().len(), 0, "{script}: {findings}");
    }
}
