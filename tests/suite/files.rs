//! Each file action, and what is left unchecked.

use cerco_tests::{
    Finish, Scene, Step, User, WORKSPACE, allowed, compare, compare_as, denied, fails,
    kernel_is_from, refused,
};

/// Forbids each action in the workspace's folder `no-ACTION`.
fn one_folder_each(scene: &mut Scene) {
    let mut rules = WORKSPACE.to_owned();
    for action in ["read", "write", "create", "delete", "setAttributes"] {
        scene.files(["a", "b", "c", "folder/"].map(|name| format!("no-{action}/{name}")));
        rules += &format!(
            r#"@id("no-{action}") forbid (principal, action == Action::"{action}", resource in Path::"./no-{action}");"#
        );
    }
    scene.policy(&[&rules]);
}

#[test]
fn each_action_is_judged_by_itself_and_recorded() {
    compare(|scene| {
        one_folder_each(scene);
        scene.files(["~/diary"]);
        let no = |action: &str, line: &str, name: &str| {
            denied(line, action, &format!("./no-{action}{name}")).by(&format!("no-{action}"))
        };
        vec![
            allowed("read no-write/a").recorded("read", "./no-write/a").by("workspace"),
            allowed("list no-write").recorded("read", "./no-write"),
            allowed("write no-read/a text").recorded("write", "./no-read/a"),
            allowed("save no-delete/new text").recorded("create", "./no-delete/new"),
            allowed("unlink no-create/a").recorded("delete", "./no-create/a"),
            allowed("chmod no-write/b 0o600").recorded("setAttributes", "./no-write/b"),
            allowed("open no-create/b O_WRONLY|O_CREAT"),
            allowed("truncate no-setAttributes/b 0").recorded("write", "./no-setAttributes/b"),
            allowed("save no-setAttributes/c text"),
            no("read", "read no-read/b", "/b"),
            no("read", "list no-read", ""),
            no("read", "open no-read/c O_RDWR", "/c"),
            no("write", "write no-write/a text", "/a"),
            no("write", "open no-write/c O_RDWR", "/c"),
            no("create", "save no-create/new text", "/new"),
            no("delete", "unlink no-delete/a", "/a"),
            no("delete", "rmdir no-delete/folder", "/folder"),
            no("setAttributes", "chmod no-setAttributes/a 0o600", "/a"),
            denied("read ~/diary", "read", "~/diary"),
            denied("run cat ~/diary", "read", "~/diary").answers(&["exit 1"]),
            fails("read missing", "ENOENT"),
            fails("mkdir no-read 0o755", "EEXIST"),
        ]
    });
}

#[test]
fn a_denied_open_leaves_no_mark() {
    compare(|scene| {
        one_folder_each(scene);
        for folder in ["no-read", "no-write", "no-create"] {
            scene.untouchable(folder);
        }
        vec![
            denied("open no-create/new O_RDONLY|O_CREAT 0o644", "create", "./no-create/new"),
            denied("open no-write/new O_WRONLY|O_CREAT 0o644", "write", "./no-write/new"),
            denied("open no-read/new O_RDWR|O_CREAT|O_EXCL 0o644", "read", "./no-read/new"),
            denied("open no-read/a O_RDWR|O_TRUNC", "read", "./no-read/a"),
            denied("open no-write/a O_RDONLY|O_TRUNC", "write", "./no-write/a"),
        ]
    });
}

