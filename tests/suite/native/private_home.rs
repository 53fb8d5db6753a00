//! The private home and the run's temporary folder: what goes in, what comes back, and who gets them.

use cerco_tests::{Finish, Scene, User};
use serde_json::{Value, json};

#[track_caller]
fn inside(scene: &Scene, script: &str) -> String {
    scene.guarded(&["sh", "-ec", script]).succeed()
}

fn with_agent(agent: &str) -> Scene {
    let mut scene = Scene::new(User::Normal);
    scene.option(&["--agent", agent]);
    scene
}

#[test]
fn what_a_run_saves_and_what_the_user_changes_both_last() {
    let scene = with_agent("codex");
    scene.write(
        "~/.codex/config.toml",
        "# mine\r\nmodel = 'a'\r\n[projects.'/other']\r\ntrust_level = 'trusted'\r\n",
    );
    scene.files(["~/.codex/skills/one/SKILL.md", "~/.codex/rules/old.rules"]);
    let save = "cd $CODEX_HOME; cat skills/one/SKILL.md; printf '[projects.here]\\ntrust = true\\n' >>config.toml";
    assert_eq!(inside(&scene, save), "SKILL.md");
    scene.write("~/.codex/config.toml", "model = 'b'");
    scene.unguarded(&["sh", "-c", "rm -r ~/.codex/skills/one ~/.codex/rules"]).succeed();
    let output = inside(&scene, "cd $CODEX_HOME; cat config.toml; find skills rules -mindepth 1");
    let (merged, added) = output.split_once("\n[features]").unwrap();
    assert_eq!(merged, "model = \"b\"\n\n[projects]\n\n[projects.here]\ntrust = true\n");
    assert!(added.matches("hook codex").count() == 1 && added.ends_with("\"\n"), "{added}");
    assert_eq!(scene.read("~/.codex/config.toml"), "model = 'b'");
}

#[test]
fn only_this_projects_transcripts_go_in_and_only_data_comes_out() {
    let scene = with_agent("codex");
    let line =
        |kind: &str, cwd: &str| format!("{}\n", json!({"type": kind, "payload": {"cwd": cwd}}));
    let (day, own) = ("sessions/2026/01/02", line("session_meta", &scene.path(".")));
    let users = |name: &str| format!("~/.codex/{day}/rollout-{name}.jsonl");
    scene.write(&users("own"), &own);
    scene.write(&users("other"), line("session_meta", "/other"));
    scene.write("~/diary", own.clone() + "{\"diary\":1}\n");
    scene.write("own", &own);
    let moves = line("session_meta", "/other") + &line("turn_context", &scene.path("."));
    scene.write("more", moves + "not JSON\n{\"said\":1,\"dynamic_tools\":[]}\n{\"half");
    let script = format!(
        "cd $CODEX_HOME/{day}; ls; cat $OLDPWD/more >>rollout-own.jsonl
        cp $OLDPWD/own rollout-new.jsonl; cp $OLDPWD/own rollout-other.jsonl; cp $OLDPWD/more rollout-moved.jsonl
        ln -s ~/diary rollout-link.jsonl; mkfifo rollout-fifo.jsonl; ln -s ~ ../03"
    );
    assert_eq!(inside(&scene, &script), "rollout-own.jsonl\n");
    assert_eq!(scene.read(&users("own")), own.clone() + "{\"said\":1}\n");
    assert_eq!(scene.read(&users("new")), own);
    assert_eq!(scene.read(&users("other")), line("session_meta", "/other"));
    assert!(["moved", "link", "fifo"].iter().all(|name| !scene.exists(&users(name))));

    scene.write(&users("new"), own.clone() + "{\"outside\":1}\n");
    scene.write("~/.codex/sessions/2026/01/03/rollout-late.jsonl", &own);
    let output =
        inside(&scene, &format!("cd $CODEX_HOME/{day}; tail -n 1 rollout-new.jsonl; ls ../03"));
    assert_eq!(output, "{\"outside\":1}\nrollout-late.jsonl\n");
    assert!(!scene.exists("~/rollout-late.jsonl"));
}

