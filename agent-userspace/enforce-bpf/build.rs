//! Refuses to embed an eBPF object that was built from other sources than these.

#[path = "../../agent-ebpf/sources.rs"]
mod sources;

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let agent_ebpf = Path::new("../../agent-ebpf");
    for input in sources::INPUTS.into_iter().chain([sources::LISTING]) {
        println!("cargo::rerun-if-changed={}", agent_ebpf.join(input).display());
    }
    let built_from = fs::read_to_string(agent_ebpf.join(sources::LISTING)).unwrap_or_default();
    if !sources::listing(agent_ebpf)?.lines().eq(built_from.lines()) {
        println!(
            "cargo::error=agent-ebpf/cerco.bpf.o is older than its sources: \
             run `cargo xtask build-ebpf`"
        );
    }
    Ok(())
}
