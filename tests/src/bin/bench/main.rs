//! The measurements behind docs/performance.md. `cargo xtask bench` runs this.
//!
//! `bench guest|native [MEASURE...]` prints a table; `bench work ...` is what it measures.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a measurement that fails is worthless")]

mod guest;
mod native;
mod network;
mod profile;
mod recorder;
mod rivals;
mod work;

use cerco_tests::Scene;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let wanted = |measure: &str| arguments.len() == 1 || arguments[1..].contains(&measure);
    match arguments[..] {
        ["guest", ..] => guest::measure(&wanted),
        ["native", ..] => {
            native::measure(&wanted);
            if wanted("network") {
                network::measure();
            }
        }
        ["work", kind, count] => work::perform(kind, count.parse().unwrap()),
        _ => panic!("run this with `cargo xtask bench`"),
    }
}

/// Writes a policy of `count` forbids that the workloads never meet, and gives its path.
fn many_rules(scene: &Scene, count: usize) -> String {
    let rule = |number| {
        let condition = match number % 4 {
            0 => format!(r#"resource in Path::"./module-{number}/private""#),
            1 => format!(r#"resource in Path::"~/data/{number}""#),
            2 => format!(r#"resource.name == "secret-{number}.json""#),
            _ => format!(r#"resource.name like "*.kind{number}""#),
        };
        format!(
            "forbid (principal, action == Action::\"read\", resource) when {{ {condition} }};\n"
        )
    };
    let name = format!("~/{count}.cedar");
    scene.write(&name, (0..count).map(rule).collect::<String>());
    scene.path(&name)
}

/// Asserts that the last run lost nothing and recorded at least `operations`.
fn assert_all_recorded(scene: &Scene, operations: u64) {
    let last = "(SELECT id FROM runs ORDER BY started DESC LIMIT 1)";
    let row = &scene.sql(&format!(
        "SELECT lost, (SELECT total(count) FROM events WHERE run = {last}) AS kept FROM runs WHERE id = {last}"
    ))[0];
    assert!(row["lost"] == 0 && row["kept"].as_f64().unwrap() >= operations as f64, "{row}");
}
