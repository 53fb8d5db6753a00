//! Finding the cgroup to attach to, and refusing those that can't be guarded.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_enforce_bpf::Container;
use cerco_linux::User;
use cerco_linux::cgroup::{self, Cgroup};

use super::{engine, slice};

/// A cgroup that can be guarded.
pub struct Workload {
    pub(crate) cgroup: Cgroup,
    /// Stands as the run's command.
    pub(crate) description: Vec<OsString>,
    /// Whether it is a container that has yet to run anything.
    pub(crate) expected: bool,
    /// A process of a running container.
    pub(crate) contained: Option<u32>,
    made: Made,
}

/// The cgroups that were made for a container to start in, deepest first.
#[derive(Default)]
struct Made(Vec<PathBuf>);

impl Drop for Made {
    fn drop(&mut self) {
        // They stay if the engine still has a cgroup in them.
        let _ = self.0.iter().try_for_each(std::fs::remove_dir);
    }
}

fn locate(path: &Path) -> Result<PathBuf> {
    let top = cgroup::hierarchy()?;
    Ok(if path.starts_with(top) {
        path.to_owned()
    } else {
        top.join(path.strip_prefix("/").unwrap_or(path))
    })
}

impl Workload {
    fn new(folder: &Path, description: [OsString; 2], expected: bool) -> Result<Self> {
        let cgroup = Cgroup::open(
            &folder
                .canonicalize()
                .with_context(|| format!("there is no cgroup {}", folder.display()))?,
        )?;
        let path = cgroup.path().to_owned();
        ensure!(
            path != cgroup::hierarchy()?,
            "the root cgroup holds the whole machine; name one beneath it"
        );
        ensure!(
            !path.ends_with("init.scope"),
            "{} holds only systemd itself, and not what it starts; name the unit's cgroup, or use --container",
            path.display()
        );
        ensure!(
            !cgroup::of_process(1).is_ok_and(|init| init.starts_with(&path)),
            "{} holds this machine's init process; name the workload's own cgroup",
            path.display()
        );
        ensure!(
            !cgroup::of_process("self")?.starts_with(&path),
            "{} holds cerco itself; attach from another session, or give the workload a cgroup of its own",
            path.display()
        );
        let has_own_root =
            |&pid: &u32| Container::of_process(pid).is_ok_and(|container| container.is_some());
        let processes = cgroup.processes();
        // A sandbox among ordinary processes doesn't make the cgroup a container.
        let contained =
            processes.first().copied().filter(|_| !expected && processes.iter().all(has_own_root));
        Ok(Self {
            cgroup,
            description: description.into(),
            expected,
            contained,
            made: Made::default(),
        })
    }

    /// A cgroup by its folder or its path in the hierarchy, or a systemd slice.
    pub fn in_cgroup(path: &Path) -> Result<Self> {
        let slice = slice::path_of(path).ok().flatten().map(|path| locate(&path)).transpose()?;
        let folder = slice.filter(|folder| folder.exists()).unwrap_or(locate(path)?);
        Self::new(&folder, ["cgroup".into(), path.into()], false)
    }

    /// The cgroup that holds the process `pid`.
    pub fn around(pid: u32) -> Result<Self> {
        Self::new(&cgroup::of_process(pid)?, ["process".into(), pid.to_string().into()], false)
    }

    /// A running container, by its engine's name for it.
    pub fn container(name: &str, user: &User) -> Result<Self> {
        let engine::Running { engine, id, pid } = engine::find(name, user)?;
        // An engine names a container's cgroup after it. The process may be deeper, as systemd is.
        let holder = cgroup::of_process(pid).unwrap_or_default();
        let has_id = |folder: &&Path| {
            folder.file_name().is_some_and(|it| it.to_string_lossy().contains(&id))
        };
        let Some(folder) = holder.ancestors().filter(has_id).last() else {
            bail!(
                "{engine} says that {name} is process {pid}, but here that is in no cgroup of that container's; \
                 if the engine is on another machine or in a virtual one, run cerco there"
            );
        };
        let workload = Self::new(folder, ["container".into(), name.into()], false)?;
        // One that shares our root would otherwise pass for a runtime that is still setting it up.
        Ok(Self { contained: Container::of_process(pid)?.map(|_| pid), ..workload })
    }

    /// The container that Docker will start in `path`, which is made if need be.
    pub fn expected_in(path: &Path, user: &User) -> Result<Self> {
        let slice = slice::path_of(path)?;
        engine::check_docker_uses(slice.is_some(), user)?;
        let folder = locate(slice.as_deref().unwrap_or(path))?;
        ensure!(
            folder.components().all(|part| part != Component::ParentDir),
            "write {} without `..`",
            path.display()
        );
        let made =
            Made(folder.ancestors().take_while(|it| !it.exists()).map(Path::to_owned).collect());
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("can't make the cgroup {}", folder.display()))?;
        ensure!(
            Cgroup::open(&folder)?.is_empty(),
            "{} has processes already; attach with --container",
            folder.display()
        );
        Ok(Self { made, ..Self::new(&folder, ["container in".into(), path.into()], true)? })
    }

    /// The container whose runtime is setting up the process `pid`.
    pub fn starting((pid, id): (u32, String)) -> Result<Self> {
        Self::new(&cgroup::of_process(pid)?, ["container".into(), id.into()], true)
    }

    pub(crate) fn is_container(&self) -> bool {
        self.expected || self.contained.is_some()
    }

    /// Whether its cgroup is delegated to `user`, who then needs no root to attach to it.
    pub fn belongs_to(&self, user: &User) -> bool {
        self.cgroup.owner().is_ok_and(|owner| owner == user.uid)
    }

    /// The cgroups that were made for it, deepest first.
    pub fn made(&self) -> &[PathBuf] {
        &self.made.0
    }
}
