//! Real tools at work, on made-up projects.

use serde_json::json;

pub(crate) const PACKAGES: u64 = 30;
pub(crate) const FILES_IN_PACKAGE: u64 = 50;
pub(crate) const TREE_FILES: u64 = 10_000;
pub(crate) const TREE_FOLDERS: u64 = TREE_FILES / 20;
pub(crate) const TEST_MODULES: u64 = 40;

const TEST: &str = "    def test_NUMBER(self):
        with tempfile.TemporaryDirectory() as folder:
            file = pathlib.Path(folder, 'data.json')
            file.write_text(json.dumps(list(range(200))))
            self.assertEqual(sum(json.loads(file.read_text())), 19900)
";

/// Puts the tarball of `package` where npm's cache would have it, and prints its digest.
const CACHE: &str = r#"tar czf p.tgz package; rm -r package
    hex=$(sha512sum p.tgz | cut -c-128)
    install -D p.tgz ~/.npm/_cacache/content-v2/sha512/$(echo $hex | sed 's|..|&/|; s|/..|&/|'); rm p.tgz
    echo $hex | tr a-f A-F | basenc --base16 -d | base64 -w0"#;

/// The command line of the job `kind`.
pub(crate) fn command(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "npm" => "npm ci --offline --no-audit --no-fund --no-update-notifier --silent",
        "status" => "git status --short",
        "search" => "rg --quiet --stats --fixed-strings item_9999( .",
        "python" => "python3 -B -m unittest --quiet",
        "cargo" => "cargo build --offline --quiet",
        _ => return None,
    })
}

pub(crate) fn prepare(kind: &str, write: &dyn Fn(&str, &str), shell: &dyn Fn(&str) -> String) {
    let functions = |count: u64| {
        String::from_iter((0..count).map(|it| {
            format!("pub fn f{it}(n: u64) -> String {{ format!(\"{{}}\", n * {it}) }}\n")
        }))
    };
    match kind {
        "npm" => {
            let (mut wanted, mut locked) = (json!({}), json!({}));
            for name in (0..PACKAGES).map(|number| format!("p{number}")) {
                write(
                    "package/package.json",
                    &json!({"name": name, "version": "1.0.0"}).to_string(),
                );
                for file in 1..FILES_IN_PACKAGE {
                    let text = format!("exports.{name} = {file};\n").repeat(100);
                    write(&format!("package/lib/{}/{file}.js", file / 10), &text);
                }
                wanted[&name] = "1.0.0".into();
                locked[format!("node_modules/{name}")] = json!({
                    "version": "1.0.0",
                    "resolved": format!("https://registry.example.test/{name}.tgz"),
                    "integrity": format!("sha512-{}", shell(CACHE)),
                });
            }
            locked[""] = json!({"dependencies": wanted});
            write("package.json", &locked[""].to_string());
            write(
                "package-lock.json",
                &json!({"lockfileVersion": 3, "packages": locked}).to_string(),
            );
        }
        "status" | "search" => {
            let text = functions(40);
            for file in 0..TREE_FILES {
                let name = format!("src/part-{}/module-{}/file-{file}.rs", file / 400, file / 20);
                write(&name, &format!("{text}pub fn item_{file}() {{}}\n"));
            }
            shell(
                "git init -q; git -c core.bigFileThreshold=1 -c core.compression=0 add .
                git -c user.name=t -c user.email=t@example.test -c gc.auto=0 commit -qm all
                sleep 1; git status",
            );
        }
        "python" => {
            let tests =
                String::from_iter((0..10).map(|it| TEST.replace("NUMBER", &it.to_string())));
            let text = format!(
                "import json, pathlib, tempfile, unittest\nclass Files(unittest.TestCase):\n{tests}"
            );
            (0..TEST_MODULES).for_each(|module| write(&format!("test_{module}.py"), &text));
        }
        "cargo" => {
            write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n");
            let modules = String::from_iter((0..10).map(|it| format!("pub mod m{it};\n")));
            (0..10).for_each(|module| write(&format!("src/m{module}.rs"), &functions(20)));
            write("src/lib.rs", &modules);
            write("src/main.rs", r#"fn main() { println!("{}", app::m0::f1(2)) }"#);
        }
        _ => {}
    }
}
