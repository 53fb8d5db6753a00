//! Ordinary things behave as they do unguarded. The cases are the functions of `system_calls.py`.

use cerco_tests::{Backend, Finish, Scene, User, WORKSPACE, kernel_is_from};

const OWN: &str = r#"
@id("own-servers")
permit (principal, action in [Action::"connect", Action::"connectUnix"], resource)
when { context.sameRun };

@id("listen")
permit (principal, action == Action::"listen", resource);

@id("own-filesystems")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"private:");
"#;

/// Runs `cases` unguarded and guarded. They must pass, print the same, and be denied nothing.
#[track_caller]
pub(crate) fn behave(user: User, cases: &[&str]) {
    behave_in("system_calls.py", user, cases);
}

/// [`behave`], for the cases of either script.
#[track_caller]
pub(crate) fn behave_in(script: &str, user: User, cases: &[&str]) {
    let stage = || {
        let mut scene = Scene::new(user);
        scene.write("system_calls.py", include_str!("system_calls.py"));
        scene.write("sandboxes.py", include_str!("sandboxes.py"));
        scene.policy(&[WORKSPACE, OWN]);
        scene
    };
    let command = [&["/usr/bin/python3", "-S", "-B", script], cases].concat();
    let unguarded = stage().unguarded(&command).succeed();
    let scene = stage();
    let guarded =
        scene.guarded(&command).envs(Backend::is_rootless().then_some(("ROOTLESS", ""))).succeed();
    let differences: Vec<_> =
        unguarded.lines().zip(guarded.lines()).filter(|(a, b)| a != b).collect();
    assert!(unguarded == guarded, "as {user:?}, unguarded and guarded: {differences:#?}");
    let denials: Vec<_> =
        scene.events("last").into_iter().filter(|event| event.is_denial()).collect();
    assert!(denials.is_empty(), "as {user:?}: {denials:#?}");
}

/// The cases that depend on the kernel's version, and are light enough to emulate.
pub(crate) const LIGHT: &[&str] = &[
    "descriptor_flags",
    "openat2",
    "modes_and_owners",
    "proc_self",
    "standard_streams",
    "terminals",
    "signals_during_a_call",
    "process_groups",
    "unix_sockets",
    "internet_sockets",
];

#[test]
fn descriptors_terminals_signals_and_sockets() {
    // With no tracer, it takes Linux 7.4.
    let restarts = Backend::under_test() != Backend::Portable || kernel_is_from(7, 4);
    let more = ["no_call_is_interrupted_that_never_waits"];
    let more = if restarts && cfg!(target_arch = "x86_64") { &more[..] } else { &[] };
    behave(User::Normal, &[LIGHT, more].concat());
}
