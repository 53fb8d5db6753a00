//! How literals become places on the host.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use cerco_core::event::{FileContext, Resource};
use cerco_core::{Action, context};
use cerco_policy::{Error, Policy, Selection, Setting, write};

use crate::{forbid, on_file, permit, policy, reads, setting};

struct Scratch {
    _folder: tempfile::TempDir,
    root: PathBuf,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("home/project")).unwrap();
        Self { _folder: folder, root }
    }

    fn at(&self, path: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.at(path), text.replace("ROOT", self.root.to_str().unwrap())).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.root.join(target), self.at(path)).unwrap();
    }

    fn repository(&self, folder: &str) {
        self.write(&format!("{folder}/HEAD"), "ref: refs/heads/main\n");
        self.write(&format!("{folder}/objects/keep"), "");
    }

    fn setting(&self) -> Setting {
        Setting::new(self.at("home"), self.at("home/project"), "user", "agent")
    }

    fn load(&self, text: &str) -> Result<Policy, Error> {
        Policy::from_text(text, &self.setting())
    }

    fn git_folder_is(&self, folder: &str) -> bool {
        let policy = self.load(&permit("read", "resource == Path::\"$GIT_DIR\"")).unwrap();
        reads(&policy, self.root.join(folder))
    }
}

#[test]
fn roots_are_expanded_wherever_a_path_is_compared() {
    for (condition, path) in [
        ("resource in Path::\"~\"", "/no/home/a"),
        ("resource == Path::\"./src/\"", "/no/home/project/src"),
        ("resource == Path::\"../other//./a\"", "/no/home/other/a"),
        ("resource in Path::\"$GIT_DIR/hooks\"", "/no/home/project/.git/hooks/a"),
        ("resource.path like \"~/.claude.json*\"", "/no/home/.claude.json.lock"),
        ("\"./a\" == resource[\"path\"]", "/no/home/project/a"),
        ("[\"~/a\", \"./b\"].contains(resource.path)", "/no/home/project/b"),
        ("resource.name == \"~\"", "/~"),
        ("resource in Path::\"/proc/self/fd\"", "/proc/self/fd/1"),
        ("resource in Path::\"private:\"", "private:/a"),
        ("resource in Path::\"memfd:\"", "memfd:a"),
    ] {
        let policy = policy(&permit("read", condition));
        assert!(reads(&policy, path) && !reads(&policy, "/no/other"), "{condition}");
    }
}

#[test]
fn a_workspace_with_an_odd_name_stays_a_name() {
    let setting = Setting { workspace: "/no/a*\"\n\\".into(), ..setting() };
    let policy =
        Policy::from_text(&permit("read", "resource.path like \"./*\""), &setting).unwrap();
    assert!(reads(&policy, "/no/a*\"\n\\/b") && !reads(&policy, "/no/ab\"\n\\/b"));
    let preset = Policy::load(&Selection::default(), &setting).unwrap();
    let again = Policy::from_bound(preset.text(), "agent", "user").unwrap();
    assert!(reads(&again, "/no/a*\"\n\\/b") && !reads(&again, "/no/ab\"\n\\/b"));
}

#[test]
fn a_literal_means_the_link_and_its_target() {
    let scratch = Scratch::new();
    scratch.link("home/.bashrc", "dotfiles/middle");
    scratch.link("dotfiles/middle", "dotfiles/bashrc");
    scratch.link("home/loop", "home/loop");
    let text = permit("modify", "true")
        + &forbid("modify", "resource in [Path::\"~/.bashrc\", Path::\"~/loop\"]");
    let policy = scratch.load(&text).unwrap();
    for path in ["home/.bashrc", "dotfiles/middle", "dotfiles/bashrc", "home/loop"] {
        assert!(!on_file(&policy, Action::Write, scratch.at(path)).allowed, "{path}");
    }
    assert!(on_file(&policy, Action::Write, scratch.at("dotfiles/other")).allowed);
}

#[test]
fn a_link_in_brackets_in_a_list_is_bound_to_valid_text() {
    let scratch = Scratch::new();
    scratch.link("home/link", "target");
    let policy = scratch.load(&permit("read", "resource in [( (Path::\"~/link\") )]")).unwrap();
    assert!(reads(&policy, scratch.at("target/a")));
}

