//! cerco's folder under `/run`: the pinned programs, and a folder for each run in progress.
//!
//! ```text
//! lock                   held while programs are loaded, and while a run starts or ends
//! bpf/BUILD-BACKEND/     a bpffs, with one set of programs per build and backend
//! runs/ID/               locked by the run's helper; holds run.json, handover.json and its sockets
//! ```
//!
//! Every build reads `run.json`, so its fields may only be added to.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cerco_enforce::{Backend, Unavailable};
use cerco_linux::cgroup::Cgroup;
use rustix::mount::{MountFlags, UnmountFlags};
use serde::{Deserialize, Serialize};

use crate::load::hooks::Attachment;
use crate::preemption::{self, Skipped};

/// The digest of the programs' sources. Builds that share it can read each other's maps.
const SOURCES: &str = include_str!("../../../agent-ebpf/cerco.bpf.sources");

/// The folder, which needn't exist yet.
#[derive(Clone, PartialEq, Eq)]
pub struct Runtime {
    folder: PathBuf,
}

/// What it takes to clean up after a run whose supervisor is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// The user whose run it is.
    #[serde(default)]
    pub uid: u32,
    pub trace: PathBuf,
    pub cgroup: PathBuf,
    /// Whether the cgroup was there before, and so stays.
    pub attached: bool,
    pub(crate) pins: String,
    pub(crate) layout: u64,
    pub(crate) slot: u32,
    pub(crate) ring_size: u32,
}

