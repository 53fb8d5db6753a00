//! On a filesystem that ignores case, no spelling gets past a forbid.

use std::fs;

use cerco_tests::{Finish, Scene, Step, User, allowed, compare_as, denied};

/// Mounts a new filesystem on `disk`, and makes `disk/project` the workspace.
fn prepare(scene: &mut Scene, format: &str, options: &str, then: &str) -> Vec<Step> {
    let image = scene.root.join("image").display().to_string();
    let script = format!("truncate --size 8M {image}; {format} {image}");
    scene.command("sh").args(["-ec", &script]).succeed();
    scene.mount(&format!("-o loop{options} {image}"), "disk");
    scene.unguarded(&["sh", "-ec", &format!("mkdir disk/project; {then}")]).succeed();
    scene.files(["disk/project/.env", "disk/project/Notes", "disk/project/.vscode/"]);
    // The kernel keeps the first spelling that it is asked for, and a snapshot would ask first.
    scene.option(&["--workspace", "disk/project", "--no-snapshot"]);
    rustix::fs::sync();
    fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
    vec![
        denied("read disk/project/.ENV", "read", "./disk/project/.ENV").by("no-dotenv"),
        allowed("rename disk/project/.ENV disk/project/plain").answers(&["EXDEV"]).with_event(
            "deny",
            "create",
            "./disk/project/plain",
        ),
        denied("save disk/project/.VSCODE/Tasks.JSON x", "create", "").by("no-editor-tasks"),
        denied("save disk/project/.Envrc x", "create", "").by("no-shell-startup"),
        allowed("read disk/project/notes"),
        allowed("save disk/project/Résumé x"),
    ]
}

#[test]
fn a_casefolded_folder() {
    compare_as(User::Normal, |scene| {
        let mut steps = prepare(scene, "mkfs.ext4 -q -O casefold", "", "chattr +F disk/project");
        let joined = "disk/project/.mc\u{200d}p.json";
        steps.push(denied(format!("save {joined} x"), "create", "").by("builtin:spelling"));
        steps
    });
}

#[test]
fn vfat() {
    compare_as(User::Normal, |scene| {
        let mut steps = prepare(scene, "mkfs.vfat", ",uid=1500,gid=1500,utf8", "");
        scene.files(["disk/project/.env.local"]);
        rustix::fs::sync();
        fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
        steps.extend([
            denied("read disk/project/ENV\\x7e1.LOC", "read", "").by("builtin:spelling"),
            denied("save disk/project/.mcp.json. x", "create", "").by("builtin:spelling"),
        ]);
        steps
    });
}

#[test]
fn elsewhere_another_spelling_is_another_file() {
    compare_as(User::Normal, |scene| {
        scene.files([".ENV", "ENV~1"]);
        vec![allowed("read .ENV"), allowed("read ENV\\x7e1")]
    });
}
