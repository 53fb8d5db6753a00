//! What the dashboard can ask of a run in progress, and of whom.

use cerco_trace::Run;

/// Something for a supervisor to do to its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Permit what this event was denied.
    Allow {
        seq: u64,
    },
    Pause,
    Resume,
    Stop,
}

/// The way to the supervisors of runs.
pub trait Control: Send + Sync {
    /// Whether `run` has a supervisor on this host that takes orders from this process.
    fn reaches(&self, run: &Run) -> bool;

    /// Gives what the supervisor answered, or why the order wasn't carried out.
    fn send(&self, run: &Run, order: Order) -> Result<String, String>;
}
