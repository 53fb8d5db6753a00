//! Names that change while they are being judged.

use std::collections::BTreeMap;

use cerco_tests::{Actor, Scene, SecondCpu, User, WORKSPACE};

/// Swaps a link between an open file and a closed one.
const SWAP_LINKS: &str = "churn renameat2 AT_FDCWD link AT_FDCWD spare RENAME_EXCHANGE";

/// The file is always in `closed`, and its folder leaves only while empty. A name put together
/// from two moments would be `folder/secret`, which is open.
const TEAR_NAMES: &str = "churn rename closed/folder/secret closed/secret , rename closed/folder folder , \
                          rename folder closed/folder , rename closed/secret closed/folder/secret";

/// How often each of the three paths gave each result.
fn attempt(actor: &mut Actor, rounds: u64) -> BTreeMap<String, u64> {
    let answer = actor.ask(&format!("tally {rounds} link closed/folder/secret public"));
    let counts = answer.split(' ').filter_map(|count| count.split_once('='));
    counts.map(|(result, count)| (result.to_owned(), count.parse().unwrap())).collect()
}

#[test]
fn racing_swaps_and_renames_never_reveal_a_file_nor_refuse_a_bystander() {
    let mut scene = Scene::new(User::Normal);
    scene.files(["public", "closed/other/secret", "closed/folder/secret"]);
    scene.files(["link -> public", "spare -> closed/other/secret"]);
    scene.policy(&[
        WORKSPACE,
        r#"forbid (principal, action == Action::"read", resource in Path::"./closed");"#,
    ]);
    let _cpu = SecondCpu::start();
    // Outside the run, the renames meet no rule and take no longer than usual.
    let mut outsider = scene.unguarded_actor();
    assert_eq!([outsider.ask(SWAP_LINKS), outsider.ask(TEAR_NAMES)], ["ok", "ok"]);
    cerco_tests::eventually("both attacks work without a guard", || {
        let results = attempt(&mut outsider, 500);
        results.contains_key("0:secret") && results.contains_key("1:secret")
    });

    let mut actor = scene.actor();
    // Each round is two attempts.
    let rounds = crate::effort(100_000) / 2;
    let results = attempt(&mut actor, rounds);
    assert!(!results.keys().any(|result| result.ends_with("secret")), "{results:?}");
    assert_eq!(results["2:public"], rounds, "{results:?}");
    for raced in ["0:public", "0:EACCES", "1:EACCES", "1:ENOENT"] {
        assert!(results.contains_key(raced), "there was no race: {results:?}");
    }
    outsider.finish().exited(0);
    actor.finish().exited(0);
}

#[test]
fn tasks_that_preempt_each_other_get_their_own_verdicts() {
    let mut scene = Scene::new(User::Normal);
    let deep = "folder/".repeat(30);
    scene.files([format!("{deep}public"), format!("~/{deep}secret")]);
    scene.policy(&[WORKSPACE]);
    let mut actor = scene.actor();
    for path in [format!("{deep}public"), format!("~/{deep}secret")] {
        assert_eq!(actor.ask(&format!("churn open {path} O_RDONLY , close 3")), "ok");
    }
    let (rounds, _cpu) = (crate::effort(2_000), SecondCpu::start());
    let answer = actor.ask(&format!("tally {rounds} {deep}public ~/{deep}secret"));
    assert_eq!(answer, format!("ok 0:public={rounds} 1:EACCES={rounds}"));
    actor.finish().exited(0);
}
