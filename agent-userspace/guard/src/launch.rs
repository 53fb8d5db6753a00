//! Starting a command inside a fence.
//!
//! The child is born in the cgroup, becomes the user, and tries two things that must fail. It then
//! waits, and runs the command only once the supervisor has seen that they did.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cerco_core::kernel::flag;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountPropagationFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::fence::{Fence, field};
use crate::front::wait_for;
use crate::portable::Portable;
use crate::{Backend, Front, Unavailable, User};

/// A child that has shown that the fence holds, and has yet to run anything.
pub struct Child {
    pid: Pid,
    pidfd: OwnedFd,
    reports: File,
    orders: File,
    _portable: Option<Portable>,
}

/// It can be read once the child has ended.
impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// The steps that the child reports on, each with an error number.
const STEPS: [&str; 3] = ["take on the user's identity", "confine the command", "run the command"];
const CONFINE: i32 = 1;
const EXEC: i32 = 2;
const READ_DENIED: i32 = 3;
const BIND_DENIED: i32 = 4;

/// Strings for `execve`, made before the fork because the child can't allocate.
struct Vector {
    _strings: Vec<CString>,
    pointers: Vec<*const libc::c_char>,
}

impl Vector {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> Result<Self> {
        let strings = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers =
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}

struct Command {
    /// The paths to try, in order.
    candidates: Vector,
    /// A shell, and then the arguments.
    arguments: Vector,
    environment: Vector,
}

impl Command {
    fn new(words: &[OsString], environment: &[(OsString, OsString)]) -> Result<Self> {
        let name = words.first().map_or(&[][..], |name| name.as_bytes());
        let search = environment
            .iter()
            .find(|(variable, _)| variable == "PATH")
            .map(|(_, path)| path.as_os_str());
        let candidates: Vec<Vec<u8>> = if name.is_empty() || name.contains(&b'/') {
            vec![name.to_vec()]
        } else {
            let folders =
                std::env::split_paths(search.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
            folders
                .map(|folder| folder.join(OsStr::from_bytes(name)).as_os_str().as_bytes().to_vec())
                .collect()
        };
        Ok(Self {
            candidates: Vector::new(candidates.into_iter())?,
            arguments: Vector::new(
                [b"/bin/sh".to_vec()]
                    .into_iter()
                    .chain(words.iter().map(|word| word.as_bytes().to_vec())),
            )?,
            environment: Vector::new(
                environment
                    .iter()
                    .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()),
            )?,
        })
    }

    /// Searches as `execvp` does, and gives the error if nothing runs.
    fn exec(&mut self) -> i32 {
        let (arguments, environment) =
            (&mut self.arguments.pointers, self.environment.pointers.as_ptr());
        let mut outcome = libc::ENOENT;
        for &path in self.candidates.pointers.iter().take_while(|path| !path.is_null()) {
            // SAFETY: the strings and vectors are valid and end properly.
            unsafe {
                libc::execve(path, arguments.as_ptr().add(1), environment);
                match last_error() {
                    libc::ENOEXEC => {
                        arguments[1] = path;
                        libc::execve(arguments[0], arguments.as_ptr(), environment);
                        return last_error();
                    }
                    libc::ENOENT | libc::ENOTDIR => {}
                    // A folder in PATH that the user can't search doesn't hold the command.
                    libc::EACCES if libc::access(path, libc::F_OK) != 0 => {}
                    libc::EACCES => outcome = libc::EACCES,
                    other => return other,
                }
            }
        }
        outcome
    }
}

fn last_error() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

fn pipe() -> Result<(File, File)> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

impl Child {
    /// Forks into the armed `fence` and proves it. An error means that nothing was or will be run.
    pub fn prove(
        fence: &Arc<Fence>,
        backend: Backend,
        user: &User,
        words: &[OsString],
        environment: &[(OsString, OsString)],
    ) -> Result<Self> {
        Self::prove_for(None, fence, backend, user, words, environment)
    }

    /// As [`Self::prove`]. Given a front, the child is the front's and not ours.
    pub fn prove_for(
        front: Option<&Front>,
        fence: &Arc<Fence>,
        backend: Backend,
        user: &User,
        words: &[OsString],
        environment: &[(OsString, OsString)],
    ) -> Result<Self> {
        let mut command = Command::new(words, environment)?;
        let portable =
            (!backend.in_kernel()).then(|| Portable::start(Arc::clone(fence) as _)).transpose()?;
        let confine = portable.as_ref().map(Portable::confinement);
        // Root could otherwise mount where the host would see it.
        let own_mounts = backend.in_kernel() && user.uid == 0;
        fence.set_flag(flag::OWN_MOUNTS, own_mounts);
        fence.set_flag(flag::PROVING, true);
        let ((reports, reporter), (listener, orders)) = (pipe()?, pipe()?);

        let forked = fork_into(fence, front.is_some());
        let Some((pid, pidfd)) = forked.context("can't start a process in the run's cgroup")?
        else {
            drop((reports, orders));
            let report =
                |step: i32, error: i32| drop((&reporter).write(bytemuck::bytes_of(&[step, error])));
            let failure = |result: io::Result<()>| {
                result.err().map(|error| error.raw_os_error().unwrap_or(libc::EIO))
            };
            if let Some(error) = failure(become_user(user, own_mounts)) {
                report(0, error);
            } else if let Some(error) = confine.and_then(|confine| failure(confine())) {
                report(CONFINE, error);
            } else {
                report(READ_DENIED, try_read());
                report(BIND_DENIED, try_bind());
                if (&listener).read_exact(&mut [0]).is_ok() {
                    crate::signals::restore_for_command();
                    report(EXEC, command.exec());
                }
            }
            // SAFETY: it ends the process, without running the parent's exit handlers.
            unsafe { libc::_exit(125) }
        };
        drop((reporter, listener));
        let child = Self { pid, pidfd, reports, orders, _portable: portable };
        child.check_proof(fence, backend).inspect_err(|_| child.abandon()).context(Unavailable)?;
        fence.set_flag(flag::PROVING, false);
        let own = std::env::current_exe().unwrap_or_default();
        fence.set_program(child.pid(), own.as_os_str().as_bytes())?;
        Ok(child)
    }

