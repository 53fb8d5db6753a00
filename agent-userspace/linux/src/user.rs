//! The user that a command runs as, and how their setting gets through sudo unchanged.

use std::ffi::{CStr, OsStr, OsString};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Gid, Pid, PidfdFlags, PidfdGetfdFlags, Signal, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::procfs;

/// The user's own `PATH` can name folders that a run writes, such as `node_modules/.bin`.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

/// Whether this process acts as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether it is root, and can become `nobody`. In a container, root may be a name and no more.
pub fn can_switch_users() -> bool {
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    let has_nobody = |line: &str| {
        let numbers = Vec::from_iter(line.split_whitespace().flat_map(str::parse::<u64>));
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&User::NOBODY.0.into()))
    };
    is_root()
        && rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
        // A kernel without user namespaces has no such file.
        && fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(has_nobody))
}

/// A user id and a group id.
pub type Ids = (u32, u32);

/// An account, and the environment that it gives a command.
#[derive(Clone)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: String,
    pub home: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

impl User {
    /// The account that owns nothing.
    pub const NOBODY: Ids = (65534, 65534);

    /// The user with these ids, as the account database has them, with no environment.
    pub fn with_ids((uid, gid): Ids) -> Self {
        let user = Self::new(uid, gid, Vec::new(), Vec::new());
        Self { groups: groups_of(&user.name, gid), ..user }
    }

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
        let status = procfs::status(holder).context("the process that called sudo is gone")?;
        let uids = [status.ruid, status.euid, status.suid, status.fuid];
        ensure!(uids == [Self::caller()?.uid; 4], "process {holder} isn't the caller's");
        let variables = fs::read(format!("/proc/{holder}/environ"))?;
        let environment = variables.split(|&byte| byte == 0).filter_map(|variable| {
            let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        });
        let user = Self::new(status.ruid, status.rgid, status.groups, environment.collect());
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
        let mut user = Self { uid, gid, groups, name, home, environment };
        if let Some(home) =
            user.variable("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
        {
            user.home = home;
        }
        user
    }

    /// The value of one of its variables.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .iter()
            .find(|(variable, _)| variable == name)
            .map(|(_, value)| value.as_os_str())
    }

    /// Where the system has the program `name`.
    pub fn system_program(name: &str) -> Option<PathBuf> {
        SYSTEM_PATH.split(':').map(|folder| Path::new(folder).join(name)).find(|it| it.is_file())
    }

    /// A program of the system, to run outside the guard with this user's variables and no input.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env_clear().envs(self.environment.iter().cloned()).env("PATH", SYSTEM_PATH);
        command.current_dir("/").stdin(Stdio::null());
        let unblock = || {
            crate::signals::restore_for_command();
            Ok(())
        };
        // SAFETY: it only makes system calls.
        unsafe { command.pre_exec(unblock) };
        command
    }

    /// Where runs with no root keep their key, their trace and their sockets.
    pub fn record_folder(&self) -> PathBuf {
        let [chosen, ..] = self.record_folders();
        chosen
    }

    /// That folder, and those that it would be under other variables.
    pub fn record_folders(&self) -> [PathBuf; 4] {
        const INSIDE: &str = "cerco/record";
        let named = |name| self.variable(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let in_home = |home: PathBuf| home.join(".local/state").join(INSIDE);
        let usual = in_home(self.home.clone());
        let state = named("XDG_STATE_HOME").filter(|state| state.is_absolute());
        let state = state.map_or_else(|| usual.clone(), |state| state.join(INSIDE));
        let chosen = named("CERCO_RECORD_DIR").and_then(|it| std::path::absolute(it).ok());
        let account = account(self.uid).map(|(_, home)| home).filter(|home| home.is_absolute());
        let account = account.map_or_else(|| usual.clone(), in_home);
        // After `su -m`, root's variables name a folder that another user controls.
        let owner = || state.ancestors().find_map(|it| Some(it.metadata().ok()?.uid()));
        let own = if self.uid == 0 && owner() != Some(0) { &account } else { &state };
        [chosen.unwrap_or_else(|| own.clone()), state, usual, account]
    }

    /// Whether the account database has this user in `group`.
    pub fn is_in(&self, group: &CStr) -> bool {
        let mut strings = vec![0; 1 << 20];
        // SAFETY: the C library fills the entry in, and only its number is read.
        let gid = unsafe {
            let (mut entry, mut found) = (std::mem::zeroed(), std::ptr::null_mut());
            let (buffer, length) = (strings.as_mut_ptr(), strings.len());
            libc::getgrnam_r(group.as_ptr(), &mut entry, buffer, length, &mut found);
            found.as_ref().map(|entry| entry.gr_gid)
        };
        gid.is_some_and(|gid| self.groups.contains(&gid))
    }

    /// Does `work` with this user's rights and no more. The real id stays root's, so that the user
    /// can't signal the thread.
    pub fn does<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        if rustix::process::geteuid().as_raw() == self.uid {
            return Ok(work());
        }
        let as_user = || {
            let groups = Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw));
            rustix::thread::set_thread_groups(&groups)?;
            rustix::thread::set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
            rustix::thread::set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
            Ok(work())
        };
        std::thread::scope(|scope| scope.spawn(as_user).join())
            .map_err(|_| anyhow!("a thread panicked"))?
    }

    /// Makes this process the user's for good, unless the user is root.
    pub fn take_over(&self) -> Result<()> {
        if self.uid == 0 { Ok(()) } else { Self::switch_to((self.uid, self.gid), &self.groups) }
    }

    /// Gives up every capability and, as root, takes these ids and groups. Call it while there is
    /// only one thread.
    pub fn switch_to((uid, gid): Ids, groups: &[u32]) -> Result<()> {
        let (uid, gid, none) = (Uid::from_raw(uid), Gid::from_raw(gid), CapabilitySet::empty());
        // On first use rustix may read /proc/self/auxv, which is closed to us afterwards.
        let _ = rustix::param::page_size();
        let switch = || {
            if can_switch_users() {
                let groups = Vec::from_iter(groups.iter().copied().map(Gid::from_raw));
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_res_gid(gid, gid, gid)?;
                rustix::thread::set_thread_res_uid(uid, uid, uid)?;
            }
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            rustix::thread::set_capabilities(None, sets)
        };
        switch().with_context(|| format!("can't become user {}", uid.as_raw()))
    }
}

/// Forks a process that does nothing but keep this one's environment and descriptors, which
/// sudo would change. Call it while there is only one thread.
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