impl Entry {
    /// Whether any of the run's processes are left.
    pub fn is_alive(&self) -> bool {
        Cgroup::open(&self.cgroup).is_ok_and(|cgroup| !cgroup.is_empty())
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn layout() -> u64 {
    digest(SOURCES)
}

/// Makes a folder with exactly this mode, whatever the umask.
fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    if !path.is_dir() {
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    }
    Ok(())
}

fn remove_all(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

impl Default for Runtime {
    fn default() -> Self {
        Self::at("/run/cerco".into())
    }
}

impl Runtime {
    /// The one in `folder`.
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The one that `CERCO_RUNTIME_DIR` names, or else the default.
    pub fn find() -> Self {
        let chosen = std::env::var_os("CERCO_RUNTIME_DIR");
        chosen.and_then(|folder| std::path::absolute(folder).ok()).map(Self::at).unwrap_or_default()
    }

    /// Its path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the run `id` keeps its files.
    pub fn run_folder(&self, id: &str) -> PathBuf {
        self.folder.join("runs").join(id)
    }

    pub(crate) fn pins(&self, name: &str) -> PathBuf {
        self.folder.join("bpf").join(name)
    }

    /// Keeps other cerco processes from starting or ending a run until it is dropped.
    pub(crate) fn lock(&self) -> Result<Lock> {
        let open = || {
            make_folder(&self.folder, 0o755)?;
            File::options().create(true).append(true).mode(0o600).open(self.folder.join("lock"))
        };
        let file = open().with_context(|| format!("can't use {}", self.folder.display()))?;
        file.lock()?;
        Ok(Lock(file))
    }

    /// Gives the name of this build's programs for `backend`, and loads them if nobody has.
    pub(crate) fn load(&self, backend: Backend, lock: &Lock) -> Result<String> {
        let name = format!(
            "{:016x}-{backend}",
            digest((SOURCES, cerco_linux::build_id::of_this_program()))
        );
        let prove_never_skipped =
            || if backend == Backend::FmodRet { preemption::prove_off() } else { Ok(()) };
        if self.pins(&name).exists() {
            return prove_never_skipped().map(|()| name).context(Unavailable);
        }
        self.check_once(backend).context(Unavailable)?;
        self.mount_pins()?;
        self.remove_unused_pins(lock, |pins| !pins.starts_with(&name[..16]))?;
        let unfinished = self.pins("loading");
        remove_all(&unfinished)?;
        fs::create_dir(&unfinished)?;
        let loaded = crate::load::load(&unfinished, Attachment::of(backend)).and_then(|()| {
            prove_never_skipped().inspect_err(|error| {
                if error.is::<Skipped>() {
                    self.remember_refusal(backend, error);
                }
            })
        });
        match loaded {
            Ok(()) => fs::rename(&unfinished, self.pins(&name))?,
            Err(_) => remove_all(&unfinished)?,
        }
        loaded.map(|()| name).context(Unavailable)
    }

    /// Asking the kernel is slow beside the rest of a start, and a refusal lasts until a reboot.
    fn check_once(&self, backend: Backend) -> Result<()> {
        let refusal = fs::read_to_string(self.refusal(backend)).unwrap_or_default();
        if let Some(reason) = refusal.strip_prefix(&boot_id()?) {
            bail!("{reason}");
        }
        crate::host::check_kernel(backend)
            .inspect_err(|error| self.remember_refusal(backend, error))
    }

    fn refusal(&self, backend: Backend) -> PathBuf {
        self.folder.join(format!("refused-{backend}"))
    }

    fn remember_refusal(&self, backend: Backend, reason: &anyhow::Error) {
        let _ = boot_id()
            .and_then(|boot| fs::write(self.refusal(backend), format!("{boot}{reason:#}")));
    }

    /// Has each backend tried afresh, since root can change what the kernel allows.
    pub fn forget_refusals(&self) {
        for backend in Backend::ALL {
            let _ = fs::remove_file(self.refusal(backend));
        }
    }

    fn mount_pins(&self) -> Result<()> {
        let folder = self.pins("");
        make_folder(&folder, 0o700)?;
        if !is_bpffs(&folder) {
            rustix::mount::mount(
                "bpf",
                &folder,
                "bpf",
                MountFlags::NOSUID | MountFlags::NODEV,
                c"mode=700",
            )
            .with_context(|| format!("can't mount a bpf filesystem on {}", folder.display()))?;
        }
        Ok(())
    }

    /// Gives how many sets of programs stay.
    fn remove_unused_pins(&self, _: &Lock, unwanted: impl Fn(&str) -> bool) -> Result<usize> {
        let entries = self.entries();
        let mut kept = 0;
        for set in fs::read_dir(self.pins(""))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|set| set.path().is_dir())
        {
            let name = set.file_name().to_string_lossy().into_owned();
            if unwanted(&name) && entries.iter().all(|entry| entry.pins != name) {
                remove_all(&set.path())?;
            } else {
                kept += 1;
            }
        }
        Ok(kept)
    }

    /// Takes the programs of every backend but `kept` out of the kernel, unless a run needs them.
    pub fn unload_others(&self, kept: Option<Backend>) -> Result<()> {
        let is_kept = |pins: &str| kept.is_some_and(|kept| pins.ends_with(&kept.to_string()));
        self.remove_unused_pins(&self.lock()?, |pins| !is_kept(pins)).map(drop)
    }

    /// Takes the shared programs out of the kernel. False if a run still needs some.
    pub fn unload(&self) -> Result<bool> {
        let lock = self.lock()?;
        self.forget_refusals();
        let unused = self.remove_unused_pins(&lock, |_| true)? == 0;
        if unused && is_bpffs(&self.pins("")) {
            rustix::mount::unmount(self.pins(""), UnmountFlags::DETACH)?;
        }
        Ok(unused)
    }

    fn ids(&self) -> impl Iterator<Item = String> {
        let folders = fs::read_dir(self.folder.join("runs")).into_iter().flatten().flatten();
        folders.filter_map(|folder| folder.file_name().into_string().ok())
    }

    pub(crate) fn entry(&self, id: &str) -> Option<Entry> {
        serde_json::from_slice(&fs::read(self.run_folder(id).join("run.json")).ok()?).ok()
    }

    /// The runs in progress, orphans included. Only root sees them.
    pub fn entries(&self) -> Vec<Entry> {
        self.ids().filter_map(|id| self.entry(&id)).collect()
    }

    /// Lists a run. It counts as supervised for as long as the result is kept.
    pub(crate) fn register(&self, entry: &Entry, _: &Lock) -> Result<Lock> {
        let folder = self.run_folder(&entry.id);
        make_folder(&self.folder.join("runs"), 0o711)?;
        make_folder(&folder, 0o711)?;
        let claim = File::open(&folder)?;
        claim.lock()?;
        let file = File::options()
            .create_new(true)
            .write(true)
            .mode(0o600)
            .open(folder.join("run.json"))?;
        io::Write::write_all(&mut &file, &serde_json::to_vec(entry)?)?;
        Ok(Lock(claim))
    }

    pub(crate) fn unregister(&self, id: &str) -> io::Result<()> {
        remove_all(&self.run_folder(id))
    }

    /// Takes over the runs that have no supervisor.
    pub(crate) fn claim_orphans(&self) -> Result<Vec<(Entry, Lock)>> {
        let claim = |id: &str| {
            File::open(self.run_folder(id)).ok().filter(|folder| folder.try_lock().is_ok())
        };
        // Usually there are none, and then nobody need wait for the lock.
        if !self.ids().any(|id| self.entry(&id).is_none() || claim(&id).is_some()) {
            return Ok(Vec::new());
        }
        let _lock = self.lock()?;
        let mut orphans = Vec::new();
        for (claim, id) in self.ids().filter_map(|id| Some((claim(&id)?, id))) {
            match self.entry(&id) {
                Some(entry) => orphans.push((entry, Lock(claim))),
                None => self.unregister(&id)?,
            }
        }
        Ok(orphans)
    }
}

/// An advisory lock, released on drop even if a forked child still has the descriptor.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

fn is_bpffs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type == libc::BPF_FS_MAGIC)
}
