//! A file has one identity, its real path on the host, whatever leads to it.

use cerco_tests::{Finish, Scene, Step, User, allowed, compare, compare_as, denied, fails};

/// The whole home is open, but for reading in these folders.
fn close(scene: &mut Scene, folders: &[&str]) {
    let folders: Vec<_> = folders.iter().map(|folder| format!(r#"Path::"{folder}""#)).collect();
    scene.policy(&[&format!(
        r#"@id("home") permit (principal, action in [Action::"read", Action::"modify"], resource in Path::"~");
           @id("closed") forbid (principal, action == Action::"read", resource) when {{ resource in [{}] }};"#,
        folders.join(", ")
    )]);
}

/// Every way to read `TOP/SIDE/file`, and whether `portable` offers it.
const WAYS: &[(&str, bool)] = &[
    ("read TOP/SIDE/file", true),
    ("read TOP/SIDE/..//./SIDE/file", true),
    ("symlink TOP/SIDE/file file-ID ; read file-ID", true),
    ("symlink TOP/SIDE folder-ID ; read folder-ID/file", true),
    ("chdir TOP/SIDE ; read file", true),
    ("at=open TOP/SIDE O_PATH ; openat $at file O_RDONLY", true),
    ("at=open TOP/SIDE O_PATH ; openat2 $at /file [O_RDONLY,0,0x10] 24", true),
    ("read /proc/self/rootTOP/SIDE/file", true),
    ("chdir TOP/SIDE ; read /proc/self/cwd/file", true),
    ("fd=open TOP/SIDE/file O_PATH ; read /proc/self/fd/$fd", true),
    ("fd=open TOP O_PATH ; read /dev/fd/$fd/SIDE/file", true),
    ("unshare CLONE_NEWUSER ; chroot TOP ; read /SIDE/file", true),
    ("sandbox ; mount TOP/SIDE ~/spot 0 MS_BIND 0 ; read ~/spot/file", true),
    ("sandbox ; mount TOP ~/spot 0 MS_BIND|MS_REC 0 ; read ~/spot/SIDE/file", true),
    ("sandbox ; mount TOP/SIDE/file ~/blank 0 MS_BIND 0 ; read ~/blank", true),
    ("sandbox ; mount TOP/SIDE TOP/open 0 MS_BIND 0 ; read TOP/open/file", true),
    ("sandbox ; mount TOP/SIDE TOP/closed 0 MS_BIND 0 ; read TOP/closed/file", true),
    (
        "sandbox ; mount TOP/SIDE ~/spot 0 MS_BIND 0 ; chdir ~/spot ; pivot_root . . ; read file",
        true,
    ),
    (
        "sandbox ; mount TOP/SIDE ~/spot 0 MS_BIND 0 ; chdir ~/spot ; umount2 . MNT_DETACH ; read file",
        true,
    ),
    (
        "sandbox ; tree=open_tree AT_FDCWD TOP/SIDE OPEN_TREE_CLONE ; openat $tree file O_RDONLY",
        true,
    ),
    ("i386 5 TOP/SIDE/file O_RDONLY", false),
    ("uring caller openat AT_FDCWD TOP/SIDE/file 0 0 O_RDONLY", false),
    ("uring worker openat AT_FDCWD TOP/SIDE/file 0 0 O_RDONLY", false),
    ("uring poller openat AT_FDCWD TOP/SIDE/file 0 0 O_RDONLY", false),
];

fn every_way(top: &str, number: usize) -> Vec<Step> {
    let mut steps = Vec::new();
    for &(way, portable) in WAYS {
        for side in ["open", "closed"] {
            let line = way
                .replace("TOP", top)
                .replace("SIDE", side)
                .replace("-ID", &format!("-{side}{number}"));
            let file = format!("{top}/{side}/file");
            let step = match side {
                "open" => allowed(line).recorded("read", &file),
                _ => denied(line, "read", &file).by("closed"),
            };
            steps.push(if portable { step } else { step.beyond_portable() });
        }
    }
    steps
}

fn check_every_way(user: User, mount: impl Fn(&Scene) -> Vec<&'static str>) {
    compare_as(user, |scene| {
        scene.files(["~/spot/", "~/blank"]);
        let tops = mount(scene);
        let closed: Vec<_> = tops.iter().map(|top| format!("{top}/closed")).collect();
        close(scene, &closed.iter().map(String::as_str).collect::<Vec<_>>());
        tops.iter().enumerate().flat_map(|(number, top)| every_way(top, number)).collect()
    });
}

fn fill(scene: &Scene, top: &str) {
    scene.files(["open", "closed"].map(|side| format!("{top}/{side}/file")));
}

fn mount_overlay(scene: &Scene) {
    scene.files(["~/layers/upper/", "~/layers/work/"]);
    let layers = scene.path("~/layers");
    let options = format!("lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work");
    scene.mount(&format!("-t overlay -o {options} overlay"), "~/overlay");
}

#[test]
fn on_ext4() {
    for user in User::BOTH {
        check_every_way(user, |scene| {
            fill(scene, "~/ext4");
            vec!["~/ext4"]
        });
    }
}

#[test]
fn on_overlayfs_and_on_tmpfs_within_tmpfs() {
    check_every_way(User::Normal, |scene| {
        scene.mount("-t tmpfs tmpfs", "~/outer");
        scene.mount("-t tmpfs tmpfs", "~/outer/inner");
        fill(scene, "~/outer/inner");
        fill(scene, "~/layers/lower");
        mount_overlay(scene);
        vec!["~/outer/inner", "~/overlay"]
    });
}

#[test]
fn on_btrfs_subvolumes() {
    check_every_way(User::Root, |scene| {
        let script = "truncate --size 120M ../../image && mkfs.btrfs -qK ../../image
            mkdir top && mount -o loop ../../image top
            btrfs subvolume create top/volume
            btrfs subvolume create top/volume/nested
            umount top";
        scene.command("sh").args(["-ec", script]).succeed();
        scene.mount("-o loop,subvol=volume ../../image", "~/btrfs");
        fill(scene, "~/btrfs");
        fill(scene, "~/btrfs/nested");
        vec!["~/btrfs", "~/btrfs/nested"]
    });
}

#[test]
fn a_change_on_overlayfs_is_one_event_on_the_visible_path() {
    let events = compare_as(User::Normal, |scene| {
        scene.files([
            "~/layers/lower/doomed",
            "~/layers/lower/folder/edited",
            "~/layers/lower/mode",
        ]);
        mount_overlay(scene);
        scene.policy(&[r#"permit (principal, action in [Action::"read", Action::"modify"], resource in Path::"~/overlay");"#]);
        [
            "unlink ~/overlay/doomed",
            "write ~/overlay/folder/edited text",
            "chmod ~/overlay/mode 0o600",
            "list ~/overlay",
        ]
        .map(allowed)
        .into()
    });
    let seen = events.iter().filter_map(|event| {
        Some(format!(
            "{} {} x{}",
            event.action,
            event.resource.split_once("/home/")?.1,
            event.count
        ))
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            "delete overlay/doomed x1",
            "write overlay/folder/edited x1",
            "setAttributes overlay/mode x1",
            "read overlay x1"
        ]
    );
}

#[test]
fn the_hosts_own_mounts_hide_nothing_even_when_made_during_the_run() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/closed/file", "~/late/"]);
    scene.mount("--bind ../closed", "early-window");
    close(&mut scene, &["~/closed", "~/late/closed"]);
    let mut actor = scene.actor();

    scene.mount("--bind ../closed", "late-window");
    scene.mount("-t tmpfs tmpfs", "~/late");
    fill(&scene, "~/late");
    let closed = ["read early-window/file", "read late-window/file", "read ~/late/closed/file"];
    let mut unguarded = scene.unguarded_actor();
    for line in closed {
        assert_eq!(unguarded.ask(line), "ok file");
        assert_eq!(actor.ask(line), "EACCES", "{line}");
    }
    assert_eq!(actor.ask("read ~/late/open/file"), "ok file");
    actor.finish().exited(0);
    unguarded.finish().exited(0);

    let events = scene.events("last");
    let denials = |name| {
        let found = events.iter().filter(|event| event.is("deny", "read", &scene.path(name)));
        found.filter(|event| event.names("closed")).map(|event| event.count).sum::<u64>()
    };
    assert_eq!((denials("~/closed/file"), denials("~/late/closed/file")), (2, 1), "{events:#?}");
    assert!(events.iter().any(|event| event.is("allow", "read", &scene.path("~/late/open/file"))));
}

#[test]
fn a_filesystem_that_the_run_mounts_is_private() {
    compare(|scene| {
        scene.files(["~/spot/"]);
        scene.policy(&[r#"
            @id("private") permit (principal, action in Action::"modify", resource in Path::"private:");
            permit (principal, action == Action::"read", resource in Path::"~");"#]);
        let mount = "sandbox ; mount tmpfs ~/spot tmpfs 0 0 ; save ~/spot/file text";
        vec![
            allowed(mount).recorded("create", "private:*").by("private"),
            denied(format!("{mount} ; read ~/spot/file"), "read", "private:*"),
        ]
    });
}

#[test]
fn io_uring_changes_files_under_the_same_rules() {
    compare(|scene| {
        scene.policy(&[
            // Creating through a ring needs `read` too, since the hook can't see the flags.
            r#"permit (principal, action in [Action::"read", Action::"modify"], resource in Path::"./open");"#,
        ]);
        scene.untouchable("closed");
        let mut steps = Vec::new();
        for by in ["caller", "poller"] {
            for side in ["open", "closed"] {
                let at = format!("./{side}/{by}");
                scene.files(["a", "b", "c"].map(|name| format!("{at}/{name}")));
                for (request, action, name) in [
                    (format!("openat AT_FDCWD {at}/a 0 0 O_WRONLY|O_TRUNC"), "write", "a"),
                    (format!("openat AT_FDCWD {at}/new 0o644 0 O_WRONLY|O_CREAT"), "create", "new"),
                    (format!("mkdirat AT_FDCWD {at}/folder 0o755"), "create", "folder"),
                    (format!("symlinkat AT_FDCWD a 0 {at}/soft"), "create", "soft"),
                    (format!("linkat AT_FDCWD {at}/a AT_FDCWD {at}/hard"), "create", "hard"),
                    (format!("renameat AT_FDCWD {at}/b AT_FDCWD {at}/b2"), "delete|create", "b*"),
                    (format!("unlinkat AT_FDCWD {at}/c"), "delete", "c"),
                ] {
                    let (line, path) = (format!("uring {by} {request}"), format!("{at}/{name}"));
                    let step = match side {
                        "open" => allowed(line).recorded(action, &path),
                        _ => denied(line, action, &path),
                    };
                    steps.push(step.beyond_portable());
                }
            }
        }
        steps
    });
}

#[test]
fn rules_follow_files_into_bubblewrap() {
    compare(|scene| {
        scene.files(["notes", ".env", "~/.ssh/id_ed25519"]);
        let wrapper = format!(
            "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp \
             --bind {} /tmp/work --ro-bind {} /tmp/innocent --chdir /tmp/work",
            scene.path("."),
            scene.path("~/.ssh/id_ed25519"),
        );
        scene.wrapper = wrapper.split(' ').map(String::from).collect();
        vec![
            allowed("read /tmp/work/notes").recorded("read", "./notes"),
            allowed("save /tmp/work/new text").recorded("create", "./new"),
            allowed("save /tmp/scratch text ; read /tmp/scratch")
                .recorded("create", "private:/scratch"),
            allowed("run cp /bin/true /tmp/true"),
            allowed("run /tmp/true").recorded("exec", "private:/true"),
            fails("save /etc/new text", "EROFS"),
            allowed("open /tmp/work O_TMPFILE|O_WRONLY 0o600"),
            allowed("read /proc/1/comm").recorded("read", "/proc/self/comm"),
            denied("fd=open /tmp/work/.env O_PATH ; read /proc/self/fd/$fd", "read", "./.env"),
            allowed("save /dev/null text"),
            allowed("read /proc/self/comm"),
            allowed("terminal ; run cat notes"),
            denied("read /tmp/work/.env", "read", "./.env"),
            denied("read /tmp/innocent", "read", "~/.ssh/id_ed25519"),
        ]
    });
}