#[test]
fn a_read_only_tree_refuses_every_change() {
    /// Gives everyone every right.
    const ACL: &str = r"\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x04\x00\x07\x00\xff\xff\xff\xff\x20\x00\x07\x00\xff\xff\xff\xff";
    compare(|scene| {
        scene.files(["file", "tagged", "a", "b", "c", "d", "empty/", "empty2/", "link -> file"]);
        for tag in ["user.a", "user.b"] {
            rustix::fs::setxattr(scene.path("tagged"), tag, b"1", rustix::fs::XattrFlags::empty())
                .unwrap();
        }
        scene.policy(&[r#"permit (principal, action == Action::"read", resource in Path::".");"#]);
        scene.untouchable(".");
        let id = scene.user.id();
        let write = |line: &str| denied(line, "write", "./file");
        let create = |line: &str, name: &str| denied(line, "create", &format!("./{name}"));
        let delete = |line: &str, name: &str| denied(line, "delete", &format!("./{name}"));
        let set = |line: &str| denied(line, "setAttributes", "./file");
        vec![
            allowed("read file"),
            allowed("fd=open file O_RDONLY"),
            write("open file O_WRONLY"),
            write("open file O_WRONLY|O_APPEND"),
            write("open /proc/self/fd/$fd O_WRONLY"),
            write("openat2 AT_FDCWD file [O_RDWR,0,0] 24"),
            write("creat file 0o644"),
            write("truncate file 1"),
            write("i386 92 file 1").beyond_portable(),
            create("creat new 0o644", "new"),
            create("mkdir folder 0o755", "folder"),
            create("mkdirat AT_FDCWD folder2 0o755", "folder2"),
            create("mknod fifo S_IFIFO|0o644 0", "fifo"),
            create("mknodat AT_FDCWD plain S_IFREG|0o644 0", "plain"),
            create("symlink file soft", "soft"),
            create("link file hard", "hard"),
            create("occupy stream socket", "socket"),
            denied("open . O_TMPFILE|O_WRONLY 0o644", "create", ".|./*"),
            delete("unlink a", "a"),
            delete("unlinkat AT_FDCWD b 0", "b"),
            delete("rmdir empty", "empty"),
            delete("unlinkat AT_FDCWD empty2 AT_REMOVEDIR", "empty2"),
            delete("i386 10 c", "c").beyond_portable(),
            denied("rename d e", "delete|create", "./d|./e"),
            set("chmod file 0o600"),
            set("chmod link 0o640"),
            set("fchmod $fd 0o644"),
            set("fchmodat AT_FDCWD file 0o600"),
            set(&format!("chown file {id} {id}")),
            set(&format!("fchown $fd {id} {id}")),
            set(&format!("fchownat $fd '' {id} {id} AT_EMPTY_PATH")),
            denied(format!("lchown link {id} {id}"), "setAttributes", "./link"),
            set("utime file [1,1]"),
            set("utimes file 0"),
            set("futimesat AT_FDCWD file 0"),
            set("utimensat AT_FDCWD file [1,0,1,0] 0"),
            set("utimensat $fd 0 0 0"),
            set("setxattr file user.a x 1 0"),
            set("lsetxattr file user.b x 1 0"),
            set("fsetxattr $fd user.c x 1 0"),
            set(&format!("setxattr file system.posix_acl_access {ACL} 28 0")),
            set("removexattr file system.posix_acl_access"),
            // "No dump", beside "extents", which ext4 won't drop.
            set("ioctl $fd FS_IOC_SETFLAGS [0x80040]"),
            denied("removexattr tagged user.a", "setAttributes", "./tagged"),
            denied("t=open tagged O_RDONLY ; fremovexattr $t user.b", "setAttributes", "./tagged"),
        ]
    });
}

#[test]
fn the_newer_calls_that_set_attributes_are_judged_too() {
    compare_as(User::Normal, |scene| {
        scene.files(["file", "~/diary"]);
        let (diary, flags) = (scene.path("~/diary"), rustix::fs::XattrFlags::empty());
        rustix::fs::setxattr(diary, "user.old", b"1", flags).unwrap();
        scene.policy(&[WORKSPACE]);
        scene.untouchable("~/diary");
        let mut steps = Vec::new();
        // setxattrat, removexattrat, and file_setattr with "no dump".
        for (since, permitted, forbidden) in [
            (13, "463 AT_FDCWD file 0 user.a [x,1] 16", "463 AT_FDCWD ~/diary 0 user.a [x,1] 16"),
            (13, "466 AT_FDCWD file 0 user.a", "466 AT_FDCWD ~/diary 0 user.old"),
            (17, "469 AT_FDCWD file [0x80,0,0] 24 0", "469 AT_FDCWD ~/diary [0x80,0,0] 24 0"),
        ] {
            steps.extend(if kernel_is_from(6, since) {
                [
                    allowed(permitted).recorded("setAttributes", "./file"),
                    denied(forbidden, "setAttributes", "~/diary"),
                ]
            } else {
                [fails(permitted, "ENOSYS"), fails(forbidden, "ENOSYS")]
            });
        }
        steps
    });
}

#[test]
fn looking_and_reusing_descriptors_are_unchecked() {
    compare(|scene| {
        scene.files(["~/diary", "~/link -> diary", "doomed", "doomed.key"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("keys") forbid (principal, action == Action::"read", resource) when { resource.name like "*.key" };"#,
        ]);
        vec![
            allowed("stat ~/diary zeros:256"),
            allowed("access ~/diary R_OK"),
            allowed("readlink ~/link zeros:64 64"),
            allowed("open ~/diary O_PATH"),
            allowed("pipe=pipe ; read /dev/fd/$pipe"),
            allowed("run tee /dev/stdout"),
            allowed("save /dev/null text"),
            allowed("memory=memfd_create scratch 0 ; put $memory text ; read /proc/self/fd/$memory"),
            allowed("nameless=open . O_TMPFILE|O_RDWR 0o600 ; put $nameless text"),
            allowed("fd=open . O_TMPFILE|O_RDWR 0o600 ; linkat AT_FDCWD /proc/self/fd/$fd AT_FDCWD named AT_SYMLINK_FOLLOW")
                .recorded("create", "./named"),
            allowed("fd=open doomed O_PATH ; unlink doomed ; read /proc/self/fd/$fd").recorded("read", "./doomed"),
            denied("fd=open doomed.key O_PATH ; unlink doomed.key ; read /proc/self/fd/$fd", "read", "./doomed.key")
                .by("keys"),
        ]
    });
}

#[test]
fn an_inherited_descriptor_works_and_gives_no_more() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["~/diary"]);
    scene.policy(&[]);
    let mut run =
        scene.guarded(&["actor", "slurp 0", "write /dev/stdin text", "save /dev/null text"]);
    let answers = run.stdin(std::fs::File::open(scene.path("~/diary")).unwrap()).succeed();
    assert_eq!(answers, "ok diary\nEACCES\nok\n");
}

