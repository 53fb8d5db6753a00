//! What the eBPF programs and their loader agree on. It may change with any build: a run only ever
//! meets the programs of the build that started it.

mod config;
pub mod probe;
mod record;
mod state;

pub use config::{Config, HEAD, Offsets, SYSCALLS, Syscall};
pub use record::{Attempt, Kind, Line, Name, Tail, verdict};
pub use state::{
    Anchor, AnchorKey, AnchorRole, Binding, BindingKey, LEVELS, MAX_NAMES, MAX_RUNS, MAX_STAGES,
    MadeKey, Maker, Origin, OriginKey, ProcessKey, Run, flag,
};

/// The dashboard sets this `TCP_USER_TIMEOUT`, in milliseconds, on its listening socket. The hooks
/// know it by that, so it needs no rights to be protected, from runs of any build.
pub const DASHBOARD_TIMEOUT: u32 = 3_600_517;
