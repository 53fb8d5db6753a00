//! Times and sizes on this machine, with the `rootless` backend, which loads nothing into its kernel.

use std::fs;
use std::time::Instant;

use cerco_tests::{Finish, Scene, User};
use rustix::time::ClockId;

use crate::median::median;
use crate::rivals::{Bare, Cerco, Guard, Strace};
use crate::work::{self, many_rules};

const ROOTLESS: Cerco = Cerco { backend: "rootless", policy: None };

pub(crate) fn measure(wanted: &dyn Fn(&str) -> bool) {
    let scene = &Scene::new(User::Normal);
    work::prepare(scene, "open", 0);
    println!("\nOn this machine. Times are medians. No event was lost.\n");
    let measures = [
        ("start", start as fn(&Scene)),
        ("compile", compile),
        ("recorder", crate::recorder::measure),
        ("open", open),
        ("build", build),
        ("memory", memory),
        ("snapshots", crate::snapshots::measure),
    ];
    measures.iter().filter(|(name, _)| wanted(name)).for_each(|(_, measure)| measure(scene));
}

fn start(scene: &Scene) {
    let once = |_| {
        let before = work::now(ClockId::Monotonic);
        let clock = ROOTLESS.command(scene, &["bench", "work", "clock", "0"]).succeed();
        (clock.trim().parse::<u64>().unwrap() - before) as f64
    };
    println!("start to the command's `main`: {:.1} ms", median((0..21).map(once).collect()) / 1e6);
}

fn compile(scene: &Scene) {
    let many = many_rules(scene, 2_000);
    for (what, options) in
        [("the default presets", &[][..]), ("2,000 more rules", &["--policy", &many])]
    {
        let once = |_| {
            let start = Instant::now();
            scene.cerco(&["check"]).args(options).args(["read", "/etc/hosts"]).succeed();
            start.elapsed().as_secs_f64()
        };
        println!(
            "`cerco check`, which compiles {what}: {:.1} ms",
            median((0..21).map(once).collect()) * 1e3
        );
    }
}

/// The workload's wall time under each guard. They take turns, so that noise hits them alike.
fn wall_times<const N: usize>(
    scene: &Scene,
    guards: [&dyn Guard; N],
    kind: &str,
    count: u64,
) -> [f64; N] {
    let once = |guard: &dyn Guard| {
        work::reset(scene);
        let output = guard.command(scene, &["bench", "work", kind, &count.to_string()]).succeed();
        guard.prove(scene, count);
        work::times(&output).1
    };
    let rounds: Vec<_> = (0..3).map(|_| guards.map(once)).collect();
    std::array::from_fn(|guard| median(rounds.iter().map(|round| round[guard]).collect()))
}

fn open(scene: &Scene) {
    let times = wall_times(scene, [&Bare, &Strace, &ROOTLESS], "open", work::FILES);
    let [bare, strace, rootless] = times.map(|time| time / work::FILES as f64 / 1e3);
    println!(
        "open and close: {bare:.1} µs unguarded, {strace:.1} µs under strace, {rootless:.1} µs under cerco ({:.2} of strace)",
        rootless / strace
    );
}

fn build(scene: &Scene) {
    const SAMPLE: u64 = 10;
    work::prepare(scene, "build", SAMPLE);
    let [sample] = wall_times(scene, [&Bare], "build", SAMPLE);
    let files = (35e9 / sample * SAMPLE as f64) as u64;
    work::prepare(scene, "build", files);
    let [bare, rootless] =
        wall_times(scene, [&Bare, &ROOTLESS], "build", files).map(|time| time / 1e9);
    println!(
        "a C build of {files} files: {bare:.1} s unguarded, {rootless:.1} s under cerco ({:.3}x)",
        rootless / bare
    );
}

fn memory(scene: &Scene) {
    const EVENTS: u64 = 10_000_000;
    let mut actor = cerco_tests::Actor::start(&mut ROOTLESS.command(scene, &["actor"]));
    let processes = actor.process.processes();
    // Pages that they share count once.
    let megabytes = |field: &str| -> f64 {
        let of = |process: &cerco_tests::Process| {
            let totals = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.0)).unwrap();
            let line = totals.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
        };
        processes.iter().map(of).sum()
    };
    std::thread::sleep(std::time::Duration::from_secs(2));
    let [resident, own] = ["Pss:", "Pss_Anon:"].map(megabytes);
    println!(
        "cerco's processes, idle: {resident:.1} MB resident, {own:.1} MB of it heap and stacks"
    );
    let mut peak = resident;
    for _ in 0..10 {
        assert!(actor.ask(&format!("run bench work open {}", EVENTS / 10)).starts_with("ok"));
        peak = peak.max(megabytes("Pss:"));
    }
    actor.finish().exited(0);
    ROOTLESS.prove(scene, EVENTS);
    println!("cerco's processes, after each tenth of {EVENTS} events: {peak:.1} MB at most");
}
