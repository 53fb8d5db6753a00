//! What cerco costs a connection: curl against a server on loopback, unguarded and guarded.

use cerco_test_servers::Web;
use cerco_tests::{Finish, Internet, Scene, User, WORKSPACE};

/// Guarded and unguarded runs take turns, so that both meet the same noise.
const ROUNDS: usize = 21;
const DOWNLOAD_BYTES: u64 = 300_000_000;
const REQUESTS: usize = 300;
/// Connections to any port but 80 and 443 are left to the kernel.
const DIRECT_PORT: u16 = 8080;

const HTTP_RULE: &str = r#"forbid (principal, action == Action::"http", resource)
    when { resource.host == "forge.example.test" && resource.method == "DELETE" };"#;

struct Bench {
    scene: Scene,
    internet: Internet,
}

impl Bench {
    /// The medians of curl's `variable`, unguarded and guarded.
    fn measure(&self, url: &str, version: &str, variable: &str) -> [f64; 2] {
        let format = format!("%{{{variable}}}\n");
        let script = r#"exec curl -sSf -o /dev/null -H "X-Api-Key: $KEY" "$@""#;
        let curl = ["sh", "-c", script, "curl", version, "-w", &format, url];
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let commands = [self.scene.unguarded(&curl), self.scene.guarded(&curl)];
            for (command, samples) in commands.into_iter().zip(&mut samples) {
                let output = self.internet.reach(command).succeed();
                samples.extend(output.lines().map(|line| line.parse::<f64>().unwrap()));
            }
        }
        samples.map(crate::median::median)
    }

    fn throughput(&self, case: &str, site: &str) {
        let url = format!("{site}/bytes/{DOWNLOAD_BYTES}");
        let [bare, guarded] = self.measure(&url, "--http1.1", "speed_download").map(|b| b / 1e6);
        let kept = 100.0 * guarded / bare;
        println!("| download, {case} | {bare:.0} MB/s | {guarded:.0} MB/s | keeps {kept:.0}% |");
    }

    fn latency(&self, case: &str, site: &str, version: &str) {
        let url = format!("{site}/ok?[1-{REQUESTS}]");
        let [bare, guarded] = self.measure(&url, version, "time_total").map(|time| time * 1e3);
        let added = guarded - bare;
        println!(
            "| kept-alive request, {case} | {bare:.3} ms | {guarded:.3} ms | adds {added:.3} ms |"
        );
    }
}

pub(crate) fn measure() {
    let mut scene = Scene::new(User::Normal);
    scene.policy(&[WORKSPACE, Internet::SITES]);
    let mut bench = Bench { internet: Internet::start(&scene), scene };
    let _direct = Web::start(&format!("{}:{DIRECT_PORT}", Internet::ADDRESS), &Internet::NAMES);

    println!("\n| Network | Unguarded | Guarded | Difference |\n|---|---|---|---|");
    bench.throughput("not proxied", &format!("http://docs.example.test:{DIRECT_PORT}"));
    bench.throughput("TLS relayed", "https://docs.example.test");
    bench.latency("TLS relayed", "https://docs.example.test", "--http1.1");

    bench.scene.policy(&[WORKSPACE, Internet::SITES, HTTP_RULE]);
    bench.scene.option(&["--secret", "KEY=forge.example.test"]);
    bench.throughput("secret and `http` rule", "https://forge.example.test");
    bench.latency("secret and `http` rule, HTTP/1.1", "https://forge.example.test", "--http1.1");
    bench.latency("secret and `http` rule, HTTP/2", "https://forge.example.test", "--http2");
}
