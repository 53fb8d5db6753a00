//! How the helper starts: as its caller's child, through sudo, from a systemd socket, or set-user-id.
#![expect(unsafe_code, reason = "forking and clearing the environment, with one thread")]

use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cerco_linux::{Answer, Channel, User, build_id, cgroup, role};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{self, Resource, Rlimit};

use crate::caller::Caller;
use crate::protocol::OWN;
use crate::server::Server;

/// Whether a user has started this program as root. It must then be nothing but the helper.
pub fn is_set_user_id() -> bool {
    process::getuid() != process::geteuid()
}

/// The whole life of the process. Its caller is on stdin, or with `--sudo NAME` at that address.
pub fn main(arguments: &[String]) -> Result<ExitCode> {
    let (starter, is_set_user_id) = (process::getuid(), is_set_user_id());
    let is_own = arguments == [OWN] && !is_set_user_id;
    ensure!(is_own || cerco_linux::is_root(), "the helper must be started as root");
    let mut channel = role::enter(role::HELPER)?;
    let mut has_sudo = false;
    if let ([flag, name], false) = (arguments, is_set_user_id) {
        ensure!(flag == "--sudo", "unknown option {flag}");
        (channel, has_sudo) = (call_back(name)?, true);
    }
    if is_own {
        // The user's other processes can't read the key from its memory then.
        process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    } else {
        forget_starter()?;
    }
    let peer = socket_peercred(&channel).context("the helper is only for cerco itself to start")?;
    if is_set_user_id {
        ensure!(peer.uid == starter, "that socket is another user's");
        leave_cgroup().context("the helper can't leave its caller's cgroup")?;
    }

    let mut is_same_build = false;
    channel.serve(|build: Vec<u8>, _| {
        is_same_build = build == build_id::of_this_program();
        ensure!(
            is_same_build,
            "it is another build of cerco; `sudo cerco setup` installs this one"
        );
        Answer::of(())
    })?;
    let mut server = None;
    channel.serve(|hello, _| {
        ensure!(is_same_build, "it is another build of cerco");
        let is_equal = has_sudo || peer.uid.is_root() || peer.uid == process::geteuid();
        let caller = Caller::identify(peer, is_equal, &hello)?;
        let (log, stderr) = role::log_pipe()?;
        rustix::stdio::dup2_stderr(stderr)?;
        Answer::with(server.insert(Server::new(caller, hello)?).welcome(), [log.into()])
    })?;
    server.map_or(Ok(()), |server| server.run(&channel)).map(|()| ExitCode::SUCCESS)
}

/// Connects to the cerco that typed sudo, and lets sudo end: it would stay on the user's terminal.
fn call_back(name: &str) -> Result<Channel> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    let user = User::caller()?.uid;
    ensure!(socket_peercred(&stream)?.uid.as_raw() == user, "that socket is another user's");
    // The parent stays until the child is out of sudo's reach.
    let (mut detached, writer) = std::io::pipe()?;
    // SAFETY: there is no other thread.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error().into()),
        0 => Ok(process::setsid().map(|_| OwnedFd::from(stream).into())?),
        _ => {
            drop(writer);
            std::io::copy(&mut detached, &mut std::io::sink())?;
            std::process::exit(0)
        }
    }
}

/// A user may own their cgroup, and could freeze us between a check and what it permits.
fn leave_cgroup() -> Result<()> {
    let folder = cgroup::hierarchy()?.join("cerco.helpers");
    std::fs::create_dir_all(&folder)?;
    Ok(std::fs::write(folder.join("cgroup.procs"), "0")?)
}

/// Undoes all that whoever started this process could have chosen.
fn forget_starter() -> Result<()> {
    let (root, group) = (process::Uid::ROOT, process::Gid::ROOT);
    rustix::thread::set_thread_res_gid(group, group, group)?;
    rustix::thread::set_thread_res_uid(root, root, root)?;
    // SAFETY: there is no other thread.
    unsafe { libc::clearenv() };
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    process::chdir("/")?;
    // A container may not let even root raise them, and there root has set them.
    let limit = |resource, to| process::setrlimit(resource, Rlimit { current: to, maximum: to });
    for resource in [Resource::As, Resource::Cpu, Resource::Data, Resource::Fsize, Resource::Nproc]
    {
        let _ = limit(resource, None);
    }
    let _ = limit(Resource::Nofile, Some(1 << 20));
    Ok(())
}
