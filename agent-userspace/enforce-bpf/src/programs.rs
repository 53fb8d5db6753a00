//! The shared programs and maps, opened from their pins.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};
use aya_obj::generated::bpf_attach_type::{self, *};
use cerco_core::kernel::{
    Anchor, AnchorKey, Binding, BindingKey, Line, MAX_RUNS, MadeKey, Maker, Origin, OriginKey,
    ProcessKey, Run,
};

use crate::bpf::{Map, Mapping, Program};

const CGROUP_PROGRAMS: [(&str, bpf_attach_type); 15] = [
    ("sock_create", BPF_CGROUP_INET_SOCK_CREATE),
    ("connect4", BPF_CGROUP_INET4_CONNECT),
    ("connect6", BPF_CGROUP_INET6_CONNECT),
    ("sendmsg4", BPF_CGROUP_UDP4_SENDMSG),
    ("sendmsg6", BPF_CGROUP_UDP6_SENDMSG),
    ("recvmsg4", BPF_CGROUP_UDP4_RECVMSG),
    ("recvmsg6", BPF_CGROUP_UDP6_RECVMSG),
    ("getpeername4", BPF_CGROUP_INET4_GETPEERNAME),
    ("getpeername6", BPF_CGROUP_INET6_GETPEERNAME),
    ("bind4", BPF_CGROUP_INET4_BIND),
    ("bind6", BPF_CGROUP_INET6_BIND),
    ("post_bind4", BPF_CGROUP_INET4_POST_BIND),
    ("post_bind6", BPF_CGROUP_INET6_POST_BIND),
    ("egress", BPF_CGROUP_INET_EGRESS),
    ("ingress", BPF_CGROUP_INET_INGRESS),
];

/// `agent-ebpf/programs/src/maps.rs` says what each map is for.
pub(crate) struct Programs {
    pins: PathBuf,
    pub(crate) levels: Mapping,
    pub(crate) slots: Map<u64, u32>,
    runs: Mapping,
    /// These two take an inner map's descriptor, and give its id.
    pub(crate) tables: Map<u32, u32>,
    pub(crate) rings: Map<u32, u32>,
    pub(crate) anchors: Map<AnchorKey, Anchor>,
    pub(crate) processes: Map<ProcessKey, Line>,
    pub(crate) made: Map<MadeKey, Maker>,
    pub(crate) names: Map<BindingKey, Binding>,
    pub(crate) origins: Map<OriginKey, Origin>,
    pub(crate) learn_host: Program,
    pub(crate) learn_anchor: Program,
    /// `check_exec` and `confirm_exec`, which only the portable backend has.
    pub(crate) exec: Option<(Program, Program)>,
}

impl Programs {
    pub(crate) fn open(pins: PathBuf) -> Result<Self> {
        let map = |name| pins.join("maps").join(name);
        let program = |name| Program::pinned(&pins.join("programs").join(name));
        let open = || -> io::Result<Self> {
            let runs = Map::<u32, Run>::pinned(&map("RUNS"))?;
            Ok(Self {
                pins: pins.clone(),
                levels: Mapping::new(&Map::<u32, u64>::pinned(&map("LEVELS"))?, 0, 8, true)?,
                slots: Map::pinned(&map("SLOTS"))?,
                runs: Mapping::new(&runs, 0, MAX_RUNS * size_of::<Run>(), true)?,
                tables: Map::pinned(&map("TABLES"))?,
                rings: Map::pinned(&map("RINGS"))?,
                anchors: Map::pinned(&map("ANCHORS"))?,
                processes: Map::pinned(&map("PROCESSES"))?,
                made: Map::pinned(&map("MADE"))?,
                names: Map::pinned(&map("NAMES"))?,
                origins: Map::pinned(&map("ORIGINS"))?,
                learn_host: program("learn_host")?,
                learn_anchor: program("learn_anchor")?,
                exec: program("check_exec").ok().zip(program("confirm_exec").ok()),
            })
        };
        open().with_context(|| format!("can't open the programs pinned in {}", pins.display()))
    }

    /// The word at `offset` in a slot's [`Run`].
    pub(crate) fn run_word(&self, slot: u32, offset: usize) -> &AtomicU64 {
        self.runs.word(slot as usize * size_of::<Run>() + offset)
    }

    pub(crate) fn program(&self, name: &str) -> io::Result<Program> {
        Program::pinned(&self.pins.join("programs").join(name))
    }

    pub(crate) fn attach(&self, cgroup: &impl AsFd) -> Result<()> {
        CGROUP_PROGRAMS.into_iter().try_for_each(|(name, kind)| {
            self.program(name)?
                .attach(cgroup, kind)
                .with_context(|| format!("can't attach {name} to the cgroup"))
        })
    }

    /// Detaches whichever programs the cgroup has.
    pub(crate) fn detach(&self, cgroup: &impl AsFd) {
        for (name, kind) in CGROUP_PROGRAMS {
            let _ = self.program(name).and_then(|program| program.detach(cgroup, kind));
        }
    }

    /// The security hooks that the kernel could skip.
    pub(crate) fn hooks(&self) -> io::Result<Vec<Program>> {
        std::fs::read_dir(self.pins.join("hooks"))?
            .map(|hook| Program::pinned(&hook?.path()))
            .collect()
    }

    /// Held by the one helper that reads the programs' log.
    pub(crate) fn claim_log(&self) -> Option<std::fs::File> {
        std::fs::File::open(&self.pins).ok().filter(|pins| pins.try_lock().is_ok())
    }
}
