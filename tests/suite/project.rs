//! What a run can do to its project's settings. `cli/tests/project` has the commands.

use cerco_tests::{Finish, User, allowed, compare_as, denied};

const BY: &str = "builtin:project-settings";

#[test]
fn a_run_is_under_its_trusted_settings_and_cant_change_make_move_or_shadow_them() {
    compare_as(User::Normal, |scene| {
        scene.files(["notes", "draft", "inner/", "private/x", "~/diary", "~/letter"]);
        scene.write("cerco.toml", "read = [\"~/diary\"]\npolicies = [\"rules\"]\n");
        let forbid = r#"@id("own") forbid (principal, action == Action::"read", resource in Path::"./private");"#;
        scene.write("rules/a.cedar", forbid);
        scene.write("inner/cerco.toml", "");
        for folder in [".", "inner"] {
            scene.unguarded(&["cerco", "trust", folder]).succeed();
        }
        scene.option(&["--write", &scene.path("~/project")]);
        ["cerco.toml", "rules", "inner", "~/.config"].iter().for_each(|it| scene.untouchable(it));
        let record = format!("~/.config/cerco/trusted{}", scene.path("cerco.toml"));
        vec![
            allowed("read ~/diary"),
            denied("read ~/letter", "read", "~/letter"),
            denied("read private/x", "read", "./private/x").by("own"),
            allowed("read cerco.toml"),
            denied("write cerco.toml text", "write", "./cerco.toml").by(BY),
            denied("chmod cerco.toml 511", "setAttributes", "./cerco.toml").by(BY),
            denied("rename draft cerco.toml", "write", "./cerco.toml").by(BY),
            denied("unlink cerco.toml", "delete", "./cerco.toml").by(BY),
            denied("write rules/a.cedar text", "write", "./rules/a.cedar").by(BY),
            denied("mkdir rules/b.cedar 511", "create", "./rules/b.cedar").by(BY),
            denied("rename rules other", "delete", "./rules").by(BY),
            denied("unlink inner/cerco.toml", "delete", "./inner/cerco.toml").by(BY),
            denied(format!("write {record} text"), "write", &record).by("builtin:cerco-files"),
            // As a clone or a work tree brings one along. It has no effect until it is trusted.
            allowed("mkdir clone 511 ; save clone/cerco.toml text"),
        ]
    });
}

#[test]
fn a_run_cant_make_settings_in_its_workspace_or_above_it() {
    compare_as(User::Normal, |scene| {
        scene.files(["notes"]);
        scene.option(&["--preset", "full-access", "--no-project"]);
        vec![
            denied("mkdir cerco.toml 511", "create", "./cerco.toml").by(BY),
            denied("symlink project/notes ~/cerco.toml", "create", "~/cerco.toml").by(BY),
        ]
    });
}
