//! A run's cgroup, on the unified hierarchy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, AtFlags, Mode, OFlags};

use crate::procfs::{self, ProcessCGroups};

const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// What the name of a cgroup that was made for a run starts with.
pub const RUN_PREFIX: &str = "cerco-";

/// The files that end and freeze a cgroup's processes.
const CONTROLS: [&str; 2] = ["cgroup.kill", "cgroup.freeze"];

/// A cgroup, held open.
pub struct Cgroup {
    path: PathBuf,
    folder: File,
    /// [`CONTROLS`], if root has opened them for us.
    controls: Vec<OwnedFd>,
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// Where the unified hierarchy is mounted, alone or beside the older ones.
pub fn hierarchy() -> Result<&'static Path> {
    MOUNTS.into_iter().map(Path::new).find(|path| is_cgroup(path)).context(
        "there is no cgroup v2 hierarchy; run: mkdir -p /sys/fs/cgroup/unified && mount -t cgroup2 none /sys/fs/cgroup/unified",
    )
}

fn is_cgroup(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type == libc::CGROUP2_SUPER_MAGIC)
}

/// The folder of the cgroup that holds `process`: a pid, or `self`.
pub fn of_process(process: impl std::fmt::Display) -> Result<PathBuf> {
    let ProcessCGroups(all) = procfs::read(&format!("/proc/{process}/cgroup"))
        .with_context(|| format!("there is no process {process}"))?;
    let unified = all.iter().find(|cgroup| cgroup.hierarchy == 0);
    let path = unified.context("the process is in no v2 cgroup")?.pathname.trim_start_matches('/');
    ensure!(
        !path.starts_with(".."),
        "process {process} is outside this cgroup namespace; run cerco on the host"
    );
    Ok(hierarchy()?.join(path).components().collect())
}