#[test]
fn a_link_that_a_run_could_make_grants_nothing_outside() {
    let scratch = Scratch::new();
    scratch.link("home/project/docs", "home/.ssh");
    scratch.link("home/project/deep/inside", "home/project/src");
    scratch.link("cache/a/sideways", "cache/b");
    scratch.link("cache/up", "");
    scratch.link("home/.tool", "dotfiles/tool");
    let within = |path: &str| format!("resource in Path::{:?}", scratch.at(path));
    let cache = permit("modify", &within("cache"));
    for widening in [
        permit("read", "resource in Path::\"./docs\""),
        permit("read", "resource.path like \"./docs/*\""),
        forbid("read", "!(resource in Path::\"./docs\")"),
        cache.clone() + &permit("modify", &within("cache/up")),
    ] {
        let error = scratch.load(&widening).unwrap_err();
        assert!(error.message.contains("through the link") && error.location.is_some(), "{error}");
    }
    for harmless in [
        forbid("read", "resource in Path::\"./docs\""),
        permit("read", "!(resource in Path::\"./docs\")"),
        permit("read", "resource in Path::\"./deep/inside\""),
        permit("modify", "resource in Path::\"~/.tool\""),
        cache + &permit("read", &within("cache/a/sideways")),
    ] {
        scratch.load(&harmless).unwrap();
    }
}

#[test]
fn a_git_file_is_believed_only_if_the_repository_points_back() {
    let scratch = Scratch::new();
    scratch.repository("home/.git");
    assert!(scratch.git_folder_is("home/project/.git"), "a home kept in git is not the project's");
    scratch.repository("main/.git");
    scratch.write("home/project/.git", "gitdir: ROOT/main/.git/worktrees/w\n");
    scratch.write("main/.git/worktrees/w/gitdir", "ROOT/elsewhere/.git\n");
    assert!(!scratch.git_folder_is("main/.git"));
    scratch.write("main/.git/worktrees/w/gitdir", "ROOT/home/project/.git\n");
    assert!(scratch.git_folder_is("main/.git"));

    scratch.write("home/project/.git", "gitdir: worktrees/w\n");
    scratch.write("home/project/worktrees/w/gitdir", "ROOT/home/project/.git\n");
    scratch.write("home/project/worktrees/w/commondir", "ROOT/main/.git\n");
    assert!(!scratch.git_folder_is("main/.git"));

    scratch.repository("main/.git/modules/m");
    scratch.write("main/.git/modules/m/config", "[core]\n\tworktree = ../../../../home/project\n");
    scratch.write("home/project/.git", "gitdir: ../../main/.git/modules/m\n");
    assert!(scratch.git_folder_is("main/.git/modules/m"));
}

#[test]
fn git_may_write_a_config_unread_only_where_nothing_can_read_it() {
    let scratch = Scratch::new();
    let writes = |name: &str, program: &[u8]| {
        let selection = Selection { presets: vec!["protect-main".into()], ..Selection::default() };
        let policy = Policy::load(&selection, &scratch.setting()).unwrap();
        Policy::from_bound(policy.text(), "agent", "user").unwrap();
        let path = scratch.at("home/project/.git").join(name).into_os_string().into_encoded_bytes();
        policy.decide(Action::Write, &Resource::file(path), program, 0).allowed
    };
    for unread in [false, true] {
        let setting = Setting { git_config_unread: unread, ..scratch.setting() };
        let policy = Policy::load(&Selection::default(), &setting).unwrap();
        let path = scratch.at("home/project/.git/config").into_os_string().into_encoded_bytes();
        let own = Resource::File { path, context: FileContext::from_bits(context::SAME_RUN) };
        let may = |program: &[u8]| policy.decide(Action::Write, &own, program, 0).allowed;
        assert_eq!([may(b"/usr/bin/git"), may(b"/usr/bin/tee")], [unread, false]);
    }
    scratch.repository("home/project/.git");
    assert!(!writes("config", b"/usr/bin/git") && writes("refs/heads/trunk", b"/usr/bin/git"));
    scratch.write("home/project/.git/refs/remotes/origin/HEAD", "ref: refs/remotes/origin/trunk\n");
    assert!(!writes("refs/heads/trunk", b"/usr/bin/git"));
}

