//! `cerco init`, `cerco trust`, and options as people type them.

use std::fs;
use std::os::unix::fs::symlink;

use super::Home;

const READS_DATA: &str =
    r#"@id("data") permit (principal, action == Action::"read", resource in Path::"~/data");"#;

impl Home {
    fn make(&self, name: &str, text: &str) {
        fs::create_dir_all(self.0.path().join("project").join(name).with_file_name("")).unwrap();
        self.write(name, text);
    }

    fn trust(&self, text: &str) {
        self.write("cerco.toml", text);
        self.expect("trust", 0, "is in force");
    }
}

#[test]
fn init_finds_the_registries_and_nothing_holds_until_it_is_trusted() {
    let home = Home::new();
    home.make("packages/web/package.json", r#"{"homepage": "https://blog.test/"}"#);
    home.make(
        "packages/web/.npmrc",
        "@acme:registry=https://me:pass@npm.acme.test/x/\n; registry=https://old.test/",
    );
    home.make("node_modules/x/Cargo.toml", "");
    home.make("requirements.txt", "--index-url https://pypi.org/simple");
    home.make(
        ".git/config",
        "[remote \"origin\"]\n\turl = https://forge.test/app.git\n\turl = git@other.test:a/b\n",
    );
    home.expect("trust", 2, "cerco init");
    let lines = "presets = [\"node\", \"python\"]\nhosts = [\"npm.acme.test:443\"]\n";
    home.expect("init", 0, lines);
    assert!(
        fs::read_to_string(home.0.path().join("project/cerco.toml"))
            .unwrap()
            .contains("# ssh = [\"other.test\"]")
    );
    home.expect("init", 2, "there already");
    home.expect("init ..", 2, "all your projects");
    for line in ["check connect pypi.org:443", "policy show", "policy validate --json"] {
        home.expect(line, 2, "isn't trusted yet");
    }
    home.expect("check --no-project connect pypi.org:443", 1, "no rule");
    home.expect("trust --dry-run", 1, "It lets runs:\n  connect to registry.npmjs.org");
    home.expect("trust", 0, "connect to npm.acme.test:443");
    home.expect("trust --dry-run", 0, "hasn't changed");
    home.expect("check connect npm.acme.test:443", 0, "allow-host");
    home.expect("check --workspace packages/web connect pypi.org:443", 0, "allow");
    home.expect("check connect forge.test:443", 1, "no rule");
    home.expect("check write cerco.toml", 1, "builtin:project-settings");
    home.expect("check --workspace packages/web create cerco.toml", 1, "builtin:project-settings");
    home.expect("trust --revoke", 0, "no longer");
    home.expect("check read .", 2, "isn't trusted yet");
}

#[test]
fn any_change_to_what_the_file_means_needs_trust_again() {
    let home = Home::new();
    home.make("rules/a.cedar", READS_DATA);
    home.make("../one/x", "");
    symlink("one", home.0.path().join("link")).unwrap();
    let text = "policies = ['rules']\nread = ['~/link']\ndrop-rules = ['no-dotenv']\n";
    home.write("cerco.toml", text);
    for words in [
        "Its policy files permit:\n  @id(\"data\")",
        "(which is ",
        "lifts these forbids:\n  no-dotenv: ",
    ] {
        home.expect("trust --dry-run", 1, words);
    }
    home.trust(text);
    home.expect("check --policy rules read ~/data/x", 0, "by data");
    assert!(home.json("policy show")["files"][0].as_str().unwrap().ends_with("a.cedar"));

    let changes: [(&dyn Fn(), _, _); 4] = [
        (&|| home.write("rules/a.cedar", ""), "a.cedar, which", "(CHANGED)"),
        (&|| home.write("rules/b.cedar", READS_DATA), "b.cedar, which", "(CHANGED)"),
        (
            &|| {
                home.write(
                    "cerco.toml",
                    &text.replace("drop-rules = ['no-dotenv']", "hosts = 'a.test'"),
                )
            },
            "cerco.toml has changed",
            "a.test (NEW)",
        ),
        (
            &|| {
                fs::remove_file(home.0.path().join("link"))
                    .and(symlink("two", home.0.path().join("link")))
                    .unwrap()
            },
            "link, which",
            "two) (not there yet)",
        ),
    ];
    for (change, cause, shown) in changes {
        change();
        home.expect("check read .", 2, cause);
        home.expect("trust", 0, shown);
        home.expect("check read .", 0, "allow");
    }
    fs::remove_file(home.0.path().join("project/cerco.toml")).unwrap();
    home.expect("check read .", 2, "is gone, and with it bounds");
    home.expect("trust", 0, "It no longer has:\n  the rules in");
    home.trust("hosts = 'a.test'\nssh = 'git@forge.test:2222'");
    home.expect("check connect forge.test:2222", 0, "ssh");
    fs::remove_file(home.0.path().join("project/cerco.toml")).unwrap();
    home.expect("check connect a.test:443", 1, "is gone, so it permits nothing");
}

#[test]
fn a_subfolder_has_the_projects_meaning_and_a_planted_file_shadows_nothing() {
    let home = Home::new();
    home.make("inner/.git/HEAD", "");
    home.write("a.cedar", r#"@id("own") forbid (principal, action == Action::"read", resource in Path::"./inner/private");"#);
    home.trust("presets = 'read-only'\npolicies = 'a.cedar'");
    home.expect("check --workspace inner read private", 1, "by own");
    home.expect("check write x", 1, "no rule");
    home.expect("check --preset workspace-write write x", 0, "allow");
    home.write("inner/cerco.toml", "");
    home.expect("check --workspace inner read private", 2, "inner/cerco.toml isn't trusted");
    home.expect("trust inner/cerco.toml --dry-run", 1, "It takes the place of:");

    fs::remove_file(home.0.path().join("project/a.cedar")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, home.0.path().join("project/a.cedar"), 0o600.into())
        .unwrap();
    home.expect("trust", 2, "not a regular file");
}

#[test]
fn a_mistake_gets_its_line_and_a_hint() {
    let home = Home::new();
    home.make("../.ssh/id_rsa", "");
    for (line, hint) in [
        ("host = ['a.test']", "did you mean `hosts`?"),
        ("hosts = [a.test]", "a line looks like"),
        ("hosts = [“a.test”]", "smart quote"),
        ("hosts\u{a0}= []", "looks like a space"),
        ("<<<<<<< HEAD", "finish the merge"),
        ("hosts = ['a.test:x']", "write example.com"),
        ("hosts = [true]", "write it like hosts = [\""),
        ("ssh = ['-oProxyCommand=x']", "or an alias"),
        ("presets = ['pyhton']", "did you mean `python`?"),
        ("presets = ['none', 'read-only']", "name only one"),
        ("drop-rules = ['no-dotnev']", "did you mean `no-dotenv`?"),
        ("read = ['~/.ssh']", "drop-rules: no-ssh-keys"),
        ("read = ['$HOME/data']", "~ is your home"),
        ("policies = ['none.cedar']", "a path starts at"),
        ("timeout = '2h'", "[limits]"),
        ("limits.memory = 512", "512M"),
        ("limits.hosts = []", "above the first"),
        ("secrets.KEY = 'abcdef'", "never from this file"),
        ("secrets = ['KEY']", "[secrets]"),
    ] {
        home.write("cerco.toml", &format!("\u{feff}# a comment\r\n\r\n{line}\r\n"));
        let (status, text) = home.cerco("trust");
        let said = text.split("hint: ").nth(1).unwrap_or_default();
        assert!(
            status == 2 && text.contains("cerco.toml:3:") && said.contains(hint),
            "{line}: {text}"
        );
        assert!(text.contains(&format!("3 | {line}\n")), "{text}");
    }
}

#[test]
fn an_option_works_in_any_spelling_that_has_one_meaning() {
    let home = Home::new();
    home.make("../a/x", "");
    home.make("../b,c/x", "");
    home.write("../a.cedar", READS_DATA);
    for line in [
        "--allow-host https://docs.example.com/ connect docs.example.com:443",
        "--allow-host a.test,b.test connect b.test:22",
        "--allow-hosts 'A.test, *.b.test:80' connect http://x.b.test/",
        "--allow-host git@a.test:team/app.git connect a.test:22",
        "--preset Node,python connect pypi.org:443",
        "--preset full_access write /etc/x",
        "--drop-rule no-ssh-keys,no-dotenv read .env",
        "--expose '80/tcp, :3000' listen 192.0.2.1:3000",
        "--read=~/a,~/a.cedar read ~/a/x",
        "--read ../b,c read ~/b,c/x",
        "--policy=~/a.cedar read ~/data",
        "--workspace=~/a write ~/a/x",
    ] {
        home.expect(&format!("check {line}"), 0, "allow ");
    }
    home.expect("check --allow-host https://a.test/ connect a.test:22", 1, "no rule");
    home.expect("check --allow-host https://a.test/x connect a.test:443", 0, "a whole host");
    home.expect("check --allow-host odd://a.test connect a.test:443", 2, "which port");
    home.expect("check --drop-rule no-dotenv,no-such read .env", 2, "no rule `no-such`");
}
