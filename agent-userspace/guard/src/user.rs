//! The user that a command runs as, and how their process gets through sudo unchanged.

use std::ffi::{CStr, OsStr, OsString};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Gid, Pid, PidfdFlags, PidfdGetfdFlags, Signal, Uid};

/// Every resource limit that Linux has.
const LIMITS: u32 = 16;

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: String,
    pub home: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    /// What sudo changed, to be put back for the command.
    pub(crate) umask: Option<u32>,
    pub(crate) limits: Vec<(u32, libc::rlimit)>,
}

impl User {
    /// Whoever ran this process, directly or by typing `sudo`.
    pub fn caller() -> Result<Self> {
        let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let Some((uid, gid)) = number("SUDO_UID").zip(number("SUDO_GID")).filter(|_| uid == 0)
        else {
            let groups = rustix::process::getgroups()?.iter().map(|group| group.as_raw()).collect();
            return Ok(Self::new(uid, gid, groups, std::env::vars_os().collect()));
        };
        // sudo has made the environment root's.
        let mut environment: Vec<_> = std::env::vars_os().collect();
        environment.retain(|(name, _)| !name.as_bytes().starts_with(b"SUDO_") && name != "MAIL");
        let (name, home) = account(uid).unwrap_or_else(|| (uid.to_string(), "/".into()));
        for (variable, value) in &mut environment {
            match variable.as_bytes() {
                b"USER" | b"LOGNAME" => *value = name.clone().into(),
                b"HOME" if account(0).is_some_and(|(_, root)| root == *value) => {
                    *value = home.clone().into()
                }
                _ => {}
            }
        }
        Ok(Self::new(uid, gid, groups_of(&name, gid), environment))
    }

    /// The user who left `holder` behind with [`leave_holder`], as they were before sudo. Their open
    /// descriptors and `CERCO_*` settings become ours, so call this before opening any descriptor or
    /// starting any thread.
    pub fn take_from_holder(holder: i32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{holder}/status"))
            .context("the process that called sudo is gone")?;
        let numbers = |field: &str, radix| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or_default();
            line.split_whitespace()
                .filter_map(|number| u32::from_str_radix(number, radix).ok())
                .collect()
        };
        let caller = Self::caller()?;
        ensure!(numbers("Uid:", 10) == [caller.uid; 4], "process {holder} isn't the caller's");
        let variables = fs::read(format!("/proc/{holder}/environ"))?;
        let environment = variables.split(|&byte| byte == 0).filter_map(|variable| {
            let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        });
        let gid = numbers("Gid:", 10).first().copied().unwrap_or(caller.gid);
        let mut user = Self::new(caller.uid, gid, numbers("Groups:", 10), environment.collect());
        user.umask = numbers("Umask:", 8).first().copied();
        user.limits = (0..LIMITS)
            .filter_map(|resource| Some((resource, limit_of(holder, resource)?)))
            .collect();
        take_descriptors(holder)?;
        for (name, value) in
            user.environment.iter().filter(|(name, _)| name.as_bytes().starts_with(b"CERCO_"))
        {
            // SAFETY: there is no other thread to read the environment.
            unsafe { std::env::set_var(name, value) };
        }
        Ok(user)
    }

    fn new(uid: u32, gid: u32, groups: Vec<u32>, environment: Vec<(OsString, OsString)>) -> Self {
        let (name, home) = account(uid).unwrap_or_else(|| (uid.to_string(), "/".into()));
        let limits = limit_of(0, libc::RLIMIT_NOFILE as _)
            .map(|limit| (libc::RLIMIT_NOFILE as _, limit))
            .into_iter()
            .collect();
        let mut user = Self { uid, gid, groups, name, home, environment, umask: None, limits };
        if let Some(home) =
            user.variable("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
        {
            user.home = home;
        }
        user
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .iter()
            .find(|(variable, _)| variable == name)
            .map(|(_, value)| value.as_os_str())
    }

    /// Does `work` with this user's rights and no more.
    pub fn does<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        if rustix::process::geteuid().as_raw() == self.uid {
            return Ok(work());
        }
        let as_user = || {
            self.become_in_this_thread()?;
            Ok(work())
        };
        std::thread::scope(|scope| scope.spawn(as_user).join())
            .map_err(|_| anyhow!("a thread panicked"))?
    }

    /// Allocates nothing, so a forked child can call it.
    pub(crate) fn become_in_this_thread(&self) -> std::io::Result<()> {
        // SAFETY: the kernel reads that many groups. The C library would change every thread.
        if unsafe { libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()) }
            != 0
        {
            return Err(std::io::Error::last_os_error());
        }
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Forks a process that does nothing but keep this one's environment, limits and descriptors, all of
/// which sudo would change. Call it while there is only one thread.
pub fn leave_holder() -> Result<i32> {
    let parent = rustix::process::getpid();
    // SAFETY: the child makes only system calls.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error()).context("can't fork"),
        0 => {
            let _ = rustix::process::setsid();
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            while rustix::process::getppid() == Some(parent) {
                rustix::event::pause();
            }
            // SAFETY: it ends the process.
            unsafe { libc::_exit(0) }
        }
        holder => Ok(holder),
    }
}

fn take_descriptors(holder: i32) -> Result<()> {
    let listing = fs::read_dir(format!("/proc/{holder}/fd"))?.flatten();
    let numbers: Vec<RawFd> = listing
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&number| number > 2)
        .collect();
    let above = numbers.iter().max().map_or(3, |highest| highest + 1);
    let moved_clear = |descriptor: OwnedFd| rustix::io::fcntl_dupfd_cloexec(descriptor, above);
    let holder = moved_clear(rustix::process::pidfd_open(
        Pid::from_raw(holder).context("no such process")?,
        PidfdFlags::empty(),
    )?)?;
    for number in numbers {
        let descriptor =
            moved_clear(rustix::process::pidfd_getfd(&holder, number, PidfdGetfdFlags::empty())?)?;
        // SAFETY: nothing of ours has this number yet.
        unsafe { libc::dup2(descriptor.as_raw_fd(), number) };
    }
    Ok(rustix::process::pidfd_send_signal(&holder, Signal::KILL)?)
}

fn limit_of(pid: i32, resource: u32) -> Option<libc::rlimit> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one limit.
    (unsafe { libc::prlimit(pid, resource as _, std::ptr::null(), &mut limit) } == 0)
        .then_some(limit)
}

/// A user's name and home.
fn account(uid: u32) -> Option<(String, PathBuf)> {
    let mut strings = vec![0; 1 << 16];
    // SAFETY: the entry's strings point into the buffer, which outlives them.
    unsafe {
        let (mut entry, mut found) = (std::mem::zeroed(), std::ptr::null_mut());
        libc::getpwuid_r(uid, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        let entry = found.as_ref()?;
        let home = OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes());
        Some((CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned(), home.into()))
    }
}

fn groups_of(name: &str, gid: u32) -> Vec<u32> {
    let (mut groups, mut count) = (vec![gid; 1 << 16], 1 << 16);
    // SAFETY: the C library writes at most `count` groups.
    let listed = std::ffi::CString::new(name).is_ok_and(|name| unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) } > 0);
    groups.truncate(if listed { count as usize } else { 1 });
    groups
}
