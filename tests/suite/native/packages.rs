//! Package managers, with cold and warm caches, against a registry that the run itself serves.

use cerco_tests::{Finish, Scene, User};

const REGISTRY: &str = "http://127.0.0.1:7100";

/// Runs `install` with a cold cache, then with a warm one, unguarded and guarded. Each must print
/// `prints`. Then a run must manage `offline`, from the user's cache or from what runs have fetched.
#[track_caller]
fn cold_then_warm(
    user: User,
    prepare: impl Fn(&mut Scene),
    install: &str,
    prints: &str,
    offline: &str,
) {
    let with_registry = format!(
        "python3 -m http.server --bind 127.0.0.1 --directory registry 7100 >/dev/null 2>&1 &
        trap 'kill $!' EXIT
        until curl --silent --output /dev/null {REGISTRY}; do sleep 0.1; done
        cd app; {install}"
    );
    for guarded in [false, true] {
        let mut scene = Scene::new(user);
        prepare(&mut scene);
        let command = if guarded { Scene::guarded } else { Scene::unguarded };
        for _ in 0..2 {
            assert_eq!(command(&scene, &["sh", "-ec", &with_registry]).succeed(), prints);
            if guarded {
                // Tools look for settings above the workspace, and carry on without them.
                let mut denials = scene.events("last");
                denials.retain(|event| event.is_denial() && event.action != "read");
                // Until the registry listens, its port isn't the run's own.
                denials.retain(|event| !event.is("deny", "connect", "localhost:7100"));
                assert!(denials.is_empty(), "{denials:#?}");
            }
        }
        let state = "find ~/.npm ~/.cache ~/.cargo -printf '%p %s %T@\\n' 2>/dev/null | sort";
        let before = shell(&scene, state);
        assert_eq!(before.is_empty(), guarded, "{before}");
        let script = format!("cd app; {offline}");
        assert_eq!(scene.guarded(&["sh", "-ec", &script]).succeed(), "hello\n");
        assert_eq!(shell(&scene, state), before);
        // A run adds to a cache that is linked, and outlives the user's clearing it.
        assert!(scene.guarded(&["sh", "-ec", &with_registry]).succeed().starts_with("hello"));
        shell(&scene, "rm -rf ~/.npm ~/.cache ~/.cargo");
        assert!(scene.guarded(&["sh", "-ec", &with_registry]).succeed().starts_with("hello"));
    }
}

fn shell(scene: &Scene, script: &str) -> String {
    scene.unguarded(&["sh", "-ec", script]).succeed().trim().to_owned()
}

#[test]
fn uv_installs_by_hard_links() {
    let prepare = |scene: &mut Scene| {
        scene.files(["app/", "registry/simple/greet/", "wheel/greet-1.0.dist-info/"]);
        scene.write("wheel/greet.py", "print('hello')");
        scene.write(
            "wheel/greet-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
        );
        scene.write(
            "wheel/greet-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        scene.write("wheel/greet-1.0.dist-info/RECORD", "greet.py,,\n");
        shell(
            scene,
            "cd wheel; python3 -m zipfile -c ../registry/simple/greet/greet-1.0-py3-none-any.whl *",
        );
    };
    let install = format!(
        "rm -rf .venv; uv venv --quiet --python /usr/bin/python3 --no-python-downloads
        uv pip install --quiet --link-mode hardlink --index-url {REGISTRY}/simple greet
        .venv/bin/python -m greet
        stat --format %h .venv/lib/*/site-packages/greet.py"
    );
    let offline = install.replace("pip install", "pip install --offline").replace("stat ", ": ");
    cold_then_warm(User::Normal, prepare, &install, "hello\n2\n", &offline);
}

#[test]
fn npm_installs_and_tests() {
    let prepare = |scene: &mut Scene| {
        scene.write(
            "package/package.json",
            r#"{"name": "greet", "version": "1.0.0", "bin": "greet.js"}"#,
        );
        scene.write("package/greet.js", "#!/usr/bin/env node\nconsole.log('hello')");
        let digest = shell(
            scene,
            "mkdir registry; tar czf registry/greet.tgz package; sha1sum registry/greet.tgz | cut -c-40",
        );
        let version = serde_json::json!({
            "name": "greet", "version": "1.0.0", "bin": {"greet": "greet.js"},
            "dist": {"tarball": format!("{REGISTRY}/greet.tgz"), "shasum": digest},
        });
        let versions = serde_json::json!({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        scene.write("registry/greet", versions.to_string());
        scene.write(
            "app/package.json",
            r#"{"dependencies": {"greet": "1"}, "scripts": {"test": "greet"}}"#,
        );
        scene.write(
            "app/.npmrc",
            format!("registry={REGISTRY}\naudit=false\nfund=false\nupdate-notifier=false\n"),
        );
    };
    cold_then_warm(
        User::Normal,
        prepare,
        "rm -rf node_modules; npm install >&2; npm test --silent",
        "hello\n",
        "rm -rf node_modules package-lock.json; npm install --offline >&2; npm test --silent",
    );
}

#[test]
fn cargo_fetches_and_builds() {
    let toolchain = std::env::var("CERCO_TEST_SYSROOT").unwrap();
    let prepare = |scene: &mut Scene| {
        let manifest =
            |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        scene.write("greet-1.0.0/Cargo.toml", manifest("greet"));
        scene.write("greet-1.0.0/src/lib.rs", "pub const WORD: &str = \"hello\";");
        let digest = shell(
            scene,
            "mkdir registry; tar czf registry/greet.crate greet-1.0.0; sha256sum registry/greet.crate | cut -c-64",
        );
        let entry = serde_json::json!({"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest});
        scene.write("registry/gr/ee/greet", entry.to_string());
        scene.write("registry/config.json", format!(r#"{{"dl": "{REGISTRY}/{{crate}}.crate"}}"#));
        scene.write(
            "app/.cargo/config.toml",
            format!("registries.local.index = 'sparse+{REGISTRY}/'"),
        );
        scene.write(
            "app/Cargo.toml",
            manifest("app") + "[dependencies]\ngreet = { version = '1', registry = 'local' }",
        );
        scene.write("app/src/main.rs", "fn main() { println!(\"{}\", greet::WORD) }");
        // The preset permits ~/.rustup, but the scene's home is not the one that holds it.
        let rule = format!(
            r#"permit (principal, action in [Action::"read", Action::"exec"], resource in Path::"{toolchain}");"#
        );
        scene.write("~/toolchain.cedar", rule);
        scene.option(&["--policy", &scene.path("~/toolchain.cedar")]);
    };
    let install = format!("rm -rf target; PATH={toolchain}/bin:$PATH cargo run --quiet");
    cold_then_warm(User::Root, prepare, &install, "hello\n", &format!("{install} --offline"));
}