#[test]
fn every_descendant_reads_its_own_proc_entries() {
    compare(|scene| {
        scene.policy(&[r#"@id("others") forbid (principal, action, resource in Path::"/proc")
            unless { resource in Path::"/proc/self" };"#]);
        let own = |line: &str, name: &str| {
            allowed(line).varying().recorded("read", &format!("/proc/self/{name}"))
        };
        vec![
            own("read /proc/self/maps", "maps"),
            own("pid=getpid ; read /proc/$pid/status", "status"),
            own(r"run sh -c cat\x20/proc/self/limits;true", "limits"),
            own("read /proc/thread-self/comm", "*"),
            own("parent=getpid ; descend ; read /proc/$parent/cmdline", "cmdline"),
            own(
                "sandbox ; unshare CLONE_NEWPID ; descend ; mount proc /proc proc 0 0 ; read /proc/1/stat",
                "stat",
            ),
            denied("read /proc/1/cmdline", "read", "/proc/1/cmdline").by("others"),
        ]
    });
}

/// A path in the workspace that is `length` bytes long, once it is given a last byte.
fn stem(scene: &Scene, length: usize) -> String {
    let mut path = scene.path("x");
    while path.len() < length - 1 {
        let ends_folder = path.len().is_multiple_of(24) && path.len() < length - 2;
        path.push(if ends_folder { '/' } else { 'x' });
    }
    path
}

#[test]
fn long_and_odd_paths_are_judged_exactly() {
    compare_as(User::Normal, |scene| {
        let mut rules = WORKSPACE.to_owned();
        let mut steps: Vec<Step> = Vec::new();
        for length in [65, 257, 4095] {
            let [open, shut] = ["a", "b"].map(|last| stem(scene, length) + last);
            scene.files([&open, &shut]);
            rules += &format!(
                r#"@id("{length}") forbid (principal, action, resource == Path::"{shut}");"#
            );
            steps.push(allowed(format!("read {open}")).recorded("read", &open));
            steps.push(denied(format!("read {shut}"), "read", &shut).by(&length.to_string()));
        }
        let deepest = stem(scene, 4095).rsplit_once('/').unwrap().0.to_owned();
        let too_long = "y".repeat(100);
        scene.unguarded(&["actor", &format!("chdir {deepest} ; save {too_long} text")]).succeed();
        for operation in ["read {}", "save {}2 text", "unlink {}"] {
            let line = format!("chdir {deepest} ; {}", operation.replace("{}", &too_long));
            steps.push(refused(line, "builtin:unnameable"));
        }

        rules += r#"@id("keys") forbid (principal, action == Action::"read", resource) when { resource.name like "*.key" };"#;
        scene.policy(&[&rules]);
        steps.extend([
            allowed(r"save \xff\x0a.txt text ; read \xff\x0a.txt")
                .recorded("read", r"./\xff\x0a.txt"),
            denied(r"save \xfe.key text ; read \xfe.key", "read", r"./\xfe.key").by("keys"),
            allowed(r"save a.key\x20(deleted) text ; read a.key\x20(deleted)"),
        ]);
        steps
    });
}

#[test]
fn an_empty_policy_allows_nothing() {
    let mut scene = Scene::new(User::Root);
    scene.option(&["--preset", "none"]);
    let run = scene.guarded(&["/usr/bin/echo", "started"]).finish().exited(126);
    assert_eq!(run.stdout, "");
    assert!(scene.events("last").iter().any(|event| event.is("deny", "exec", "/usr/bin/echo")));
}

#[test]
fn a_forbid_with_exceptions_permits_nothing() {
    compare_as(User::Normal, |scene| {
        scene.files(["notes", "~/shared/a", "~/shared/b", "~/diary"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("all-but-b") forbid (principal, action, resource in Path::"~/shared") unless { resource.name == "b" };"#,
        ]);
        vec![
            allowed("read notes"),
            denied("read ~/shared/a", "read", "~/shared/a").by("all-but-b"),
            denied("read ~/shared/b", "read", "~/shared/b"),
            denied("read ~/diary", "read", "~/diary"),
        ]
    });
}
