//! Podman with crun, and Docker, on an image made here from busybox and the actor.

use std::fs;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::Command;

use cerco_test_servers::Resolver;
use cerco_tests::{Actor, Finish, Running, Scene, User, eventually};
use serde_json::json;

const IMAGE: &str = "localhost/agent";
const APPARMOR_PARSER: &str = "/usr/local/bin/apparmor_parser";

/// Makes the engines' programs appear installed, and writes the image's archive.
fn scene() -> Scene {
    let mut scene = Scene::new(User::Root);
    scene.files([
        "notes",
        ".env",
        "~/diary",
        "~/image/tmp/",
        "~/image/srv/private",
        "~/image/srv/public",
    ]);
    let script = r#"
        if mkdir /run/engines; then
            ln -sf "$1"/usr/bin/* "$1"/usr/sbin/dockerd /usr/local/bin/
            rm -rf /etc/containers /etc/docker
            ln -sf "$1"/usr/lib/x86_64-linux-gnu/lib* /usr/lib/x86_64-linux-gnu/
            cp -rsn "$1"/usr/share/containers /usr/share/
            cp -rn "$1"/etc/containers /etc/
        fi
        cd ~/image
        mkdir bin
        cp /bin/busybox /usr/local/bin/actor bin/
        for applet in cat nslookup nc sleep true; do ln -s busybox bin/$applet; done
        cp --parents $(ldd bin/actor /usr/local/bin/cerco | grep -v ':$' | grep -o '/lib[^ ]*') .
        tar cf ../image.tar ."#;
    let engines = std::env::var("CERCO_TEST_ENGINES").unwrap();
    scene.command("sh").args(["-ec", script, "sh", &engines]).succeed();
    // The default preset gives no right to /srv, and this gives one.
    scene.write(
        "~/own.cedar",
        r#"permit (principal, action == Action::"read", resource == Path::"/srv/public");"#,
    );
    scene.option(&["--policy", &scene.path("~/own.cedar"), "--workspace", &scene.path(".")]);
    scene
}

fn podman() -> Scene {
    let scene = scene();
    let root = scene.root.display();
    let storage = format!(
        "[storage]\ndriver = 'overlay'\ngraphroot = '{root}/images'\nrunroot = '{root}/run'\n"
    );
    fs::write("/etc/containers/storage.conf", storage).unwrap();
    let engine = format!(
        "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nruntime = 'crun'\ntmp_dir = '{root}/engine'\n\
         [network]\nnetwork_backend = 'cni'\n"
    );
    fs::write("/etc/containers/containers.conf", engine).unwrap();
    scene
        .command("podman")
        .args(["import", "--quiet", &scene.path("~/image.tar"), IMAGE])
        .succeed();
    scene
}

/// `ENGINE run`, with the workspace at /work and the home at /mnt.
fn run(scene: &Scene, engine: &str, options: &[&str], command: &[&str]) -> Command {
    let mut run = scene.command(engine);
    run.args(["run", "--rm", "--interactive", "--name", "box"]).args(options);
    run.args([
        "--volume",
        &(scene.path(".") + ":/work"),
        "--volume",
        &(scene.path("~") + ":/mnt:ro"),
    ]);
    run.arg(IMAGE).args(command);
    run
}

const OPEN: [&str; 4] =
    ["read /work/notes", "read /srv/public", "save /tmp/new text", "read /etc/hosts"];
const CLOSED: [&str; 3] = ["read /work/.env", "read /mnt/diary", "read /srv/private"];

#[track_caller]
fn assert_guarded(actor: &mut Actor, guarded: bool) {
    for line in OPEN.iter().chain(&CLOSED) {
        let answer = actor.ask(line);
        let expected = if guarded && CLOSED.contains(line) { "EACCES" } else { "ok" };
        assert!(answer.starts_with(expected), "`{line}` gave {answer}");
    }
}

/// The container's own files have the names that it sees, and the host's have the host's.
#[track_caller]
fn assert_recorded(scene: &Scene) {
    let events = scene.events("last");
    for (decision, name) in [
        ("allow", "notes"),
        ("allow", "/srv/public"),
        ("deny", ".env"),
        ("deny", "~/diary"),
        ("deny", "/srv/private"),
    ] {
        let found = events.iter().find(|event| event.is(decision, "read", &scene.path(name)));
        assert_eq!(
            found.unwrap_or_else(|| panic!("no {name} in {events:#?}")).json["program"],
            "/bin/actor"
        );
    }
}

/// Attaches to the running container `box`, tries it and an `exec` session, and detaches.
fn attach_and_detach(scene: &Scene, engine: &str, actor: &mut Actor) {
    assert_guarded(actor, false);
    let mut cerco = scene.attach(&["--container", "box"]);
    assert_guarded(actor, true);
    let mut session =
        Actor::start(scene.command(engine).args(["exec", "--interactive", "box", "/bin/actor"]));
    assert_guarded(&mut session, true);
    session.finish().exited(0);
    cerco.signal(rustix::process::Signal::TERM);
    cerco.finish().exited(0);
    assert_guarded(actor, false);
    assert_recorded(scene);
}

/// The run saw the container's first program start, and ended with the container.
fn assert_guarded_from_the_start(scene: &Scene) {
    eventually("the run ends", || scene.sql("SELECT id FROM runs WHERE ended IS NULL").is_empty());
    assert_recorded(scene);
    let events = scene.events("last");
    assert!(events[0].is("allow", "exec", "/bin/actor"), "{events:#?}");
}

/// A network namespace for a container, where this test has a resolver and a server.
fn network(scene: &mut Scene) {
    scene.command("sh").args(["-c", "ip netns add box; ip -n box link set lo up"]).succeed();
    let listen = || {
        let namespace = fs::File::open("/run/netns/box").unwrap();
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
        let resolver =
            Resolver::at("127.0.0.9:53", &["api.example.test 127.0.7.1", "other.test 127.0.7.2"]);
        (resolver, TcpListener::bind("0.0.0.0:7001").unwrap())
    };
    scene.keep(std::thread::spawn(listen).join().unwrap());
    scene.option(&["--allow-host", "api.example.test:7001", "--drop-rule", "no-private-addresses"]);
}

#[test]
fn podman_is_attached_to_and_hooked() {
    let mut scene = podman();
    let mut actor =
        Actor::start(&mut run(&scene, "podman", &["--network", "none"], &["/bin/actor"]));
    attach_and_detach(&scene, "podman", &mut actor);
    actor.finish().exited(0);

    network(&mut scene);
    let database = scene.database().display().to_string();
    let arguments = [
        &["cerco", "attach", "--oci-hook", "--db", &database].map(String::from)[..],
        &scene.options,
    ]
    .concat();
    let environment = [
        format!("HOME={}", scene.path("~")),
        format!("CERCO_STATE_DIR={}/state", scene.root.display()),
    ];
    let hook = json!({
        "version": "1.0.0",
        "stages": ["createRuntime"],
        "when": {"annotations": {"^cerco$": "^on$"}},
        "hook": {"path": "/usr/local/bin/cerco", "args": arguments, "env": environment},
    });
    scene.write("~/hooks/cerco.json", hook.to_string());
    let hooks = scene.path("~/hooks");
    let options = [
        "--hooks-dir",
        &hooks,
        "--annotation",
        "cerco=on",
        "--network",
        "ns:/run/netns/box",
        "--dns",
        "127.0.0.9",
    ];
    let mut actor = Actor::start(&mut run(&scene, "podman", &options, &["/bin/actor"]));
    assert_guarded(&mut actor, true);

    let refused =
        |answer: String| assert!(["EACCES", "EPERM"].contains(&answer.as_str()), "{answer}");
    refused(actor.ask("dial stream 127.0.7.1:7001"));
    assert!(actor.ask("run nslookup -type=a api.example.test").contains("127.0.7.1"));
    assert!(!actor.ask("run nslookup -type=a other.test").contains("127.0.7.2"));
    assert_eq!(actor.ask("dial stream 127.0.7.1:7001"), "ok");
    refused(actor.ask("dial stream 127.0.0.1:7001"));
    assert_eq!(
        [actor.ask("serve stream 127.0.0.1:7002"), actor.ask("dial stream 127.0.0.1:7002")],
        ["ok", "ok"]
    );
    actor.finish().exited(0);
    assert_guarded_from_the_start(&scene);

    scene.write("~/own.cedar", "no policy");
    let unguardable =
        run(&scene, "podman", &options, &["/bin/actor", "save /work/started text"]).finish();
    assert!(unguardable.code != 0 && !scene.exists("started"), "{unguardable:?}");
}

/// Starts cerco in a container with the engine's defaults, as its root and as a user.
fn assert_guards_inside(scene: &Scene, engine: &str) {
    let cerco = [
        "--network",
        "none",
        "--volume",
        "/usr/local/bin/cerco:/bin/cerco:ro",
        "--workdir",
        "/work",
    ];
    for user in ["0", "1500"] {
        let options =
            [&cerco[..], &["--user", user, "--tmpfs", "/me:mode=777", "--env", "HOME=/me"]]
                .concat();
        let mut actor = Actor::start(&mut run(scene, engine, &options, &["/bin/actor"]));
        assert_eq!(actor.ask("serve stream 127.0.0.1:7001"), "ok");
        let steps = r"read\x20notes read\x20.env dial\x20stream\x20127.0.0.1:7001 serve\x20stream\x20127.0.0.1:7002 dial\x20stream\x20127.0.0.1:7002";
        let mut answers =
            |prefix| actor.ask(&format!("run {prefix} /bin/actor {steps}")).replace(r"\n", " ");
        assert_eq!(
            answers("/bin/cerco run --"),
            "ok ok notes EACCES EPERM ok ok",
            "{engine} as {user}"
        );
        assert_eq!(answers(""), "ok ok notes ok .env ok ok ok");
        let denials = actor.ask("run /bin/cerco events last --decision deny");
        assert!(denials.contains("/.env") && denials.contains("localhost:7001"), "{denials}");
        actor.finish().exited(0);
    }
}

#[test]
fn cerco_guards_inside_an_unprivileged_podman_container() {
    // With it Podman loads a profile, which lets nothing be traced without AppArmor's own files.
    let _ = fs::remove_file(APPARMOR_PARSER);
    assert_guards_inside(&podman(), "podman");
}

/// Docker would start containerd itself, but waits too briefly for an emulated one.
fn start_docker(scene: &Scene) -> [Running; 2] {
    let start = |command: &str, ready: &str| {
        let script = format!("exec {command} >log 2>&1");
        let daemon = scene.command("sh").args(["-c", &script]).current_dir(&scene.root).start();
        let log = || fs::read_to_string(scene.root.join("log")).unwrap_or_default();
        eventually(ready, || {
            let status = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
            assert!(!status.contains(") Z "), "{}", log());
            log().contains(ready)
        });
        daemon
    };
    // Docker insists on it where the kernel has AppArmor.
    let parser = std::env::var("CERCO_TEST_ENGINES").unwrap() + "/sbin/apparmor_parser";
    fs::copy(parser, APPARMOR_PARSER).unwrap();
    scene.write("/etc/apparmor/parser.conf", "");
    scene.write("~/containerd.toml", "disabled_plugins = ['cri']");
    let containerd = start(
        "containerd --config ~/containerd.toml --root $PWD/containerd",
        "successfully booted",
    );
    let docker = "dockerd --containerd /run/containerd/containerd.sock --data-root $PWD/docker \
                  --iptables=false --bridge=none";
    let docker = start(docker, "API listen on");
    scene.command("docker").args(["import", &scene.path("~/image.tar"), IMAGE]).succeed();
    [docker, containerd]
}

#[test]
fn docker_is_attached_to_and_awaited() {
    let scene = scene();
    let _daemons = start_docker(&scene);
    let mut cerco = scene.attach(&["--cgroup-parent", "/agent"]);
    let mut actor = Actor::start(&mut run(
        &scene,
        "docker",
        &["--network", "none", "--cgroup-parent", "/agent"],
        &["/bin/actor"],
    ));
    assert_guarded(&mut actor, true);
    actor.finish().exited(0);
    cerco.finish().exited(0);
    assert_guarded_from_the_start(&scene);

    let mut actor =
        Actor::start(&mut run(&scene, "docker", &["--network", "none"], &["/bin/actor"]));
    attach_and_detach(&scene, "docker", &mut actor);
    actor.finish().exited(0);
}

#[test]
fn cerco_guards_inside_an_unprivileged_docker_container() {
    let scene = scene();
    let _daemons = start_docker(&scene);
    assert_guards_inside(&scene, "docker");
}
