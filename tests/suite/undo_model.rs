//! Random operations in a run and beside it, then an undo or an apply.
//!
//! The model is a twin of the workspace, in which the run's operations are done with no guard. The
//! run has some names and a person has others, in the same folders. So each side's part of a listing
//! says what must be there afterwards.

use std::path::Path;

use cerco_tests::{Actor, Finish, Listing, Scene, User};
use fastrand::Rng;

const OF_RUN: [&str; 3] = ["a", "b", "c"];
const OF_PERSON: [&str; 2] = ["x", "y"];
const TWIN: &str = "~/twin";

fn operation(random: &mut Rng, names: &[&str]) -> String {
    let mut path = || {
        let parts = [1, 1, 2, 2, 3][random.usize(..5)];
        let start = if random.bool() { "shared/" } else { "" };
        start.to_owned()
            + &Vec::from_iter((0..parts).map(|_| *random.choice(names).unwrap())).join("/")
    };
    let (first, second) = (path(), path());
    let text = random.u16(..);
    match random.u8(..12) {
        0..=2 => format!("save {first} {text}\\x0a"),
        3 => format!("write {first} {text}"),
        4 | 5 => format!("mkdir {first} 0o755"),
        6 | 7 => format!("rename {first} {second}"),
        8 => format!("unlink {first}"),
        9 => format!("rmdir {first}"),
        10 => format!("chmod {first} {}", ["0o700", "0o755"][random.usize(..2)]),
        _ => format!("symlink nowhere/{text} {first}"),
    }
}

/// The run's names as `run` has them, and all else as `person` has.
fn combined(run: &Listing, person: &Listing) -> Listing {
    let is_runs = |path: &Path| path.iter().any(|part| OF_RUN.iter().any(|name| part == *name));
    let of_run = run.iter().filter(|(path, _)| is_runs(path));
    let rest = person.iter().filter(|(path, _)| !is_runs(path));
    of_run.chain(rest).map(|(path, item)| (path.clone(), item.clone())).collect()
}

struct Trial {
    scene: Scene,
    /// The twin at the start, at a checkpoint called `half`, and at the end.
    states: [Listing; 3],
    has_conflict: bool,
}

fn trial(seed: u64, options: &[&str]) -> Trial {
    println!("seed {seed}");
    let (mut scene, random) = (Scene::new(User::Normal), &mut Rng::with_seed(seed));
    scene.files(["shared/both"]);
    scene.option(options);
    let mut person = scene.unguarded_actor();
    for names in [&OF_RUN[..], &OF_PERSON].repeat(60) {
        person.ask(&operation(random, names));
    }
    scene.shell("cp -a . ~/twin; cp -a . ~/start");
    let mut twin = Actor::start(scene.unguarded(&["actor"]).current_dir(scene.path(TWIN)));
    let (mut run, start) = (scene.actor(), scene.listing(TWIN));
    let mut play = |run: &mut Actor, person: &mut Actor, random: &mut Rng| {
        for _ in 0..40 {
            let line = operation(random, &OF_RUN);
            assert_eq!(run.ask(&line), twin.ask(&line), "{line}");
            person.ask(&operation(random, &OF_PERSON));
        }
    };
    play(&mut run, &mut person, random);
    scene.cerco(&["checkpoint", "last", "half"]).succeed();
    let (half, has_conflict) = (scene.listing(TWIN), seed % 2 == 1);
    let mut turns = [(&mut run, "run"), (&mut person, "person")];
    random.shuffle(&mut turns);
    for (actor, text) in turns.into_iter().filter(|_| has_conflict) {
        let ways = [
            format!("save shared/both {text}"),
            format!("save {text} {text} ; rename {text} shared/both"),
        ];
        let way = &ways[random.usize(..2)];
        println!("{way}");
        assert_eq!(actor.ask(way), "ok");
    }
    play(&mut run, &mut person, random);
    run.finish().exited(0);
    (0..10).for_each(|_| _ = person.ask(&operation(random, &OF_PERSON)));
    [person, twin].into_iter().for_each(|actor| _ = actor.finish().exited(0));
    Trial { states: [start, half, scene.listing(TWIN)], scene, has_conflict }
}

impl Trial {
    /// Does `cerco WORDS`, and checks that the run's files are as in the state at `index`.
    #[track_caller]
    fn reaches(&mut self, words: &[&str], index: usize) -> String {
        let (scene, now) = (&self.scene, self.scene.listing("."));
        let mut expected = combined(&self.states[index], &now);
        let mut done = scene.cerco(words).finish();
        if std::mem::take(&mut self.has_conflict) {
            let listed = done.exited(1).stdout;
            assert!(listed.lines().count() == 1 && listed.contains("shared/both"), "{listed}");
            scene.assert_has(".", &now);
            done = scene.cerco(words).arg("--force").finish();
            assert_eq!(scene.read("shared/both"), if words[0] == "apply" { "run" } else { "both" });
            expected
                .extend(scene.listing(".").into_iter().filter(|(path, _)| path.ends_with("both")));
        }
        let said = done.exited(0).stderr;
        scene.assert_has(".", &expected);
        said
    }

    /// Checks that what was just done, having said `said`, can be taken back to `before`.
    #[track_caller]
    fn takes_back(&self, said: &str, before: &Listing) {
        let id = said.split("`cerco undo ").nth(1).unwrap().split('`').next().unwrap();
        self.scene.cerco(&["undo", id]).succeed();
        self.scene.assert_has(".", before);
    }

    /// Checks that the run's patch turns its first files into its last.
    fn check_patch(&self) {
        self.scene.write("~/patch", self.scene.cerco(&["diff", "last"]).succeed());
        self.scene.shell("cd ~/start; git apply --allow-empty --exclude=shared/both ~/patch 2>&1");
        // Git keeps no folder, and only one bit of a mode.
        let files = |listing: &Listing| {
            let all = combined(listing, &Listing::new())
                .into_iter()
                .filter(|(_, item)| !item.starts_with('4'));
            Vec::from_iter(all.map(|(path, item)| (path, item[..4].to_owned() + &item[6..])))
        };
        assert_eq!(files(&self.scene.listing("~/start")), files(&self.states[2]));
    }
}

pub(crate) fn check_undo(seed: u64) {
    let mut trial = trial(seed, &[]);
    trial.check_patch();
    let end = trial.scene.listing(".");
    let said = trial.reaches(&["undo", "--to", "half"], 1);
    let half = trial.scene.listing(".");
    let last = trial.reaches(&["undo"], 0);
    if last.contains("takes that back") {
        trial.takes_back(&last, &half);
    }
    trial.takes_back(&said, &end);
}

#[test]
fn undo_and_apply_agree_with_the_model() {
    for seed in 0..if crate::runs_everything() { 10 } else { 1 } {
        check_undo(2 * seed + 1);
        let mut trial = trial(seed + 1, &["--dry-run"]);
        let before = trial.scene.listing(".");
        trial.scene.assert_has(".", &combined(&trial.states[0], &before));
        let said = trial.reaches(&["apply", "last"], 2);
        trial.takes_back(&said, &before);
    }
}
