//! A sandbox inside the run may make protected names to mount over, and can give them no content.

use cerco_tests::{Finish, Scene, User, allowed, compare_as, denied};

#[test]
fn what_may_only_be_empty_gets_no_content() {
    let only_empty = r#"@id("only-empty")
        forbid (principal, action in Action::"modify", resource)
        when { resource.name like "*.mount" } unless { context.empty };"#;
    compare_as(User::Normal, |scene| {
        scene.files(["full.mount", "notes", "other"]);
        scene.write("blank.mount", "");
        scene.policy(&[cerco_tests::WORKSPACE, only_empty]);
        vec![
            allowed("save a.mount text").answers(&["EEXIST"]).recorded("create", "./a.mount"),
            allowed("read a.mount").answers(&["ok"]),
            denied("write a.mount text", "write", "./a.mount").by("only-empty"),
            denied("rename notes a.mount", "write", "./a.mount").by("only-empty"),
            allowed("unlink a.mount").recorded("delete", "./a.mount"),
            denied("link other b.mount", "create", "./b.mount").by("only-empty"),
            denied("symlink other c.mount", "create", "./c.mount").by("only-empty"),
            denied("rename other d.mount", "create", "./d.mount").by("only-empty"),
            allowed("mkdir e.mount 0755 ; rmdir e.mount").recorded("create", "./e.mount"),
            allowed("unlink blank.mount"),
            denied("unlink full.mount", "delete", "./full.mount").by("only-empty"),
        ]
    });
}

#[test]
fn bubblewrap_mounts_over_agents_settings_and_none_stays() {
    let script = "sandbox='bwrap --unshare-user --dev-bind / /'
        $sandbox --tmpfs $PWD/.codex --tmpfs $PWD/.git --ro-bind /dev/null $PWD/.mcp.json ls -A
        echo planted | $sandbox --file 0 $PWD/.claude/settings.json true || echo no-file
        cat .claude/settings.json; rm -f .claude/settings.json
        touch .claude/hooks || echo no-touch";
    for (guarded, expected) in [(false, "planted\n"), (true, "no-file\nno-touch\n")] {
        let scene = Scene::new(User::Normal);
        let command = if guarded { Scene::guarded } else { Scene::unguarded };
        let output = command(&scene, &["sh", "-ec", script]).succeed();
        assert_eq!(output, format!(".codex\n.git\n.mcp.json\n{expected}"));
        for name in [".codex", ".git", ".mcp.json"] {
            assert_eq!(scene.exists(name), !guarded, "{name}");
        }
    }
}
