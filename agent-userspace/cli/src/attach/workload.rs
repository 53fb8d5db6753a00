//! Finding the cgroup to attach to, and refusing those that can't be guarded.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cerco_guard::cgroup::{self, Cgroup};
use cerco_guard::{Container, User};

pub(super) struct Workload {
    pub(super) cgroup: PathBuf,
    /// Stands as the run's command.
    pub(super) description: Vec<OsString>,
    /// Whether it is a container that has yet to run anything.
    pub(super) expected: bool,
    /// A process of a running container.
    contained: Option<u32>,
    made_by_us: bool,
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
            cgroup: path,
            description: description.into(),
            expected,
            contained,
            made_by_us: false,
        })
    }

    pub(super) fn in_cgroup(path: &Path) -> Result<Self> {
        Self::new(&locate(path)?, ["cgroup".into(), path.into()], false)
    }

    pub(super) fn around(pid: u32) -> Result<Self> {
        Self::new(&cgroup::of_process(pid)?, ["process".into(), pid.to_string().into()], false)
    }

    pub(super) fn container(name: &str, user: &User) -> Result<Self> {
        // A rootless engine answers only its own user.
        for (engine, as_user) in
            [("podman", false), ("docker", false), ("podman", true), ("docker", true)]
        {
            let mut inspect = Command::new(engine);
            inspect.args(["container", "inspect", "--format", "{{.State.Pid}}", "--", name]);
            if as_user {
                inspect
                    .uid(user.uid)
                    .gid(user.gid)
                    .env_clear()
                    .envs(user.environment.iter().cloned());
            }
            match inspect.output().ok().and_then(|output| {
                String::from_utf8_lossy(&output.stdout).trim().parse::<u32>().ok()
            }) {
                Some(0) => bail!("the container {name} isn't running; start it first"),
                Some(pid) => {
                    let mut workload = Self::new(
                        &cgroup::of_process(pid)?,
                        ["container".into(), name.into()],
                        false,
                    )?;
                    workload.contained = Some(pid);
                    return Ok(workload);
                }
                None => {}
            }
        }
        bail!("neither podman nor docker knows a container {name}")
    }

    pub(super) fn expected_in(path: &Path) -> Result<Self> {
        let folder = locate(path)?;
        let made_by_us = !folder.exists();
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("can't make the cgroup {}", folder.display()))?;
        ensure!(
            Cgroup::open(&folder)?.is_empty(),
            "{} has processes already; attach with --container",
            folder.display()
        );
        Ok(Self { made_by_us, ..Self::new(&folder, ["container in".into(), path.into()], true)? })
    }

    /// The container whose runtime is setting up the process `pid`.
    pub(super) fn starting((pid, id): (u32, String)) -> Result<Self> {
        Self::new(&cgroup::of_process(pid)?, ["container".into(), id.into()], true)
    }

    pub(super) fn is_container(&self) -> bool {
        self.expected || self.contained.is_some()
    }

    pub(super) fn running_container(&self) -> Result<Option<Container>> {
        self.contained.map_or(Ok(None), Container::of_process)
    }

    pub(super) fn tidy(&self) {
        if self.made_by_us {
            // It stays if the engine still has a cgroup in it.
            let _ = std::fs::remove_dir(&self.cgroup);
        }
    }
}
