//! `connectUnix`, for pathname and abstract sockets.

use cerco_tests::{Scene, WORKSPACE, allowed, compare, denied, fails};

/// Each kind of socket, with the ways to reach it.
const KINDS: [(&str, &[&str]); 3] = [
    ("stream", &["dial"]),
    ("seqpacket", &["dial"]),
    ("datagram", &["dial", "send", "sendmsg", "sendmmsg"]),
];

/// Listens outside the run, at `PLACE-KIND` for each kind.
fn listen_outside(scene: &mut Scene, places: &[&str]) {
    let mut server = scene.unguarded_actor();
    for place in places {
        for (kind, _) in KINDS {
            assert_eq!(server.ask(&format!("serve {kind} {place}-{kind}")), "ok");
        }
    }
    scene.keep(server);
}

#[test]
fn a_socket_is_denied_unless_permitted() {
    compare(|scene| {
        listen_outside(scene, &["./open", "./closed", "@open", "@closed"]);
        scene.files(["open-link -> closed-stream"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("open") permit (principal, action == Action::"connectUnix", resource)
               when { resource.path like "./open-*" || resource in Path::"@" && resource.path like "@open-*" };"#,
        ]);
        let mut steps = Vec::new();
        for (kind, verbs) in KINDS {
            for verb in verbs {
                for space in ["./", "@"] {
                    let [open, closed] =
                        ["open", "closed"].map(|side| format!("{space}{side}-{kind}"));
                    steps.push(
                        allowed(format!("{verb} {kind} {open}"))
                            .recorded("connectUnix", &open)
                            .by("open"),
                    );
                    steps.push(denied(format!("{verb} {kind} {closed}"), "connectUnix", &closed));
                }
            }
        }
        let closed = |line: &str| denied(line, "connectUnix", "./closed-stream");
        let socket = "socket=socket AF_UNIX SOCK_STREAM 0";
        steps.extend([
            closed("dial stream open-link"),
            closed("fd=open closed-stream O_PATH ; dial stream /proc/self/fd/$fd"),
            closed(
                "sandbox ; mount closed-stream open-stream 0 MS_BIND 0 ; dial stream open-stream",
            ),
            closed(&format!("{socket} ; uring worker connect $socket unix:closed-stream 0 16"))
                .beyond_portable(),
            closed(&format!("{socket} ; i386 362 $socket unix:closed-stream 16")).beyond_portable(),
            denied("link closed-stream open-hard", "", "").by("builtin:move").answers(&["EXDEV"]),
            denied("rename closed-stream open-moved", "", "")
                .by("builtin:move")
                .answers(&["EXDEV"]),
            fails("dial stream open-missing", "ENOENT"),
            fails("dial stream @open-missing", "ECONNREFUSED"),
        ]);
        steps
    });
}

#[test]
fn same_run_tells_own_sockets_from_others() {
    compare(|scene| {
        listen_outside(scene, &["./theirs", "@theirs"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("own") permit (principal, action == Action::"connectUnix", resource) when { context.sameRun };"#,
        ]);
        let mut steps = Vec::new();
        for (kind, verbs) in KINDS {
            let verb = verbs.last().unwrap();
            for space in ["./", "@"] {
                let [ours, theirs] = ["ours", "theirs"].map(|side| format!("{space}{side}-{kind}"));
                steps.extend([
                    allowed(format!("serve {kind} {ours}")),
                    allowed(format!("getpid ; {verb} {kind} {ours}"))
                        .recorded("connectUnix", &ours)
                        .by("own"),
                    denied(format!("{verb} {kind} {theirs}"), "connectUnix", &theirs),
                ]);
            }
        }
        steps
    });
}

#[test]
fn socket_pairs_need_no_rule() {
    compare(|scene| {
        scene.policy(&[]);
        let talk = |kind| {
            allowed(format!(
                "pair=buffer zeros:8 ; socketpair AF_UNIX {kind} 0 $pair ; a=peek $pair 0 ; b=peek $pair 1 ; \
                 put $a hello ; sendto $a again 5 0 0 0 ; slurp $b"
            ))
        };
        ["SOCK_STREAM", "SOCK_DGRAM", "SOCK_SEQPACKET"].map(talk).into()
    });
}
