//! The maps, shared by all runs, but for those that one file keeps to itself. A run's table and ring
//! are inner maps that user space makes.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, RingBuf};
use aya_ebpf::macros::btf_map;
use cerco_core::kernel::{
    Anchor, AnchorKey, Binding, BindingKey, Line, MAX_RUNS, MadeKey, Maker, Origin, OriginKey,
    ProcessKey, Run,
};
use cerco_core::table::WORDS;

const MAPPED: usize = BPF_F_MMAPABLE as usize;
const SPARSE: usize = BPF_F_NO_PREALLOC as usize;

/// The cgroup depths at which there are runs, a byte each.
#[btf_map]
pub static LEVELS: Array<u64, 1, MAPPED> = Array::new();

/// From a cgroup's id to its run's slot.
#[btf_map]
pub static SLOTS: HashMap<u64, u32, MAX_RUNS> = HashMap::new();

#[btf_map]
pub static RUNS: Array<Run, MAX_RUNS, MAPPED> = Array::new();

#[btf_map]
pub static TABLES: ArrayOfMaps<Array<[u32; WORDS], 1, MAPPED>, MAX_RUNS> = ArrayOfMaps::new();

#[btf_map]
pub static RINGS: ArrayOfMaps<RingBuf<(), { 1 << 16 }>, MAX_RUNS> = ArrayOfMaps::new();

#[btf_map]
pub static ANCHORS: HashMap<AnchorKey, Anchor, { 1 << 17 }, SPARSE> = HashMap::new();

/// From a filesystem that a run mounted afresh, or an IPC object that it made, to its cgroup id.
#[btf_map]
pub static PRIVATE: LruHashMap<u64, u64, { 1 << 14 }> = LruHashMap::new();

/// The names that runs have made, where that is tracked.
#[btf_map]
pub static MADE: HashMap<MadeKey, Maker, { 1 << 18 }, SPARSE> = HashMap::new();

/// Those that are just being made or removed. No hook sees that end, so they leave by age.
#[btf_map]
pub static CHANGING: LruHashMap<MadeKey, Maker, { 1 << 11 }> = LruHashMap::new();

/// Each process's program, and the stages of its exec.
#[btf_map]
pub static PROCESSES: HashMap<ProcessKey, Line, { 1 << 17 }, SPARSE> = HashMap::new();

#[btf_map]
pub static NAMES: HashMap<BindingKey, Binding, { 1 << 18 }, SPARSE> = HashMap::new();

#[btf_map]
pub static ORIGINS: LruHashMap<OriginKey, Origin, { 1 << 15 }> = LruHashMap::new();

/// The value behind a lookup.
#[inline(always)]
pub fn found<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a map's value until the program ends. Values that several tasks
    // write are changed only by whole words.
    pointer.map(|pointer| unsafe { &mut *pointer })
}
