//! Many runs at once, and many runs in one trace.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use cerco_tests::{Actor, Finish, Process, Scene, User};
use cerco_trace::{Location, Outcome, Usage};

use crate::median::median;
use crate::recorder;

/// The sum of a field of their `smaps_rollup`. In `Pss`, pages that they share count once.
pub(crate) fn megabytes(processes: &[Process], field: &str) -> f64 {
    let of = |process: &Process| {
        let totals = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.0)).unwrap();
        let line = totals.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    };
    processes.iter().map(of).sum()
}

fn milliseconds(command: &mut Command) -> f64 {
    let once = |_| {
        let start = Instant::now();
        command.succeed();
        start.elapsed().as_secs_f64() * 1e3
    };
    median((0..7).map(once).collect())
}

pub(crate) fn measure(_: &Scene) {
    at_once();
    in_one_trace();
}

fn at_once() {
    let (scene, mut runs) = (Scene::new(User::Normal), Vec::<Actor>::new());
    for count in [10, 100] {
        runs.resize_with(count, || scene.actor());
        let processes = Vec::from_iter(runs.iter().flat_map(|run| run.process.processes()));
        println!(
            "{count} runs at once: {:.1} MB each; one more starts and ends in {:.0} ms",
            megabytes(&processes, "Pss:") / count as f64,
            milliseconds(&mut scene.guarded(&["true"]))
        );
    }
    runs.into_iter().for_each(|run| drop(run.finish().exited(0)));
}

fn in_one_trace() {
    let scene = Scene::new(User::Root);
    let location = Location { file: scene.database(), state: scene.root.join("state"), reader: 0 };
    let cerco = |words: &[&str]| {
        let mut cerco = scene.cerco(words);
        cerco.env("CERCO_RECORD_DIR", &location.state);
        cerco
    };
    let mut stored = 0;
    for count in [100, 10_000] {
        for _ in std::mem::replace(&mut stored, count)..count {
            let mut recorder = recorder::start(&location);
            recorder::reads(&scene, 100).for_each(|record| recorder.record(record));
            recorder.finish(Outcome::Exited(0), Usage::default()).unwrap();
        }
        println!("{count} runs in one trace:");
        for line in ["runs", "runs --limit 20", "show last", "run --backend rootless -- true"] {
            let time = milliseconds(&mut cerco(&Vec::from_iter(line.split(' '))));
            println!("  `cerco {line}`: {time:.1} ms");
        }

        let mut serve = cerco(&["serve", "--listen", "127.0.0.1:0"]);
        let mut server = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let (base, token) = url.split_once("?token=").unwrap();
        let mut curl = scene.command("curl");
        let time = milliseconds(curl.args(["-sSf", "--oauth2-bearer", token, base]));
        let peak = Process(server.id()).status("VmHWM");
        println!("  the dashboard's list: {time:.1} ms, {peak} at most");
        server.kill().unwrap();
        server.wait().unwrap();
    }
}