    fn next_report(&self) -> Option<(i32, i32)> {
        let mut report = [0_i32; 2];
        (&self.reports).read_exact(bytemuck::bytes_of_mut(&mut report)).ok().map(|()| report.into())
    }

    fn check_proof(&self, fence: &Fence, backend: Backend) -> Result<()> {
        for (step, denial, what) in [
            (READ_DENIED, libc::EACCES, "read a folder"),
            (BIND_DENIED, libc::EPERM, "bind a port"),
        ] {
            match self.next_report().context("the test process died")? {
                report if report == (step, denial) => {}
                (reported, _) if reported == step => {
                    let hint = if backend == Backend::Lsm {
                        "; see that bpf is in /sys/kernel/security/lsm"
                    } else {
                        ""
                    };
                    return Err(anyhow!(
                        "the programs are attached, but a test process could still {what}{hint}"
                    ));
                }
                (step, error) => {
                    return Err(anyhow!(io::Error::from_raw_os_error(error))
                        .context(format!("can't {}", STEPS[step as usize % 3])));
                }
            }
        }
        let denied_by_programs = field!(fence.slot, proofs).load(Acquire);
        ensure!(
            denied_by_programs > u64::from(backend.in_kernel()),
            "the test process was denied, but not by cerco's programs"
        );
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the child run the command. It doesn't wait, since the child may be stopped on the way.
    pub fn release(&self) {
        // A child that is gone has an exit status, like any other.
        let _ = (&self.orders).write_all(&[1]);
    }

    pub fn has_ended(&self) -> bool {
        wait_for([self], Some(Duration::ZERO))
    }

    /// Why `execve` failed, if it did. Ask once the child has ended.
    pub fn start_error(&self) -> Option<io::Error> {
        self.next_report().map(|(_, error)| io::Error::from_raw_os_error(error))
    }

    /// A child that has ended needs none.
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::pidfd_send_signal(self, signal);
    }

    /// Ends a child that was never released.
    pub fn abandon(&self) {
        self.signal(Signal::KILL);
        wait_for([self], None);
        // This fails for a child of the front.
        let _ = rustix::process::waitid(WaitId::PidFd(self.as_fd()), WaitIdOptions::EXITED);
    }
}

/// `None` in the child. Moving a process afterwards would wait for every CPU.
fn fork_into(fence: &Fence, as_sibling: bool) -> Result<Option<(Pid, OwnedFd)>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (parent, exit_signal) =
        if as_sibling { (libc::CLONE_PARENT, 0) } else { (0, libc::SIGCHLD) };
    let mut pidfd = -1;
    // `struct clone_args`: the flags, where the pidfd goes, the exit signal fifth, the cgroup last.
    let mut arguments = [0_u64; 11];
    arguments[0] = CLONE_INTO_CGROUP | (libc::CLONE_PIDFD | parent) as u64;
    arguments[1] = &raw mut pidfd as u64;
    arguments[4] = exit_signal as u64;
    let limited = crate::limits::limited_part(fence.cgroup())?;
    arguments[10] = crate::bpf::number(limited.as_ref().unwrap_or(fence.cgroup())).into();
    // SAFETY: it forks. The child makes only system calls, so no lock of another thread matters.
    match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) } {
        -1 => Err(io::Error::last_os_error().into()),
        pid => {
            // SAFETY: the parent has been given a new descriptor.
            Ok(Pid::from_raw(pid as i32).map(|pid| (pid, unsafe { OwnedFd::from_raw_fd(pidfd) })))
        }
    }
}

fn become_user(user: &User, own_mounts: bool) -> io::Result<()> {
    if own_mounts {
        // SAFETY: it doesn't unshare the descriptor table.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS)? };
        rustix::mount::mount_change(
            c"/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )?;
    }
    for (resource, limit) in &user.limits {
        // SAFETY: the kernel reads one limit.
        unsafe { libc::setrlimit(*resource as _, limit) };
    }
    if let Some(umask) = user.umask {
        rustix::process::umask(Mode::from_raw_mode(umask));
    }
    user.become_in_this_thread()?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

fn try_read() -> i32 {
    rustix::fs::open(c"/", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .err()
        .map_or(0, Errno::raw_os_error)
}

fn try_bind() -> i32 {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    );
    let bound = socket.and_then(|socket| {
        rustix::net::bind(socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, u16::MAX))
    });
    bound.err().map_or(0, Errno::raw_os_error)
}
