//! `cerco attach`.

mod oci;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cerco_helper::Helper;
use cerco_linux::{Exit, User};
use cerco_net::Secrets;
use cerco_project::Item;
use cerco_supervisor::{Attachment, Workload};

use crate::guard_args::GuardArgs;
use crate::messages::{FAILED, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// A cgroup, by its folder or its path in the hierarchy, or a systemd slice
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The cgroup that holds this process
    #[arg(long, value_name = "PID")]
    pid: Option<u32>,
    /// A running Podman or Docker container
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Wait for the container that `docker run --cgroup-parent PATH` will start
    #[arg(long, value_name = "PATH")]
    cgroup_parent: Option<PathBuf>,
    /// Act as an OCI createRuntime hook, and guard that container in the background
    #[arg(long)]
    oci_hook: bool,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        let (helper, workload) = match self.without_root(user) {
            Some(own) => own,
            None => {
                crate::elevate::become_root()?;
                if self.which.oci_hook && !oci::is_background() {
                    return oci::start_background();
                }
                let workload = self.which.find(user)?;
                (Helper::start(user, &self.guard.db.location(), workload.made())?, workload)
            }
        };
        crate::front::behind(helper, user, FAILED, |connection, front| {
            let mut project = self.guard.project(user)?;
            if project.retain(|it| it.is_policy() || matches!(it, Item::TraceLimit(_))) {
                say!(
                    "cerco.toml's ssh, secrets, env and limits are left out: they need `cerco run`"
                );
            }
            let request = self.guard.request(user, project, None, Secrets::default())?;
            let attachment = Attachment::start(connection, front, request, workload)?;
            say!("{}", attachment.announcement());
            oci::report_ready();
            crate::front::conclude(attachment.supervise()).map(|()| Exit::Code(0))
        })
    }

    /// The installed helper serves a user's own running workloads.
    fn without_root(&self, user: &User) -> Option<(Helper, Workload)> {
        let is_running = self.which.cgroup_parent.is_none() && !self.which.oci_hook;
        let helper = is_running.then(|| Helper::installed(&self.guard.db.location()))??;
        Some((helper, self.which.find(user).ok().filter(|workload| workload.belongs_to(user))?))
    }
}

impl Which {
    fn find(&self, user: &User) -> Result<Workload> {
        match self {
            Self { cgroup: Some(path), .. } => Workload::in_cgroup(path),
            Self { pid: Some(pid), .. } => Workload::around(*pid),
            Self { container: Some(name), .. } => Workload::container(name, user),
            Self { cgroup_parent: Some(path), .. } => Workload::expected_in(path, user),
            _ => Workload::starting(oci::container_pid()?),
        }
    }
}
