//! Choosing a backend, and proving that it enforces.

use std::fs;

use cerco_tests::{Backend, Finish, Preemption, Scene, User, WORKSPACE};

fn bpf_lsm_is_active() -> bool {
    fs::read_to_string("/sys/kernel/security/lsm").unwrap().split(',').any(|lsm| lsm == "bpf")
}

#[test]
fn auto_takes_the_strongest_and_says_so() {
    let strongest = match (bpf_lsm_is_active(), Preemption::is_on()) {
        (true, _) => Backend::Lsm,
        (false, false) => Backend::FmodRet,
        (false, true) => Backend::Portable,
    }
    .name();
    let mut scene = Scene::new(User::Root);
    scene.files(["~/diary"]);
    scene.policy(&[WORKSPACE]);
    let mut run = scene.cerco(&["run"]);
    let run = run.args(&scene.options).args(["--", "actor", "read ~/diary"]).finish().exited(0);
    assert_eq!(run.stdout, "EACCES\n");
    assert_eq!(
        run.stderr.lines().filter(|line| line.contains(strongest)).count(),
        1,
        "{}",
        run.stderr
    );
    assert_eq!(scene.sql("SELECT backend FROM runs")[0]["backend"], strongest);
}

#[test]
fn doctor_advises_only_what_works_on_this_kernel() {
    let scene = Scene::new(User::Root);
    let report = scene.cerco(&["doctor"]).succeed();
    assert!(Backend::ALL.iter().all(|backend| report.contains(backend.name())), "{report}");
    assert_eq!(report.contains("lsm="), !bpf_lsm_is_active(), "the fix is a boot line: {report}");
    let would_help = Preemption::is_on() && Preemption::can_be_off();
    assert_eq!(report.contains("preempt=voluntary"), would_help, "{report}");
    assert_eq!(report.contains("fmod-ret  yes"), !Preemption::is_on(), "{report}");
}

/// Where `bpf` isn't an active LSM, its programs attach all the same, and never run.
#[test]
fn a_named_backend_enforces_or_starts_nothing() {
    let mut scene = Scene::new(User::Root);
    scene.policy(&[]);
    let mut run = scene.cerco(&["run", "--backend", "lsm"]);
    let run = run.args(&scene.options).args(["--", "actor", "save escaped text"]).finish();
    if bpf_lsm_is_active() {
        assert_eq!(run.exited(0).stdout, "EACCES\n");
    } else {
        assert_eq!(run.exited(125).said("lsm").stdout, "");
    }
    assert!(!scene.exists("escaped"));
}

#[test]
fn a_private_cgroup_namespace_is_guarded_or_clearly_refused() {
    let mut scene = Scene::new(User::Root);
    scene.files(["~/diary"]);
    scene.policy(&[]);
    let guarded = scene.guarded(&["actor", "read ~/diary"]);
    let script =
        r#"umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec cerco "$@""#;
    let mut run = scene.command("unshare");
    let run = run
        .args(["--cgroup", "--mount", "sh", "-c", script, "sh"])
        .args(guarded.get_args())
        .finish();
    if run.code == 0 {
        assert_eq!(run.stdout, "EACCES\n");
    } else {
        assert_eq!(run.exited(125).said("namespace").stdout, "");
    }
}
