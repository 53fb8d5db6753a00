//! What the installed helper refuses a user who has no sudo, and who talks to it directly.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use cerco_enforce::{Datagram, RunState};
use cerco_enforce_bpf::RunHandle;
use cerco_helper::protocol::{Choices, Hello, Plan, Prepared, Request, Target, Welcome};
use cerco_linux::{Channel, Limits};
use cerco_tests::{Actor, Backend, Finish, Process, eventually};
use rustix::process::Signal;
use serde_json::Value;

use crate::setup::{HELPER, Host};

const ANA: u32 = 1601;
const BEN: u32 = 1602;

/// A helper that ana has started.
struct Talk {
    channel: Channel,
    process: Child,
}

/// The ELF notes of the installed build.
fn build_id() -> Vec<u8> {
    let file = fs::read(HELPER).unwrap();
    let number = |at: usize| usize::from_le_bytes(file[at..at + 8].try_into().unwrap());
    let headers = (0..usize::from(file[56])).map(|index| number(32) + 56 * index);
    let notes = headers.filter(|&header| file[header..header + 4] == [4, 0, 0, 0]);
    notes.flat_map(|header| &file[number(header + 8)..][..number(header + 32)]).copied().collect()
}

impl Talk {
    fn start() -> Self {
        let (channel, theirs) =
            cerco_linux::User::with_ids((ANA, 100)).does(Channel::pair).unwrap().unwrap();
        let mut command = Command::new(HELPER);
        // None of these may count.
        command.args(["helper", "--sudo", "name"]).env("SUDO_UID", "0");
        command.env("CERCO_STATE_DIR", "/run/chosen").env("CERCO_RUNTIME_DIR", "/run/chosen");
        let process = command.uid(ANA).gid(100).stdin(theirs).spawn().unwrap();
        channel.ask::<()>(&build_id()).unwrap();
        Self { channel, process }
    }

    fn greeted() -> Self {
        let talk = Self::start();
        talk.channel.ask::<Welcome>(&Hello { verbose: false, choices: None }).unwrap();
        talk
    }

