//! What can go wrong in reviewing a run.

/// The result of reviewing a run.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run could not be reviewed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] cerco_trace::Error),
    #[error("the run's own policy no longer loads: {0}")]
    Policy(cerco_policy::Error),
    #[error("the learned policy would not load: {0}")]
    Learned(cerco_policy::Error),
    #[error(transparent)]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Export(String),
}
