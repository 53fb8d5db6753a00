//! A file that a run may not replace, but whose additions can be saved in another.

use std::path::PathBuf;

/// Saves what the second text adds to the first. False if it does anything else, or that failed.
pub type Save = Box<dyn Fn(&[u8], &[u8]) -> bool + Send + Sync>;

/// The paths are real ones.
pub struct Diversion {
    pub from: PathBuf,
    /// The run must be allowed to write this, so it gains nothing.
    pub to: PathBuf,
    pub save: Save,
}
