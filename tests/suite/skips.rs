//! What makes up for programs that the kernel skips. Real skips are rare, so most of these tests
//! take a program off its tracepoint, as if it were skipped every time.

use std::ffi::CString;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use cerco_tests::{Backend, Finish, Preemption, Scene, SecondCpu, User, eventually};

use crate::load::{assert_races_were_lost, number, scene_with_argument_rule};

/// A tracepoint that has lost its program, until this is dropped.
struct Detached {
    pins: PathBuf,
    tracepoint: &'static str,
}

#[expect(unsafe_code, reason = "no tool that the tests have can attach a pinned program")]
fn bpf(command: i32, attributes: [u64; 3]) -> Option<OwnedFd> {
    // SAFETY: the kernel reads the attributes and a C string. A positive result is a new descriptor.
    unsafe {
        let result = libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), 24);
        assert!(result >= 0, "bpf: {}", std::io::Error::last_os_error());
        (result > 0).then(|| OwnedFd::from_raw_fd(result as i32))
    }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).unwrap()
}

impl Detached {
    /// From the programs of the one run in progress.
    fn new(tracepoint: &'static str) -> Self {
        let run = fs::read_dir("/run/cerco/runs").unwrap().next().unwrap().unwrap().path();
        let run: serde_json::Value =
            serde_json::from_slice(&fs::read(run.join("run.json")).unwrap()).unwrap();
        let pins = Path::new("/run/cerco/bpf").join(run["pins"].as_str().unwrap());
        let detached = Self { pins, tracepoint };
        // The last descriptor detaches at once, where removing the pin would do so later.
        let link = detached.open("links");
        fs::remove_file(detached.pin("links")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(link);
        detached
    }

    fn pin(&self, kind: &str) -> PathBuf {
        self.pins.join(kind).join(self.tracepoint)
    }

    fn open(&self, kind: &str) -> OwnedFd {
        const OBJ_GET: i32 = 7;
        bpf(OBJ_GET, [c_path(&self.pin(kind)).as_ptr() as u64, 0, 0]).unwrap()
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        const OBJ_PIN: i32 = 6;
        const RAW_TRACEPOINT_OPEN: i32 = 17;
        let (name, program) = (CString::new(self.tracepoint).unwrap(), self.open("programs"));
        let link = bpf(RAW_TRACEPOINT_OPEN, [name.as_ptr() as u64, program.as_raw_fd() as u64, 0]);
        let (pin, link) = (c_path(&self.pin("links")), link.unwrap());
        bpf(OBJ_PIN, [pin.as_ptr() as u64, link.as_raw_fd() as u64, 0]);
    }
}

#[test]
fn an_exec_is_judged_and_recorded_without_its_tracepoint() {
    let scene = scene_with_argument_rule();
    scene.program("script", "#!/bin/sh\necho \"$@\"");
    scene.program("bare", "echo no interpreter line");
    let mut actor = scene.actor();
    // The other backends confirm an exec in a security hook, and have no such tracepoint.
    let _detached = Backend::is_portable().then(|| Detached::new("sched_process_exec"));
    assert_eq!(actor.ask("run ./script one two"), "ok one two");
    // The first exec fails, and the C library then starts a shell.
    assert_eq!(actor.ask("run ./bare"), "ok no interpreter line");
    // A process that is traced already can't be held.
    assert_eq!(actor.ask("run strace -qq -e trace=none echo traced"), "ok traced");
    let _cpu = SecondCpu::start();
    assert_races_were_lost(&scene, actor);

    let arguments = |program| {
        let rows =
            scene.sql(&format!("SELECT arguments FROM processes WHERE program = '{program}'"));
        rows.iter().map(|row| row["arguments"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        arguments("/usr/bin/dash"),
        [r#"["/bin/sh","./script","one","two"]"#, r#"["/bin/sh","./bare"]"#]
    );
    assert_eq!(arguments("/usr/bin/echo"), [r#"["echo","traced"]"#]);
    assert_eq!(number(&scene, "SELECT lost FROM runs"), 0);
}

#[test]
fn an_exit_is_recorded_without_its_tracepoint_or_else_counted() {
    let scene = Scene::new(User::Normal);
    let mut actor = scene.actor();
    let detached = Detached::new("sched_process_exit");
    assert_eq!(actor.ask("run false"), "exit 1");
    // A parent that ignores SIGCHLD is told nothing of its three children.
    assert_eq!(actor.ask("getpid ; 13 SIGCHLD [1,0,0,0] 0 8 ; launch 3 /usr/bin/true"), "ok 0");
    drop(detached);
    actor.finish().exited(0).said("3 records lost");
    let counts = ["exit_code = 1", "ended IS NULL"]
        .map(|which| number(&scene, &format!("SELECT count(*) FROM processes WHERE {which}")));
    assert_eq!(counts, [1, 3]);
    assert_eq!(number(&scene, "SELECT lost FROM runs"), 3);
}

/// Sets a preemption model until it is dropped.
struct Switched(String);

impl Drop for Switched {
    fn drop(&mut self) {
        Preemption::set(&self.0);
    }
}

#[test]
fn fmod_ret_is_refused_once_the_kernel_preempts_whatever_its_boot_line() {
    let scene = Scene::new(User::Normal);
    let mut running = (Backend::under_test() == Backend::FmodRet).then(|| scene.actor());
    let _switched = Switched(Preemption::current());
    Preemption::set("full");
    let run = scene.cerco(&["run", "--backend", "fmod-ret", "--", "actor", "say ran"]).finish();
    assert_eq!(run.exited(125).said("preempts its own code").stdout, "");

    // That start provoked a skip, which a run in progress can't tell from any other.
    if let Some(running) = running.take() {
        eventually("the run is ended", || number(&scene, "SELECT count(ended) FROM runs") == 1);
        running.finish().exited(125).said("skipped");
        assert!(number(&scene, "SELECT lost FROM runs") > 0);
    }
}
