//! Whether this host can run a backend's eBPF programs, and what to change if not.

use std::fs::read_to_string;

use anyhow::{Result, anyhow, ensure};
use cerco_enforce::Backend;
use cerco_linux::lsm::modules_without_bpf;

use crate::load::btf::Btf;
use crate::load::hooks::Attachment;
use crate::preemption::{self, Skipped};

/// Checks the host's settings, which is quick and needs no root.
pub fn check_settings(backend: Backend) -> Result<()> {
    cerco_linux::cgroup::of_process("self")?;
    ensure!(
        !read_to_string("/sys/kernel/security/lockdown")
            .is_ok_and(|modes| modes.contains("[confidentiality]")),
        "the kernel's lockdown keeps eBPF from reading its memory; boot with lockdown=integrity"
    );
    ensure!(
        backend != Backend::Lsm || modules_without_bpf().is_none(),
        "bpf isn't among the active security modules"
    );
    ensure!(
        backend != Backend::FmodRet || preemption::can_be_off(),
        "this kernel always preempts its own code, and can skip these programs when it does"
    );
    Ok(())
}

/// Fails if this process is root only within a container.
pub fn check_rights() -> Result<()> {
    let is_hosts = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    let capabilities = rustix::thread::capabilities(None)?.effective;
    ensure!(
        capabilities.contains(rustix::thread::CapabilitySet::SYS_ADMIN)
            && read_to_string("/proc/self/uid_map").map_or(true, is_hosts),
        "it needs the host's root, with CAP_SYS_ADMIN, to load eBPF programs"
    );
    Ok(())
}

/// Asks whether the kernel takes this backend's kind of program. Only root gets a full answer.
pub fn check_kernel(backend: Backend) -> Result<()> {
    let Some(attachment) = Attachment::of(backend) else { return Ok(()) };
    attachment.probe(&Btf::of_kernel()?).map_err(|error| {
        let option = if backend == Backend::Lsm { "CONFIG_BPF_LSM" } else { "CONFIG_FUNCTION_TRACER" };
        anyhow!("{error:#}; it takes a kernel with {option}=y and CONFIG_SECURITY_PATH=y that permits them")
    })
}

/// What to add to the kernel's command line so that `problem` goes away. It holds only for a
/// kernel that passes [`check_kernel`].
pub fn boot_option(backend: Backend, problem: &str) -> Option<String> {
    match backend {
        Backend::Lsm => modules_without_bpf().map(|list| format!("lsm={list},bpf")),
        _ => problem.contains(&Skipped.to_string()).then(|| "preempt=voluntary".to_owned()),
    }
}
