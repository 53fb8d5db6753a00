//! Snapshots, undo and dry runs in a large tree, beside git and `cp`.

use std::fs;
use std::process::Command;
use std::time::Instant;

use cerco_tests::{Backend, Finish, Scene, User};
use rustix::time::ClockId;

use crate::median::median;
use crate::work;

const FILES: usize = 80_000;

/// A repository whose files have 4 kB on average, a dozen to a folder.
fn repository(files: usize) -> Scene {
    let (scene, mut random) = (Scene::new(User::Normal), fastrand::Rng::with_seed(1));
    for file in 0..files {
        let path =
            format!("part-{}/module-{}/unit-{}/file-{file}.c", file / 4800, file / 240, file / 12);
        scene.write(&path, format!("// {file}\n{}", "int line;\n".repeat(random.usize(..800))));
    }
    let commit = "git -c user.name=t -c user.email=t@example.test -c gc.auto=0 commit -qm all";
    scene.shell(&format!("git init -q; git -c core.bigFileThreshold=1 -c core.compression=1 add .; {commit}; sleep 1; git status"));
    scene
}

fn milliseconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    command.succeed();
    start.elapsed().as_secs_f64() * 1e3
}

/// From `cerco run` to the command's `main`, and to the exit.
fn run(scene: &Scene, option: &str) -> [f64; 2] {
    let mut cerco = scene.cerco(&["run", "--backend", Backend::under_test().name(), option]);
    let before = work::now(ClockId::Monotonic);
    let clock = cerco.args(["--", "bench", "work", "clock", "0"]).succeed();
    [clock.trim().parse().unwrap(), work::now(ClockId::Monotonic)]
        .map(|it| (it - before) as f64 / 1e6)
}

fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let all = Vec::from_iter((0..rounds).map(|_| round()));
    std::array::from_fn(|index| median(all.iter().map(|round| round[index]).collect()))
}

fn undo_ten(scene: &Scene) -> f64 {
    let [time] = medians(11, || {
        scene.guarded(&["sh", "-c", "rm part-0/module-0/unit-0/file-?.c"]).succeed();
        [milliseconds(&mut scene.cerco(&["undo", "last"]))]
    });
    time
}

pub(crate) fn measure(_: &Scene) {
    let scene = &repository(FILES);
    let store = scene.root.join("state/snapshots");
    let [copy, without, first] = medians(5, || {
        let _ = (fs::remove_dir_all(&store), fs::remove_dir_all(scene.path("~/copy")));
        scene.shell("sync -f .");
        let copy = milliseconds(&mut scene.unguarded(&["cp", "-a", ".", &scene.path("~/copy")]));
        scene.shell("sync -f .");
        [copy, run(scene, "--no-snapshot")[0], run(scene, "--mode=enforce")[0]]
    });
    let first = first - without;
    println!(
        "the first snapshot of {FILES} files: {first:.0} ms; `cp -a` {copy:.0} ms ({:.2}x)",
        first / copy
    );
    let [git, start, end, saving_start, saving_end] = medians(11, || {
        let ([start, end], [saving_start, saving_end]) =
            (run(scene, "--no-snapshot"), run(scene, "--mode=enforce"));
        [
            milliseconds(&mut scene.unguarded(&["git", "status"])),
            start,
            end - start,
            saving_start,
            saving_end - saving_start,
        ]
    });
    let (repeat, last) = (saving_start - start, saving_end - end);
    println!(
        "a repeat: {repeat:.0} ms, and {last:.0} ms at the end; `git status` {git:.0} ms ({:.2}x)",
        repeat / git
    );
    let small = &repository(100);
    println!(
        "undoing 10 files: {:.1} ms; among 100 files, {:.1} ms",
        undo_ten(scene),
        undo_ten(small)
    );
    let [without, with] =
        medians(21, || [run(small, "--no-snapshot")[1], run(small, "--mode=enforce")[1]]);
    println!("a whole run among 100 files: {with:.0} ms; with no snapshot, {without:.0} ms");

    let peak = |words: &[&str]| {
        let mut timed = scene.unguarded(&["time", "-f", "%M", "cerco"]);
        let said = timed.args(words).finish().exited(0).stderr;
        said.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
    };
    fs::remove_dir_all(&store).unwrap();
    let removing = peak(&["run", "--backend", "rootless", "--", "sh", "-c", "rm -r part-*"]);
    println!(
        "the largest process: {removing:.0} MB in a first run that removes them all, {:.0} MB to undo that",
        peak(&["undo"])
    );
}

/// In a guest, since it mounts.
pub(crate) fn measure_forks() {
    for files in [100, FILES] {
        let scene = &repository(files);
        run(scene, "--mode=enforce");
        let [plain, dry] =
            medians(3, || [run(scene, "--no-snapshot")[0], run(scene, "--dry-run")[0]]);
        println!(
            "starting a dry run among {files} files: {dry:.0} million; with no snapshot, {plain:.0} million ({:.2}x)",
            dry / plain
        );
    }
}
