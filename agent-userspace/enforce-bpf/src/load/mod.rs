//! Loading the eBPF object into the kernel and pinning it: done once per boot, build and backend.

pub(crate) mod btf;
mod config;
pub(crate) mod hooks;
mod verifier;

use std::collections::HashMap;
use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aya::EbpfLoader;
use aya::programs::{Program, ProgramError};

use crate::bpf;
use btf::Btf;
use hooks::Attachment;
use verifier::{in_parallel, log_verified, refusal};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../agent-ebpf/cerco.bpf.o");

const TRACEPOINTS: [&str; 5] = [
    "cgroup_attach_task",
    "sched_process_exec",
    "sched_process_exit",
    "sched_wakeup_new",
    "signal_generate",
];

/// These confirm an exec where no security hook does.
const WITHOUT_HOOKS: [&str; 3] = ["sched_process_exec", "check_exec", "confirm_exec"];

/// Fills the empty bpffs folder `pins`. Without an `attachment`, it leaves the security hooks out.
pub(crate) fn load(pins: &Path, attachment: Option<Attachment>) -> Result<()> {
    let btf = Btf::of_kernel()?;
    let config = config::describe_kernel(&btf, attachment)?;
    let config = bytemuck::bytes_of(&config);
    for folder in ["maps", "programs", "hooks", "links"] {
        std::fs::create_dir(pins.join(folder))?;
    }
    let mut ebpf = EbpfLoader::new()
        .btf(None)
        .override_global("CONFIG", config, true)
        .load(OBJECT)
        .context("can't create the eBPF maps")?;
    let mut maps = HashMap::new();
    for (name, map) in ebpf.maps() {
        // bpffs takes no dots in names.
        let path = pins.join("maps").join(name.replace('.', "_"));
        map.pin(&path)?;
        maps.insert(name.to_owned(), bpf::open_pin(&path)?);
    }
    let needed = ebpf.programs_mut();
    let needed = needed.filter(|(name, _)| attachment.is_none() || !WITHOUT_HOOKS.contains(name));
    in_parallel(needed.collect(), |(name, program)| load_program(name, program, pins))?;
    match attachment {
        Some(attachment) => {
            hooks::attach_all(aya_obj::Object::parse(OBJECT)?, &maps, attachment, &btf, pins)
        }
        None => Ok(()),
    }
}

fn load_program(name: &str, program: &mut Program, pins: &Path) -> Result<()> {
    let started = std::time::Instant::now();
    let loaded = match program {
        Program::RawTracePoint(program) => program.load(),
        Program::CgroupSock(program) => program.load(),
        Program::CgroupSockAddr(program) => program.load(),
        Program::CgroupSkb(program) => program.load(),
        _ => return Ok(()),
    };
    loaded.map_err(|error| match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            refusal(name, &io_error, &verifier_log.to_string())
        }
        other => anyhow!(other).context(format!("can't load the eBPF program {name}")),
    })?;
    let program = bpf::Program(program.fd()?.as_fd().try_clone_to_owned()?);
    log_verified(name, &program, started)?;
    bpf::pin(&program.0, &pins.join("programs").join(name))?;
    if TRACEPOINTS.contains(&name) {
        let link = program
            .link(Some(&CString::new(name)?))
            .with_context(|| format!("can't attach to {name}"))?;
        bpf::pin(&link, &pins.join("links").join(name))?;
    }
    Ok(())
}
