//! Digests of the files that go into `cerco.bpf.o`.
//!
//! `cargo xtask build-ebpf` writes them beside the object, and `enforce-bpf`'s build script compares.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Where the listing is kept, in `agent-ebpf`.
pub(crate) const LISTING: &str = "cerco.bpf.sources";

/// The files and folders that are compiled, in `agent-ebpf`.
pub(crate) const INPUTS: [&str; 5] =
    ["core/Cargo.toml", "core/src", "programs/Cargo.lock", "programs/Cargo.toml", "programs/src"];

const USER_SPACE_ONLY: &str = "core/src/user";

/// A line for each source under `agent_ebpf`: its digest and its name.
pub(crate) fn listing(agent_ebpf: &Path) -> io::Result<String> {
    let mut pending: Vec<PathBuf> = INPUTS.iter().map(PathBuf::from).collect();
    let mut files = Vec::new();
    while let Some(name) = pending.pop() {
        let path = agent_ebpf.join(&name);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                let child = name.join(entry?.file_name());
                if agent_ebpf.join(&child).is_dir() || child.extension() == Some("rs".as_ref()) {
                    pending.push(child);
                }
            }
        } else if !name.starts_with(USER_SPACE_ONLY) {
            files.push((name, digest(&fs::read(path)?)));
        }
    }
    files.sort();
    Ok(files.iter().map(|(name, digest)| format!("{digest:016x} {}\n", name.display())).collect())
}

/// FNV-1a, which is enough to notice an edit. Rebuilding the object is what proves it genuine.
fn digest(text: &[u8]) -> u64 {
    // Git may be set to check files out with CRLF.
    let bytes = text.iter().filter(|&&byte| byte != b'\r');
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