#[test]
fn a_link_that_a_run_leaves_leads_cerco_nowhere() {
    let scene = with_agent("claude");
    scene.files([
        "~/victim/settings.json",
        "~/.claude/settings.json",
        "~/.npmrc",
        "~/.cargo/registry/src/a/b/",
    ]);
    inside(&scene, "cd $CLAUDE_CONFIG_DIR; ln -sf ~/victim/settings.json .; cd ..; ln -sf ~/victim/settings.json .npmrc; mkfifo .claude/.claude.json
        rm -r .cargo/registry/src; ln -s ~/victim .cargo/registry/src");
    scene.write("~/.claude/settings.json", "{}");
    scene.write("~/.claude.json", "{}");
    scene.write("~/.npmrc", "a=b");
    let script = "cat $CLAUDE_CONFIG_DIR/settings.json $CLAUDE_CONFIG_DIR/.claude.json $NPM_CONFIG_USERCONFIG; ! ls ~/victim";
    let output = inside(&scene, script);
    assert!(output.starts_with("{\n  \"hooks\"") && output.ends_with("\n}{}a=b\n"), "{output}");
    assert_eq!(
        scene.unguarded(&["sh", "-c", "cd ~/victim; ls; cat *"]).succeed(),
        "settings.json\nsettings.json"
    );
}

#[test]
fn a_large_cache_gives_what_the_lock_file_names_or_all_that_the_command_needs() {
    let scene = Scene::new(User::Normal);
    let store = "_cacache/content-v2/sha1";
    scene.files((0..=255).map(|first| format!("~/.npm/{store}/{first:02x}/00/{}", "0".repeat(36))));
    let count = |word| {
        inside(&scene, &format!(": {word}; find $NPM_CONFIG_CACHE -type l | wc -l"))
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    assert!(count("nothing") < 64);
    let names = scene.unguarded(&["ls", "-U", &scene.path(&format!("~/.npm/{store}"))]).succeed();
    let last = names.lines().last().unwrap();
    let script = format!(
        "python3 -c \"import base64; print(base64.b64encode(bytes.fromhex('{last}') + bytes(19)).decode())\""
    );
    let digest = scene.unguarded(&["sh", "-c", &script]).succeed();
    scene.write(
        "app/package-lock.json",
        json!({"integrity": format!("sha1-{}", digest.trim())}).to_string(),
    );
    inside(&scene, &format!("cat $NPM_CONFIG_CACHE/{store}/{last}/00/*"));
    std::fs::remove_file(scene.path("app/package-lock.json")).unwrap();
    assert_eq!(count("npm"), 256);
}

#[test]
fn the_policy_says_who_is_moved() {
    let script = "echo $CLAUDE_CONFIG_DIR, $NPM_CONFIG_CACHE, ${UV_CACHE_DIR#*.cerco}, $TMPDIR | sed 's:[^ ,]*/homes/[^,]*:own:g; s:/tmp/cerco-.*:own:'";
    for (options, expected) in [
        ("", "own, own, own, own"),
        ("--preset read-only", "own, own, own, own"),
        ("--preset full-access", ", , ,"),
        ("--shared-home", ", , ~/.cache/uv, own"),
        ("--write ~/.cache/uv --write /tmp", "own, own, ~/.cache/uv,"),
        ("--env NPM_CONFIG_CACHE=mine", "own, mine, own, own"),
    ] {
        let mut scene = with_agent("claude");
        scene.option(&Vec::from_iter(options.split_whitespace()));
        let output = inside(&scene, script).replace(&scene.path("~"), "~");
        assert_eq!(output.trim(), expected, "{options}");
    }
    let mut scene = with_agent("claude");
    scene.policy(&[]);
    assert_eq!(inside(&scene, script).trim(), ", , ,");
    assert!(!scene.exists("~/.cerco"));
}

#[test]
fn aider_has_a_home_in_which_the_users_other_settings_are_found() {
    let scene = with_agent("aider");
    scene.write("~/.gitconfig", "[user]\nname = Bea");
    scene.write("~/.aider.conf.yml", "openai-api-key: made-up-key-0123456789\nmodel: a\n");
    let output =
        inside(&scene, "git config user.name; echo saved >~/.aider/a; cut -c-22 ~/.aider.conf.yml");
    assert_eq!(output, "Bea\nopenai-api-key: cerco-\nmodel: a\n");
    assert!(!scene.exists("~/.aider"));
}

#[test]
fn a_temporary_folder_works_wherever_the_user_has_theirs() {
    let scene = Scene::new(User::Normal);
    scene.files(["~/t/theirs"]);
    let script = "stat -c %a $TMPDIR; mkdir -p $TMPDIR/a/b $TMPDIR/node-compile-cache; touch $TMPDIR/node-compile-cache/a
        file=$(mktemp); rm $file; ! cat ~/t/theirs; dirname $TMPDIR; echo $TMPDIR";
    let long = scene.path(&format!("~/{}", "x".repeat(60)));
    scene.files([format!("{long}/")]);
    for (given, above) in [(scene.path("~/t"), scene.path("~/t")), (long, "/tmp".into())] {
        let output = scene.guarded(&["sh", "-ec", script]).env("TMPDIR", given).succeed();
        let folder = output.strip_prefix(&format!("700\n{above}\n")).expect(&output);
        assert!(!scene.exists(folder.trim()));
    }
}

#[test]
fn a_learned_policy_keeps_the_private_places_in_another_workspace() {
    let mut scene = with_agent("claude");
    let script = "echo a >$TMPDIR/a; rm $TMPDIR/a; echo a >$CLAUDE_CONFIG_DIR/a; echo a >$NPM_CONFIG_CACHE/a";
    scene.files(["~/t/", "~/second/"]);
    scene.guarded(&["sh", "-ec", script]).env("TMPDIR", scene.path("~/t")).succeed();
    let learned = scene.cerco(&["learn", "last"]).succeed();
    assert!(
        learned.contains("\"$PRIVATE_HOME/.claude\"") && learned.contains("\"$TMPDIR\""),
        "{learned}"
    );
    scene.cerco(&["replay", "last", "--preset", "no-publish", "--exit-code"]).succeed();
    scene.write("~/learned.cedar", learned);
    scene.option(&["--preset", "none", "--policy", &scene.path("~/learned.cedar")]);
    scene.guarded(&["sh", "-ec", script]).current_dir(scene.path("~/second")).succeed();
}

#[test]
fn pruning_spares_a_home_that_its_workspace_needs() {
    let scene = Scene::new(User::Normal);
    scene.files(["~/gone/", "~/idle/"]);
    inside(&scene, "echo package >$UV_CACHE_DIR/a; ln -s $UV_CACHE_DIR/a linked");
    let locked = "mkdir -p $GOMODCACHE/a/b; chmod 555 $GOMODCACHE/a";
    for folder in ["~/gone", "~/idle"] {
        let script = format!("{locked}; ! cat {}", scene.private(".cache/uv/a"));
        scene.guarded(&["sh", "-ec", &script]).current_dir(scene.path(folder)).succeed();
    }
    std::fs::remove_dir(scene.path("~/gone")).unwrap();
    let pruned = |more: &[&str]| -> Vec<Value> {
        let homes = scene.json(&[&["homes", "--json", "--prune"], more].concat());
        homes.as_array().unwrap().iter().map(|home| home["workspace"].clone()).collect()
    };
    assert_eq!(pruned(&[]), [scene.path("~/gone")]);
    assert_eq!(pruned(&["--older-than", "2100-01-01"]), [scene.path("~/idle")]);
    assert_eq!(scene.read("linked"), "package\n");
}

#[test]
fn pnpm_finds_its_project_installed_from_its_own_store_on_both_sides() {
    let scene = Scene::new(User::Normal);
    let note = format!("storeDir: {}/v10\n", scene.path("~/.local/share/pnpm/store"));
    scene.write("app/node_modules/.modules.yaml", &note);
    inside(&scene, "grep \"storeDir: $PNPM_HOME/store/v10\" app/node_modules/.modules.yaml");
    assert_eq!(scene.read("app/node_modules/.modules.yaml"), note);
}

#[test]
fn settings_that_are_kept_in_a_workspace_cannot_be_swapped_for_a_secret() {
    let scene = with_agent("claude");
    scene.files(["keys.json", "~/diary", "~/.claude/keybindings.json -> ~/project/keys.json"]);
    let script = "cat $CLAUDE_CONFIG_DIR/keybindings.json; ln -sf ~/diary keys.json";
    assert_eq!([(); 2].map(|()| inside(&scene, script)), ["keys.json"; 2]);
}

#[test]
fn a_token_for_an_agents_server_stays_outside_unless_it_is_passed() {
    let mut scene = with_agent("codex");
    let settings =
        "[mcp_servers.a]\ncommand = 'a'\nenv = { A_TOKEN = 'made-up-token', MODE = 'quick' }";
    scene.write("~/.codex/config.toml", settings);
    let script = ["sh", "-c", "cat $CODEX_HOME/config.toml"];
    let copy = scene.guarded(&script).finish().said("A_TOKEN in ~/.codex/config.toml").stdout;
    assert!(
        copy.contains("quick") && copy.contains("A_TOKEN") && !copy.contains("made-up"),
        "{copy}"
    );
    scene.option(&["--env", "A_TOKEN"]);
    assert!(inside(&scene, script[2]).contains("made-up-token"));
}