/// Makes moving a process quick for a short while, until `is_needed` turns false.
///
/// The kernel has a move wait for every CPU, unless there has just been another. So this moves us
/// to where we are, again and again, while the caller is still getting its process ready.
pub fn keep_moves_quick(is_needed: impl Fn() -> bool) -> Result<()> {
    let own = Cgroup::open(&of_process("self")?)?;
    for _ in (0..25).take_while(|_| is_needed()) {
        own.write("cgroup.procs", "0")?;
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// Whether the cgroup at `path` was made for a run, or is inside one that was.
pub fn is_in_a_run(path: &Path) -> bool {
    path.iter().any(|part| part.as_encoded_bytes().starts_with(RUN_PREFIX.as_bytes()))
}

/// Whether the process or thread `pid` is in the cgroup at `path`, or beneath it.
pub fn holds(path: &Path, pid: u32) -> bool {
    of_process(pid).is_ok_and(|cgroup| cgroup.starts_with(path))
}

/// Whether the process or thread `pid` belongs to some run, on any backend.
pub fn process_is_in_a_run(pid: u32) -> bool {
    of_process(pid).is_ok_and(|cgroup| is_in_a_run(&cgroup)) || procfs::is_traced_by_a_run(pid)
}

impl Cgroup {
    /// Fails unless `path` is a v2 cgroup.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = File::open(path)
            .with_context(|| format!("can't open the cgroup {}", path.display()))?;
        ensure!(path.is_dir() && is_cgroup(path), "{} is not a v2 cgroup", path.display());
        Ok(Self { path: path.to_owned(), folder, controls: Vec::new() })
    }

    /// The cgroup that `folder` leads to, which must have a path here.
    pub fn behind(folder: OwnedFd) -> Result<Self> {
        let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder));
        let (path, given) = (fs::read_link(link)?, File::from(folder).metadata()?);
        ensure!(path.starts_with(hierarchy()?), "{} is not a v2 cgroup", path.display());
        let cgroup = Self::open(&path)?;
        let found = cgroup.folder.metadata()?;
        ensure!((found.dev(), found.ino()) == (given.dev(), given.ino()), "the cgroup has gone");
        Ok(cgroup)
    }

    /// Opens the files with which another process can end and freeze it.
    pub fn controls(&self) -> io::Result<[OwnedFd; 2]> {
        let [kill, freeze] = CONTROLS.map(|name| self.file(name, OFlags::WRONLY));
        Ok([kill?.into(), freeze?.into()])
    }

    /// Uses what [`Self::controls`] gave to a process that may write them.
    pub fn with_controls(self, controls: [OwnedFd; 2]) -> Self {
        Self { controls: controls.into(), ..self }
    }

    /// The user to whom it is delegated, or else root.
    pub fn owner(&self) -> io::Result<u32> {
        Ok(self.folder.metadata()?.uid())
    }

    /// Makes a cgroup.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir(path).with_context(|| {
            format!("can't make the cgroup {}; it must be on a writable mount", path.display())
        })?;
        // Whoever owns its parent could have put another in its place.
        let made = Self::open(path)?;
        let is_ours = made.owner()? == rustix::process::geteuid().as_raw();
        ensure!(is_ours, "{} was replaced", path.display());
        Ok(made)
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number that the kernel knows it by.
    pub fn id(&self) -> io::Result<u64> {
        Ok(self.folder.metadata()?.ino())
    }

    /// False once it has been removed, even if another has been made at its path.
    pub fn exists(&self) -> bool {
        rustix::fs::accessat(self, "cgroup.events", Access::EXISTS, AtFlags::empty())
            != Err(rustix::io::Errno::NOENT)
    }

    fn file(&self, name: &str, access: OFlags) -> io::Result<File> {
        if let Some((_, open)) = CONTROLS.iter().zip(&self.controls).find(|(it, _)| **it == name) {
            return open.try_clone().map(File::from);
        }
        Ok(rustix::fs::openat(self, name, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub(crate) fn read(&self, file: &str) -> Option<String> {
        let text = self.file(file, OFlags::RDONLY).and_then(io::read_to_string);
        text.ok().map(|text| text.trim().to_owned())
    }

    /// The number after `key` in one of the cgroup's files.
    pub(crate) fn statistic(&self, file: &str, key: &str) -> Option<u64> {
        self.read(file)?
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }

    pub(crate) fn write(&self, file: &str, value: &str) -> Result<()> {
        self.file(file, OFlags::WRONLY)
            .and_then(|mut file| file.write_all(value.as_bytes()))
            .with_context(|| format!("can't write {value} to {}", self.path.join(file).display()))
    }

    /// Whether it has no process, in it or beneath it.
    pub fn is_empty(&self) -> bool {
        self.statistic("cgroup.events", "populated")
            .map_or_else(|| !self.exists(), |count| count == 0)
    }

    /// The processes in it and beneath it.
    pub fn processes(&self) -> Vec<u32> {
        let lists = subtree(&self.path)
            .into_iter()
            .filter_map(|path| fs::read_to_string(path.join("cgroup.procs")).ok());
        lists
            .flat_map(|list| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>())
            .collect()
    }

    /// Freezes or thaws it, and waits until that is done.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        self.write("cgroup.freeze", if frozen { "1" } else { "0" })?;
        self.wait_until(|| self.statistic("cgroup.events", "frozen") == Some(frozen.into()));
        Ok(())
    }

    /// Ends every process in it. False if one is stuck in the kernel.
    pub fn kill(&self) -> Result<bool> {
        if !self.is_empty() {
            self.write("cgroup.kill", "1")?;
        }
        Ok(self.wait_until(|| self.is_empty()))
    }

    fn wait_until(&self, done: impl Fn() -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !done() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        done()
    }

    /// Removes it, and those beneath it.
    pub fn remove(&self) -> io::Result<()> {
        subtree(&self.path).iter().rev().try_for_each(fs::remove_dir)
    }
}

/// A cgroup and those beneath it, parents first.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(top)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
    top.exists()
        .then(|| top.to_owned())
        .into_iter()
        .chain(children.flat_map(|child| subtree(&child.path())))
        .collect()
}
