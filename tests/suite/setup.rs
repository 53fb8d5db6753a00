//! `cerco setup` where systemd isn't running. `heavy::setup` has the other form.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use cerco_tests::{Actor, Backend, Finish, Finished, Scene, Terminal, User};

pub(crate) const HELPER: &str = "/usr/local/libexec/cerco-helper";
const DROP_IN: &str = "/etc/default/grub.d/zz-cerco.cfg";
const ASKS: &str = "Go ahead? [y/N]";

/// Users who may not use sudo.
const GUESTS: [(&str, u32); 2] = [("ana", 1601), ("ben", 1602)];

/// A guest on which setup may be run. It is put back as it was when this is dropped.
pub(crate) struct Host {
    pub(crate) scene: Scene,
    /// What every command is run through.
    pub(crate) prefix: Vec<String>,
    saved: [(&'static str, Vec<u8>); 3],
}

impl Host {
    pub(crate) fn new() -> Self {
        assert!(Path::new("/run/guest").exists(), "only in a guest");
        let scene = Scene::new(User::Normal);
        let saved = ["/etc/passwd", "/etc/group", "/etc/gshadow"];
        let saved = saved.map(|file| (file, fs::read(file).unwrap()));
        let mut accounts = fs::read_to_string("/etc/passwd").unwrap();
        for (name, id) in GUESTS {
            accounts += &format!("{name}:x:{id}:100::{}:/bin/sh\n", scene.path("~"));
            // For as long as their home is another's.
            let state = scene.root.join(format!("state-{name}"));
            fs::create_dir(&state).unwrap();
            std::os::unix::fs::chown(state, Some(id), None).unwrap();
        }
        fs::write("/etc/passwd", accounts).unwrap();
        Self { scene, prefix: Vec::new(), saved }
    }

    /// A shell script as root, with cerco's default folders and the scene's `bin` on the path.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut shell = self.scene.command("env");
        shell.env_remove("CERCO_DB").env_remove("CERCO_STATE_DIR").env_remove("CERCO_RECORD_DIR");
        shell.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.scene.path("bin")));
        shell.args(&self.prefix).args(["sh", "-ec", script]);
        shell
    }

    /// A command of a user who has been logged in since before any grant.
    pub(crate) fn as_user(&self, user: &str, words: &str) -> Command {
        let mut shell =
            self.shell(&format!("exec setpriv --reuid {user} --regid 100 --clear-groups {words}"));
        if fs::metadata(self.scene.path("~")).unwrap().uid() == User::Normal.id() {
            shell.env("XDG_STATE_HOME", self.scene.root.join(format!("state-{user}")));
        }
        shell
    }

    pub(crate) fn setup(&self, options: &str) -> Finished {
        self.shell(&format!("cerco setup {options}")).finish()
    }

    /// An actor that `user` runs on the backend under test.
    pub(crate) fn actor(&self, user: &str) -> Actor {
        let backend = Backend::under_test().name();
        Actor::start(&mut self.as_user(user, &format!("cerco run --backend {backend} -- actor")))
    }

    /// Makes commands see a boot without BPF LSM, with this command line.
    fn booted_with(&mut self, line: &str) {
        self.scene.write("modules", "lockdown,capability,yama");
        self.scene.write("cmdline", line);
        let script = r#"mount --bind modules /sys/kernel/security/lsm
            mount --bind cmdline /proc/cmdline; exec "$@""#;
        self.prefix = ["unshare", "--mount", "sh", "-ec", script, "sh"].map(String::from).into();
    }

    /// Installs an `update-grub` that writes the next boot's command line to `next`.
    fn with_grub(&self, settings: &str) {
        fs::write("/etc/default/grub", settings).unwrap();
        let script = r#"#!/bin/sh -e
            for file in /etc/default/grub /etc/default/grub.d/*.cfg; do
                if [ -e "$file" ]; then . "$file"; fi
            done
            echo $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT >next"#;
        self.scene.program("bin/update-grub", script);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        for (file, content) in &self.saved {
            fs::write(file, content).unwrap();
        }
        let traces = GUESTS.map(|(_, id)| format!("/var/lib/cerco/{id}"));
        let made = [HELPER, DROP_IN, "/etc/default/grub", "/etc/default/cerco-replaced-lsm"];
        Command::new("rm")
            .args(["-rf", "/run/cerco/helper.sock"])
            .args(made)
            .args(traces)
            .succeed();
    }
}

/// The members of the group, if it exists.
pub(crate) fn members() -> Option<String> {
    let groups = fs::read_to_string("/etc/group").unwrap();
    let line = groups.lines().find(|line| line.starts_with("cerco:"))?;
    line.rsplit(':').next().map(String::from)
}

/// The helper's owner and mode, if it is installed.
pub(crate) fn helper() -> Option<(u32, u32)> {
    fs::metadata(HELPER).ok().map(|file| (file.uid(), file.mode() & 0o7777))
}

#[track_caller]
pub(crate) fn shows(finished: &Finished, texts: &[&str]) {
    for text in texts {
        assert!(finished.stdout.contains(text), "no {text:?} in:\n{}", finished.stdout);
    }
}

#[test]
fn it_shows_its_changes_and_makes_them_only_once_they_are_agreed_to() {
    let host = Host::new();
    let plan = ["groupadd --system cerco", HELPER, "mode 4755", "--add ana cerco", "not made"];
    shows(&host.setup("--grant ana --dry-run --yes").exited(0), &plan);
    shows(&host.setup("--grant ana").exited(1).said("add --yes"), &plan);

    let mut terminal = Terminal::open(&host.scene);
    terminal.press("cerco setup; echo status $?\n");
    assert!(terminal.until(ASKS).contains("gpasswd --add tester cerco"));
    terminal.press("\n");
    terminal.until("status 1");
    assert_eq!((helper(), members()), (None, None));

    terminal.press("sudo cerco setup; echo status $?\n");
    terminal.until(ASKS);
    terminal.press("y\n");
    terminal.until("status 0");
    assert_eq!((helper(), members().as_deref()), (Some((0, 0o4755)), Some("tester")));
}

#[test]
fn it_changes_only_what_differs_and_removes_what_it_made() {
    let host = Host::new();
    let groups = fs::read("/etc/group").unwrap();
    shows(&host.setup("--revoke ana --yes").exited(0), &["nothing to change"]);
    assert_eq!(helper(), None);
    host.setup("--yes").exited(0);
    assert_eq!(members().unwrap(), "");

    let inode = || fs::metadata(HELPER).unwrap().ino();
    let installed = inode();
    host.shell("sudo -u tester sudo cerco setup --yes --grant ana --grant ben").succeed();
    assert_eq!(members().unwrap(), "ana,ben");
    shows(&host.setup("--grant ana").exited(0), &["nothing to change"]);
    host.setup("--yes --revoke ana --grant tester").exited(0);
    assert_eq!((members().unwrap().as_str(), inode()), ("ben,tester", installed));

    fs::write(HELPER, "an older build").unwrap();
    let upgrade = host.setup("--yes").exited(0);
    shows(&upgrade, &["Update the helper"]);
    assert!(!upgrade.stdout.contains("groupadd"), "{}", upgrade.stdout);
    assert_ne!(inode(), installed);
    host.shell(&format!("cmp /usr/local/bin/cerco {HELPER}")).succeed();

    shows(&host.setup("--remove").exited(1), &["groupdel cerco", "ben,tester", HELPER]);
    assert_eq!(helper(), Some((0, 0o4755)));
    shows(&host.setup("--remove --yes").exited(0), &["signing key stay"]);
    assert_eq!((helper(), fs::read("/etc/group").unwrap()), (None, groups));
    shows(&host.setup("--remove").exited(0), &["nothing to change"]);
}

#[test]
fn it_refuses_bad_users_and_a_folder_that_is_unfit_for_the_helper() {
    let host = Host::new();
    host.setup("--yes --grant nobody-here").exited(2).said("no user \"nobody-here\"");
    host.setup("--yes --grant ana --revoke ana").exited(2).said("both");
    let on = |options: &str, then: &str| {
        let mount = format!("mount -t tmpfs -o {options} tmpfs /usr/local/libexec");
        let script = format!("mkdir -p /usr/local/libexec; {mount}; {then} cerco setup --yes");
        host.shell(&format!("unshare --mount sh -ec '{script}'")).finish().exited(2)
    };
    on("mode=775", "").said("can write to /usr/local/libexec");
    on("mode=755,uid=1500", "").said("can write to /usr/local/libexec");
    on("mode=755,nosuid", "").said("mounted nosuid");
    on("mode=755,noexec", "").said("mounted noexec");
    let above = "cp /usr/local/bin/cerco .; mount -t tmpfs tmpfs /usr/local; PATH=$PATH:.";
    on("mode=755", above).said("can write to /usr/local,");
    assert_eq!((helper(), members()), (None, None));
}

#[test]
fn it_offers_bpf_for_the_next_boot_through_grub() {
    let mut host = Host::new();
    host.booted_with("ro lsm=yama,lockdown");
    shows(&host.setup("--yes --enable-lsm").exited(1), &["Add lsm=yama,lockdown,bpf to"]);

    host.with_grub("GRUB_CMDLINE_LINUX=ro\nGRUB_CMDLINE_LINUX_DEFAULT=quiet\n");
    shows(&host.setup("--yes").exited(0), &["--enable-lsm"]);
    shows(&host.setup("--enable-lsm").exited(1), &[DROP_IN, "run update-grub"]);
    assert!(!Path::new(DROP_IN).exists() && !host.scene.exists("next"));

    // At a terminal it is a question of its own.
    let at_a_terminal = |answer: &str| {
        host.shell(&format!("echo {answer} | script -qec 'cerco setup' /dev/null")).succeed()
    };
    assert!(at_a_terminal("n").contains(ASKS) && !Path::new(DROP_IN).exists());
    at_a_terminal("y");
    assert_eq!(host.scene.read("next"), "ro quiet lsm=yama,lockdown,bpf\n");
    shows(&host.setup("").exited(0), &["nothing to change", "after the next boot"]);

    // The kernel obeys the last lsm=, and a later edit of the list still counts.
    for (list, line) in [("ipe", "lsm=ipe quiet lsm=ipe,bpf\n"), ("bpf,ipe", "lsm=bpf,ipe quiet\n")]
    {
        host.with_grub(&format!("GRUB_CMDLINE_LINUX_DEFAULT='lsm={list} quiet'"));
        assert_eq!(host.shell("update-grub; cat next").succeed(), line);
    }
    host.with_grub("GRUB_CMDLINE_LINUX=ro");
    host.setup("--remove --yes").exited(0);
    assert_eq!(host.scene.read("next"), "ro\n");

    host.scene.program("bin/update-grub", "#!/bin/sh\necho no room in /boot >&2; exit 1");
    host.setup("--yes --enable-lsm").exited(2).said("no room in /boot");
    assert!(!Path::new(DROP_IN).exists());
}

#[test]
fn it_offers_bpf_for_the_next_boot_through_grubby() {
    let mut host = Host::new();
    host.booted_with("ro");
    let grubby = r#"#!/bin/sh
        case $1 in --info=DEFAULT) echo "args=\"$(cat args)\"" ;; *) echo "$@" >>edits ;; esac"#;
    host.scene.program("bin/grubby", grubby);
    let hidden = if cerco_tests::kernel_is_from(6, 4) { "" } else { ",integrity" };
    for (line, list, undo) in [
        ("ro", format!("lockdown,capability,yama{hidden}"), "--remove-args=lsm"),
        ("ro lsm=yama,ipe", "yama,ipe".to_owned(), "--args=lsm=yama,ipe"),
    ] {
        host.scene.write("edits", "");
        host.scene.write("args", line);
        host.setup("--yes --enable-lsm").exited(0);
        host.scene.write("args", format!("ro lsm={list},bpf"));
        host.setup("--yes --enable-lsm").exited(0);
        host.setup("--yes --remove").exited(0);
        let edits =
            format!("--update-kernel=ALL --args=lsm={list},bpf\n--update-kernel=ALL {undo}\n");
        assert_eq!(host.scene.read("edits"), edits);
    }
}

/// What a grant gives to a user who has no sudo, and that it ends with `--revoke`.
pub(crate) fn check_a_grant(host: &Host) {
    let backend = Backend::under_test().name();
    let run =
        |user, command| host.as_user(user, &format!("cerco run --backend {backend} -- {command}"));
    host.scene.files([".env", "notes"]);
    assert_eq!(host.as_user("ana", "cat .env").succeed(), ".env");
    run("ana", "true").finish().exited(125);

    host.setup("--yes --grant ana --grant ben").exited(0);
    run("ana", "true").env_remove("XDG_STATE_HOME").finish().exited(125).said("--no-snapshot");
    let guarded = run("ana", "cat notes .env").finish().exited(1).said(backend).said("no-dotenv");
    assert_eq!(guarded.stdout, "notes");
    let denials = host.as_user("ana", "cerco events last --decision deny").succeed();
    assert!(denials.contains("/.env"), "{denials}");
    assert!(host.as_user("ana", "cerco verify").succeed().contains("sealed"));

    let trace = "/var/lib/cerco/1601/trace.db";
    for change in ["truncate --size 0", "rm -f", "chmod 666"] {
        host.as_user("ana", &format!("{change} {trace}")).finish().exited(1);
    }
    host.as_user("ana", "cat /var/lib/cerco/key").finish().exited(1).said("Permission denied");
    host.as_user("ben", &format!("cat {trace}")).finish().exited(1).said("Permission denied");
    host.as_user("ben", &format!("cerco runs --db {trace}")).finish().exited(2);

    host.setup("--yes --revoke ana").exited(0);
    run("ana", "true").finish().exited(125);
    assert_eq!(run("ben", "id -un").succeed(), "ben\n");

    // A run outlasts an upgrade and the removal, and is still recorded.
    let mut actor = host.actor("ben");
    host.shell(&format!("chmod 700 {HELPER}; cerco setup --yes; cerco setup --remove --yes"))
        .succeed();
    assert_eq!(actor.ask("read .env"), "EACCES");
    actor.finish().exited(0).said("no-dotenv");
    assert_eq!(host.as_user("ben", "cerco verify").succeed().matches("sealed").count(), 2);
    run("ben", "true").finish().exited(125);
}

#[test]
fn a_granted_user_runs_without_sudo() {
    check_a_grant(&Host::new());
}

#[test]
fn the_demo_needs_no_sudo_after_a_grant() {
    let host = Host::new();
    host.setup("--yes --grant ana").exited(0);
    host.shell("chown ana ~").succeed();
    let demo = format!("cerco demo --backend {}", Backend::under_test().name());
    shows(&host.as_user("ana", &demo).finish().exited(0), &["all three attempts were blocked"]);
    assert_eq!(host.shell("ls -A ~").succeed(), ".local\nproject\n");
}