#[test]
fn built_in_rules_guard_cercos_files() {
    let scratch = Scratch::new();
    scratch.write("rules/all.cedar", "permit (principal, action, resource);");
    scratch.write("rules/notes.txt", "not Cedar");
    scratch
        .write("home/.config/cerco/policies/mine.cedar", &forbid("read", "resource.name == \"x\""));
    let paths = vec![scratch.at("rules"), scratch.at("rules/all.cedar")];
    let selection = Selection {
        presets: vec!["none".into()],
        paths,
        standing_folders: true,
        ..Default::default()
    };
    let own_socket = Some("/no/cerco/own".into());
    let setting = Setting { protected: vec!["/no/cerco".into()], own_socket, ..scratch.setting() };
    let policy = Policy::load(&selection, &setting).unwrap();

    let planted = on_file(&policy, Action::Create, scratch.at("rules/new.cedar"));
    assert!(planted.builtin && planted.rules == ["builtin:policy-files"]);
    assert_eq!(
        on_file(&policy, Action::Read, scratch.at("rules/all.cedar")).rules,
        ["all.cedar:1"]
    );
    assert_eq!(on_file(&policy, Action::Read, "/x").rules, ["mine.cedar:1"]);
    assert!(on_file(&policy, Action::Read, "/no/cerco/own").builtin);
    let connects = |path: &str| {
        let socket = Resource::Socket { path: path.into(), same_run: false };
        policy.decide(Action::ConnectUnix, &socket, b"/a", 0).allowed
    };
    assert!(
        connects("/no/cerco/own")
            && !connects("/no/cerco/other")
            && !connects("/var/run/nscd/socket")
    );
}

#[test]
fn a_temporary_folder_is_closed_wherever_the_home_is_but_for_what_the_run_made() {
    for preset in ["workspace-write", "read-only"] {
        for home in ["/tmp/no-home", "/tmp", "/"] {
            let selection = Selection { presets: vec![preset.into()], ..Selection::default() };
            let policy =
                Policy::load(&selection, &Setting { home: home.into(), ..setting() }).unwrap();
            assert!(!on_file(&policy, Action::Write, "/tmp/no-home/a").allowed, "{preset} {home}");
            let context = FileContext::from_bits(context::SAME_RUN);
            let own = Resource::File { path: "/tmp/a".into(), context };
            assert!(policy.decide(Action::Write, &own, b"/a", 0).allowed, "{preset} {home}");
        }
    }
}

#[test]
fn marks_keep_their_bits_across_versions() {
    let setting = Setting { marks: vec!["gone".into(), "b".into()], ..setting() };
    let text = format!("@mark(\"a\") {0}@mark(\"b\") {0}", permit("read", "true"));
    let policy = Policy::from_text(&text, &setting).unwrap();
    assert_eq!(policy.marks(), ["gone", "b", "a"]);
    let again = Policy::from_bound(policy.text(), "agent", "user").unwrap();
    assert_eq!(on_file(&again, Action::Read, "/a").gained, 0b110);
}

#[test]
fn hostile_names_stay_text_in_written_rules() {
    for name in
        ["/a\" }; permit(principal, action, resource); \"", "/a*", "/a\\*", "/a\n\u{1b}[2J'“"]
    {
        let file = Resource::file(name);
        let exact = policy(
            &write::narrowest_permit(
                name.trim_matches(['/', '\n']).split('\n').next().unwrap(),
                Action::Read,
                &file,
            )
            .unwrap(),
        );
        assert!(
            reads(&exact, name) && !reads(&exact, format!("{name}/b")) && !reads(&exact, "/ab")
        );
        let tree = policy(&permit("read", &write::path_in("resource", name.as_bytes()).unwrap()));
        assert!(reads(&tree, format!("{name}/b")) && !reads(&tree, "/ab/b"));
    }
    assert_eq!(write::path_is("resource", b"/\xff"), None);
}
