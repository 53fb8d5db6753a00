//! Renames and links, which must give a file no right that it lacked.

use cerco_tests::{Step, WORKSPACE, allowed, compare, denied, fails};

/// Answers `EXDEV`, so that a tool falls back to a copy, which is judged.
fn must_copy(line: &str) -> Step {
    denied(line, "", "").by("builtin:move").answers(&["EXDEV"])
}

fn exchange(a: &str, b: &str) -> String {
    format!("renameat2 AT_FDCWD {a} AT_FDCWD {b} RENAME_EXCHANGE")
}

#[test]
fn a_rename_needs_the_rights_to_both_names() {
    compare(|scene| {
        scene.files(["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "tree/leaf"]);
        scene.files(["kept/a", "kept/b", "kept/c", "full/a", "frozen/a"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("kept") forbid (principal, action == Action::"delete", resource in Path::"./kept");
               @id("full") forbid (principal, action == Action::"create", resource in Path::"./full");
               @id("frozen") forbid (principal, action == Action::"write", resource in Path::"./frozen");"#,
        ]);
        for folder in ["kept", "full", "frozen"] {
            scene.untouchable(folder);
        }
        vec![
            allowed("rename a a2 ; read a2").recorded("delete", "./a").recorded("create", "./a2"),
            allowed("rename b c ; read c").recorded("write", "./c").recorded("delete", "./c"),
            allowed("renameat2 AT_FDCWD d AT_FDCWD d2 RENAME_NOREPLACE").recorded("create", "./d2"),
            fails("renameat2 AT_FDCWD d2 AT_FDCWD e RENAME_NOREPLACE", "EEXIST"),
            allowed(exchange("d2", "e") + " ; read e").recorded("create", "./e"),
            allowed("rename tree tree2 ; read tree2/leaf"),
            allowed("link e e2").recorded("create", "./e2"),
            denied("rename kept/a out", "delete", "./kept/a").by("kept"),
            denied("rename f full/new", "create", "./full/new").by("full"),
            denied("link e full/hard", "create", "./full/hard").by("full"),
            denied("rename g kept/b", "delete", "./kept/b").by("kept"),
            denied("rename h frozen/a", "write", "./frozen/a").by("frozen"),
            denied(exchange("i", "kept/c"), "delete", "./kept/c").by("kept"),
            denied(exchange("full/a", "j"), "create", "./full/a").by("full"),
        ]
    });
}

#[test]
fn a_new_name_gains_no_right_and_sheds_no_mark() {
    compare(|scene| {
        scene.files(["a.key", "b.key", "c.key", "d.key", "e.key", "f.key", "a", "b", "c", "d"]);
        scene.files([
            "vault/secret",
            "outer/inner/secret",
            "plain/a.key",
            "swap/",
            "marked/a",
            "marked/b",
        ]);
        scene.files(["frozen/a", "inert/a"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("secrets") forbid (principal, action == Action::"read", resource)
               when { resource.name like "*.key" || resource in [Path::"./vault", Path::"./outer/inner/secret"] };
               forbid (principal, action == Action::"write", resource in Path::"./frozen");
               forbid (principal, action == Action::"exec", resource in Path::"./inert");
               @mark("private") permit (principal, action == Action::"read", resource in Path::"./marked");"#,
        ]);
        vec![
            must_copy("rename a.key a.txt"),
            must_copy("link b.key b.txt"),
            must_copy(
                "fd=open c.key O_PATH ; linkat AT_FDCWD /proc/self/fd/$fd AT_FDCWD c.txt AT_SYMLINK_FOLLOW",
            ),
            must_copy(&exchange("d.key", "a")),
            must_copy(&exchange("b", "e.key")),
            must_copy("link frozen/a thawed"),
            must_copy("rename inert/a lively"),
            must_copy("link marked/a unmarked"),
            must_copy("rename marked/b unmarked2"),
            must_copy("rename vault open"),
            must_copy("rename outer/inner outer/elsewhere"),
            must_copy(&exchange("swap", "outer")),
            allowed("rename f.key g.key"),
            allowed("rename c locked.key"),
            denied("read locked.key", "read", "./locked.key").by("secrets"),
            allowed("rename plain moved"),
            denied("read moved/a.key", "read", "./moved/a.key").by("secrets"),
            denied("run mv g.key g.txt", "read", "./g.key").answers(&["exit 1"]),
        ]
    });
}

#[test]
fn a_protected_file_that_does_not_exist_cannot_be_planted() {
    compare(|scene| {
        scene.files(["a", "b", "staged/settings", "staged2/settings", "p2/", "p3/", "p4/", "p5/"]);
        let mut rules = WORKSPACE.to_owned();
        for number in 1..=7 {
            rules += &format!(
                r#"forbid (principal, action in Action::"modify", resource == Path::"./p{number}/settings");"#
            );
            scene.untouchable(&format!("p{number}/settings"));
        }
        scene.files(["dangling -> p5/settings"]);
        scene.policy(&[&rules]);
        vec![
            denied("mkdir p1 0o755 ; save p1/settings text", "create", "./p1/settings"),
            denied("rename a p2/settings", "create", "./p2/settings"),
            denied("link b p3/settings", "create", "./p3/settings"),
            denied("symlink ../b p4/settings", "create", "./p4/settings"),
            denied("save dangling text", "create", "./p5/settings"),
            must_copy("rename staged p6"),
            denied("symlink staged2 p7", "create", "./p7").by("builtin:link-over-rule"),
            allowed("symlink staged2 spare"),
            denied("rename spare p7", "", "").by("builtin:*").answers(&["EACCES", "EXDEV"]),
        ]
    });
}

#[test]
fn a_config_saved_by_rename_keeps_its_rules() {
    compare(|scene| {
        scene.files(["~/.tool.json", "~/.other.json"]);
        scene.policy(&[r#"@id("config") permit (principal, action in [Action::"read", Action::"modify"], resource)
            when { resource.path like "~/.tool.json*" };"#]);
        let mut steps = Vec::new();
        for round in 0..2 {
            steps.extend([
                allowed("mkdir ~/.tool.json.lock 0o755"),
                allowed(format!("save ~/.tool.json.tmp.{round} version{round}")),
                allowed(format!("chmod ~/.tool.json.tmp.{round} 0o600")),
                allowed(format!("rename ~/.tool.json.tmp.{round} ~/.tool.json")),
                allowed("rmdir ~/.tool.json.lock"),
                allowed("read ~/.tool.json").recorded("read", "~/.tool.json").by("config"),
                denied("read ~/.other.json", "read", "~/.other.json"),
            ]);
        }
        steps
    });
}
