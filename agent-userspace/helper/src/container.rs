//! What needs root in a container's namespaces.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use cerco_enforce_bpf::Container;
use cerco_linux::role;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::caller::Caller;
use crate::protocol::Settings;

/// A container that a run is attached to.
pub(crate) struct Entered {
    pub(crate) container: Container,
    network: File,
}

impl Entered {
    /// `None` if the process has the host's root. It can show any file as its own, so they are read
    /// with the caller's rights.
    pub(crate) fn around(pid: u32, caller: &Caller) -> Result<Option<(Self, Settings)>> {
        caller.does(|| {
            let Some(container) = Container::of_process(pid)? else { return Ok(None) };
            let [resolv_conf, hosts] =
                ["/etc/resolv.conf", "/etc/hosts"].map(|it| container.read(it));
            let network = File::open(format!("/proc/{pid}/ns/net"))?;
            Ok(Some((Self { container, network }, Settings { resolv_conf, hosts })))
        })?
    }

    /// Does `work` on a thread in its network namespace.
    pub(crate) fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))
                .context("can't enter the container's network")?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join())
            .map_err(|_| anyhow!("a thread panicked"))?
    }

    /// Starts a resolver and proxy process there, and gives the channel to it.
    pub(crate) fn start_network(&self, caller: &Caller) -> Result<OwnedFd> {
        self.in_network(|| {
            Ok(role::start_network(&caller.user, Stdio::inherit())?.as_fd().try_clone_to_owned()?)
        })
    }
}
