//! Instruction counts, from a guest whose clocks advance a nanosecond per instruction.
//!
//! "In line" is the workload's own CPU time. "Total" is that of every task on the machine, recorder
//! included, less that of the same command doing no operations.

use std::fs;
use std::time::Duration;

use cerco_tests::{Actor, Finish, Scene, User};

use crate::profile::Profile;
use crate::rivals::{AppArmor, Auditd, Bare, Cerco, Guard, Strace};
use crate::work::{self, many_rules};

#[derive(Clone, Copy)]
struct Workload {
    kind: &'static str,
    count: u64,
    /// How many events it must leave, at least.
    events: u64,
}

const OPEN: Workload = Workload { kind: "open", count: work::FILES, events: work::FILES };
const WORKLOADS: [Workload; 6] = [
    OPEN,
    Workload { kind: "scatter", ..OPEN },
    Workload { kind: "exec", count: 1_000, events: 1_000 },
    Workload { kind: "connect", count: 2_000, events: 2_000 },
    Workload { kind: "build", count: 4, events: 100 },
    Workload { kind: "unpack", count: 1, events: work::PACKAGE_FILES },
];

/// Instructions per operation.
#[derive(Clone, Copy)]
struct Cost {
    in_line: f64,
    total: f64,
}

pub(crate) fn measure(wanted: &dyn Fn(&str) -> bool) {
    // In RAM, so that no measurement waits for a disk.
    std::process::Command::new("mount")
        .args(["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run/scratch"])
        .succeed();
    fs::write("/run/scratch/disposable", "").unwrap();
    if wanted("forks") {
        crate::snapshots::measure_forks();
    }
    let scene = &Scene::new(User::Normal);
    let needed = |load: &Workload| {
        wanted(load.kind) || load.kind == "open" && (wanted("rules") || wanted("outside"))
    };
    let workloads: Vec<_> = WORKLOADS.into_iter().filter(needed).collect();
    workloads.iter().for_each(|load| work::prepare(scene, load.kind, load.count));

    let bare: Vec<_> = workloads.iter().map(|&load| cost(scene, &Bare, load)).collect();
    println!(
        "\nGuest instructions per operation, and their ratio to no guard. No event was lost.\n"
    );
    println!("{:<10}{:<10}{:>24}{:>24}", "guard", "workload", "in line", "total");
    let report = |guard: &dyn Guard| {
        for (&load, &bare) in workloads.iter().zip(&bare).filter(|(load, _)| wanted(load.kind)) {
            let cost = if guard.name() == Bare.name() { bare } else { cost(scene, guard, load) };
            // The others do their work in child processes.
            let in_line = matches!(load.kind, "open" | "scatter" | "connect")
                .then(|| ratio(cost.in_line, bare.in_line));
            let (in_line, total) = (in_line.unwrap_or_default(), ratio(cost.total, bare.total));
            println!("{:<10}{:<10}{in_line:>24}{total:>24}", guard.name(), load.kind);
        }
    };
    let guards = std::env::var("CERCO_BENCH_GUARDS").unwrap();
    let compared = |name: &str| guards.split(',').any(|guard| guard == name);
    report(&Bare);
    if compared("apparmor") {
        report(&AppArmor::load(scene));
    }
    if compared("strace") {
        report(&Strace);
    }
    for backend in ["lsm", "fmod-ret"].into_iter().filter(|backend| compared(backend)) {
        report(&Cerco { backend, policy: None });
        if std::env::var_os("CERCO_BENCH_BREAKDOWN").is_some() {
            let measured = workloads.iter().filter(|load| wanted(load.kind));
            measured.for_each(|&load| break_down(scene, backend, load));
        }
        if wanted("rules") {
            many_rules_against_few(scene, backend);
        }
        if wanted("outside") {
            outside_any_run(scene, backend, bare[0]);
        }
        scene.cerco(&["doctor", "--unload"]).succeed();
    }
    if compared("auditd") {
        report(&Auditd::start(scene));
    }
}

fn ratio(cost: f64, base: f64) -> String {
    format!("{cost:.0} {:>6.3}x", cost / base)
}

fn break_down(scene: &Scene, backend: &'static str, load: Workload) {
    let profile = |guard: &dyn Guard| {
        let [busy, idle] = [load.count, 0].map(|count| {
            // `run` does this too, but there perf would see the last run's files being removed.
            work::reset(scene);
            Profile::of(scene, || _ = run(scene, guard, load.kind, count))
        });
        busy.minus(&idle)
    };
    println!("\nWhat {backend} adds to each {}, by thread and function:\n", load.kind);
    profile(&Cerco { backend, policy: None }).minus(&profile(&Bare)).print(load.count);
}

fn many_rules_against_few(scene: &Scene, backend: &'static str) {
    let [few, many] = [20, 2_000].map(|count| {
        let guard = Cerco { backend, policy: Some(many_rules(scene, count)) };
        let in_line = run(scene, &guard, OPEN.kind, OPEN.count).in_line;
        guard.prove(scene, OPEN.events);
        in_line / OPEN.count as f64
    });
    println!(
        "{backend:<10}{:<10}{:>24}  (open: 2,000 more rules against 20 more)",
        "rules",
        ratio(many, few)
    );
}

fn outside_any_run(scene: &Scene, backend: &'static str, bare: Cost) {
    let guard = Cerco { backend, policy: None };
    let start = |_| Actor::start(guard.command(scene, &["actor"]).env("CERCO_RING_SIZE", "262144"));
    let runs: Vec<_> = (0..100).map(start).collect();
    let in_line = ratio(cost(scene, &Bare, OPEN).in_line, bare.in_line);
    println!(
        "{backend:<10}{:<10}{in_line:>24}  (open: outside any run, with 100 active)",
        "outside"
    );
    runs.into_iter().for_each(|run| drop(run.finish().exited(0)));
}

fn cost(scene: &Scene, guard: &dyn Guard, load: Workload) -> Cost {
    // Loads programs and fills caches.
    run(scene, guard, load.kind, u64::from(load.kind != "unpack"));
    let idle = run(scene, guard, load.kind, 0);
    let busy = run(scene, guard, load.kind, load.count);
    guard.prove(scene, load.events);
    let count = load.count as f64;
    Cost { in_line: busy.in_line / count, total: (busy.total - idle.total) / count }
}

fn run(scene: &Scene, guard: &dyn Guard, kind: &str, count: u64) -> Cost {
    work::reset(scene);
    let mut command = guard.command(scene, &["bench", "work", kind, &count.to_string()]);
    let before = machine_time();
    let output = command.succeed();
    guard.settle(scene);
    Cost { in_line: work::times(&output).0, total: machine_time() - before }
}

/// How long tasks have run on the only CPU, once deferred work has had time to finish.
fn machine_time() -> f64 {
    std::thread::sleep(Duration::from_millis(300));
    let statistics = fs::read_to_string("/proc/schedstat").unwrap();
    let cpu = statistics.lines().find(|line| line.starts_with("cpu0 ")).unwrap();
    cpu.split(' ').nth(7).unwrap().parse().unwrap()
}
