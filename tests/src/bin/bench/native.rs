//! Times and sizes on this machine, with the `rootless` backend, which loads nothing into its kernel.

use std::time::Instant;

use cerco_tests::{Actor, Finish, Scene, User};
use rustix::time::ClockId;

use crate::guard::{Bare, Cerco, Guard};
use crate::median::median;
use crate::peers::Peer;
use crate::rivals::Strace;
use crate::scale::megabytes;
use crate::work::{self, Times, many_rules};
use crate::workload::{JOBS, OPEN, START, Workload};

static ROOTLESS: Cerco = Cerco::on("rootless");

pub(crate) fn measure(wanted: &dyn Fn(&str) -> bool) {
    let scene = &Scene::new(User::Normal);
    println!("\nOn this machine. Times are medians. No event was lost.\n");
    let measures = [
        ("start", start as fn(&Scene)),
        ("compile", compile),
        ("recorder", crate::recorder::measure),
        ("open", open),
        ("jobs", jobs),
        ("memory", memory),
        ("scale", crate::scale::measure),
        ("snapshots", crate::snapshots::measure),
    ];
    measures.iter().filter(|(name, _)| wanted(name)).for_each(|(_, measure)| measure(scene));
}

/// No guard, cerco, and `peers`.
fn with_peers(peers: &[Peer]) -> Vec<&dyn Guard> {
    [&Bare as &dyn Guard, &ROOTLESS].into_iter().chain(peers.iter().map(|it| it as _)).collect()
}

fn start(scene: &Scene) {
    START.prepare(scene);
    for guard in with_peers(&Peer::all(scene)) {
        let once = |_| {
            let (mut command, before) =
                (START.command(scene, guard), work::now(ClockId::Monotonic));
            let clock = command.succeed().trim().parse().unwrap();
            [clock, work::now(ClockId::Monotonic)].map(|time| (time - before) as f64 / 1e6)
        };
        let rounds = Vec::from_iter((0..21).map(once));
        let [main, exit] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
        println!(
            "{}: {main:.1} ms to the command's `main`, {exit:.1} ms to the exit",
            guard.name()
        );
    }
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

/// Prints the wall time of an operation under each guard. They take turns, so that noise hits them alike.
fn compare(scene: &Scene, guards: &[&dyn Guard], load: Workload, (unit, nanoseconds): (&str, f64)) {
    load.prepare(scene);
    let once = |guard: &&dyn Guard| {
        let output = load.command(scene, *guard).succeed();
        guard.prove(scene, load.events);
        Times::parse(&output).wall / load.count as f64 / nanoseconds
    };
    let rounds = Vec::from_iter((0..7).map(|_| Vec::from_iter(guards.iter().map(once))));
    let time = |guard: usize| median(rounds.iter().map(|round| round[guard]).collect());
    let each = guards.iter().enumerate().map(|(place, guard)| {
        format!("{} {:.1} {unit} ({:.2}x)", guard.name(), time(place), time(place) / time(0))
    });
    println!("{}: {}", load.kind, Vec::from_iter(each).join("; "));
}

fn open(scene: &Scene) {
    compare(scene, &[with_peers(&Peer::all(scene)), vec![&Strace]].concat(), OPEN, ("µs", 1e3));
}

fn jobs(scene: &Scene) {
    let peers = Peer::all(scene);
    JOBS.into_iter().for_each(|job| compare(scene, &with_peers(&peers), job, ("ms", 1e6)));
}

fn memory(scene: &Scene) {
    const EVENTS: u64 = 10_000_000;
    let start = |load: Workload| {
        load.prepare(scene);
        Actor::start(ROOTLESS.command(scene, &["actor"]).current_dir(scene.path(load.folder)))
    };
    let idle = start(START);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let [resident, own] = ["Pss:", "Pss_Anon:"].map(|it| megabytes(&idle.process.processes(), it));
    let supervisor = megabytes(&[idle.process.supervisor()], "Rss:");
    println!(
        "cerco's processes, idle: {resident:.1} MB, {own:.1} MB of it heap and stacks; the supervisor's resident set: {supervisor:.1} MB"
    );
    idle.finish().exited(0);

    let (mut actor, mut peak) = (start(OPEN), 0.0_f64);
    for _ in 0..10 {
        assert!(actor.ask(&format!("run bench work open {}", EVENTS / 10)).starts_with("ok"));
        peak = peak.max(megabytes(&actor.process.processes(), "Pss:"));
    }
    actor.finish().exited(0);
    ROOTLESS.prove(scene, EVENTS);
    println!("cerco's processes, after each tenth of {EVENTS} events: {peak:.1} MB at most");
}