    #[track_caller]
    fn refuses(&self, request: Request, descriptors: &[BorrowedFd<'_>], cause: &str) {
        let Err(error) = self.channel.call::<()>(&request, descriptors) else {
            panic!("it agreed")
        };
        assert!(error.to_string().contains(cause), "{error}");
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        self.channel.close();
        self.process.wait().unwrap();
    }
}

fn prepare(target: Target) -> Request {
    let backend = serde_json::from_value(Backend::under_test().name().into()).unwrap();
    Request::Prepare(Plan {
        backend,
        target,
        audit: false,
        deny_on_overflow: true,
        ring_size: 1 << 16,
    })
}

fn granted() -> Host {
    let host = Host::new();
    host.scene.files([".env", "notes"]);
    host.setup("--yes --grant ana --grant ben").exited(0);
    host
}

/// The entry of the one run in progress.
fn only_run() -> Value {
    let folder = fs::read_dir("/run/cerco/runs").unwrap().next().unwrap().unwrap().path();
    serde_json::from_slice(&fs::read(folder.join("run.json")).unwrap()).unwrap()
}

#[test]
fn it_refuses_another_users_runs_processes_cgroups_and_files() {
    let host = granted();
    let mut bens = host.actor("ben");
    let (pid, entry) = (bens.pid(), only_run());
    let id = entry["id"].as_str().unwrap();

    let path = |text: &str| OsString::from(text);
    let (trace, state, runtime) =
        (path("/var/lib/cerco/1602/trace.db"), path("/run/chosen"), path("/run/chosen"));
    let choices = Some(Choices { user: (BEN, 100), trace, state, runtime, made: Vec::new() });
    let refusal = Talk::start().channel.ask::<Welcome>(&Hello { verbose: false, choices }).err();
    assert!(refusal.unwrap().to_string().contains("only root may choose"));

    let talk = Talk::greeted();
    talk.refuses(Request::StopOrphan(id.into()), &[], "another user's");
    talk.refuses(Request::Continue(pid as i32), &[], "only root");
    let order = format!(
        r#"to=dial stream /run/cerco/runs/{id}/control ; put $to "stop" ; shutdown $to 1 ; slurp $to"#
    );
    assert!(!host.as_user("ana", &format!("actor '{order}'")).succeed().contains("Ok"));

    host.shell("mkdir /sys/fs/cgroup/bens /sys/fs/cgroup/roots; chown -R ben /sys/fs/cgroup/bens")
        .succeed();
    for (folder, cause) in [
        ("/sys/fs/cgroup/bens", "isn't ana's"),
        ("/sys/fs/cgroup/roots", "isn't ana's"),
        (entry["cgroup"].as_str().unwrap(), "isn't ana's"),
        ("/sys/fs/cgroup", "holds cerco itself"),
        ("/var/lib/cerco/1602", "not a v2 cgroup"),
    ] {
        let folder = File::open(folder).unwrap();
        talk.refuses(prepare(Target::Existing { container: false }), &[folder.as_fd()], cause);
    }
    host.shell("rmdir /sys/fs/cgroup/bens /sys/fs/cgroup/roots").succeed();

    let new = prepare(Target::New(Limits::default()));
    let (prepared, given) = talk.channel.call::<Result<Prepared, String>>(&new, &[]).unwrap();
    talk.channel.ask::<()>(&Request::Arm).unwrap();
    let mut outsiders = ["ben", "ana"].map(|user| Actor::start(&mut host.as_user(user, "actor")));
    for (pid, cause) in [
        (pid, "isn't ana's"),
        (std::process::id(), "isn't ana's"),
        (outsiders[0].pid(), "isn't ana's"),
        (outsiders[1].pid(), "could gain privileges"),
    ] {
        talk.refuses(Request::Admit(pid), &[], cause);
    }
    let datagram = Datagram { sender: pid, name: None, to_file: false, data: Vec::new() };
    for request in [
        Request::EndProof(pid),
        Request::ExpectExec(pid, Vec::new()),
        Request::ConfirmExec(pid),
        Request::Send(datagram),
    ] {
        talk.refuses(request, &[], "isn't in this run");
    }

    // The programs that ana is handed serve ben's run too, but not for her token.
    let [submit_record, update_marks, _, _] = given.take().unwrap();
    let programs = || [&submit_record, &update_marks].map(|program| program.try_clone().unwrap());
    let Prepared::InKernel { ticket, .. } = prepared.unwrap() else { panic!("it has no ticket") };
    assert_eq!(RunHandle::new(ticket, programs()).add_marks(2), 2);
    let mut forged = serde_json::to_value(ticket).unwrap();
    forged["place"][0] = entry["slot"].clone();
    assert_eq!(
        RunHandle::new(serde_json::from_value(forged).unwrap(), programs()).add_marks(1),
        u32::MAX
    );
    drop(talk);

    assert!(!fs::exists("/run/chosen").unwrap());
    assert_eq!([bens.ask("read notes"), bens.ask("read .env")], ["ok notes", "EACCES"]);
    bens.process.kill();
    eventually("the run is an orphan", || {
        host.as_user("ben", "cerco runs").succeed().contains("interrupted")
    });
    Talk::greeted().refuses(Request::StopOrphan(id.into()), &[], "another user's");
    assert!(!Process(pid).has_ended());
    host.as_user("ben", "cerco stop last").succeed();
    assert!(Process(pid).has_ended() && cerco_tests::leftovers().is_empty());
}

#[test]
fn a_user_attaches_to_their_own_cgroup_where_nothing_may_gain_privileges() {
    let host = granted();
    host.shell("mkdir /sys/fs/cgroup/anas; chown -R ana /sys/fs/cgroup/anas; install -m 4755 /usr/bin/id id").succeed();
    let mut actor = Actor::start(&mut host.as_user("ana", "actor"));
    fs::write("/sys/fs/cgroup/anas/cgroup.procs", actor.pid().to_string()).unwrap();
    assert_eq!([actor.ask("read .env"), actor.ask("run ./id -u")], ["ok .env", "ok 0"]);

    let attach = format!("cerco attach --backend {} --cgroup anas", Backend::under_test().name());
    host.as_user("ben", &attach).finish().exited(1);
    let mut cerco = host.as_user("ana", &attach).start();
    if Backend::is_portable() {
        cerco.finish().exited(2).said("attach needs lsm or fmod-ret");
    } else {
        eventually("cerco has attached", || {
            host.as_user("ana", "cerco runs").finish().stdout.contains("running")
        });
        assert_eq!([actor.ask("read notes"), actor.ask("read .env")], ["ok notes", "EACCES"]);
        let answer = actor.ask("run ./id -u");
        assert!(!answer.starts_with("ok"), "{answer}");
        cerco.signal(Signal::TERM);
        cerco.finish().exited(0).said("no-dotenv").said("builtin:privileged");
    }
    actor.finish().exited(0);
    fs::remove_dir("/sys/fs/cgroup/anas").unwrap();
}
