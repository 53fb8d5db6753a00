//! The interface between the supervisor and a backend.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cerco_git::Guard;

use crate::ask::Asker;

use crate::diversion::Diversion;

/// One run's rules, in force.
///
/// The supervisor sets a table, and forks. The child calls [`Self::confine`], is admitted, and tries
/// operations that must fail. Only after [`Self::end_proof`] does the table decide anything for it.
pub trait Enforcer: Send + Sync {
    /// Puts a policy in force, in one step. The table's header has its version.
    fn set_table(&self, table: &[u32]) -> Result<()>;

    /// Confines the calling process, and all that it starts. It is called once, between `fork` and
    /// `exec`, with `no_new_privs` set.
    fn confine(&self) -> io::Result<()>;

    /// Makes the confined process `pid` the run's first. Everything that it tries is denied, and
    /// nothing is recorded.
    fn admit(&self, pid: u32) -> Result<()>;

    /// Fails unless it was this enforcer that denied what the process tried.
    fn end_proof(&self, pid: u32) -> Result<()>;

    /// Holds the calls that only lack a permit until `asker` has an answer, if this backend can.
    fn ask_through(&self, _asker: Option<Asker>) {}

    /// Has it carry out those changes of git's that `guard` vouches for, if it can see them in time.
    /// Call it before the run has a process.
    fn help_git(&self, _guard: Arc<Guard>) {}

    /// The same for the renames that `diversions` can take.
    fn divert(&self, _diversions: Vec<Diversion>) {}

    /// Treats these names in shared folders as if the run had made them.
    fn adopt(&self, paths: &[PathBuf]) -> Result<()>;

    /// Those of `paths` that the run made, if they are in a shared folder or are called `.git`.
    fn made_among(&self, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>>;

    /// Whether the run has made any `.git`.
    fn has_made_repository(&self) -> Result<bool>;
}
