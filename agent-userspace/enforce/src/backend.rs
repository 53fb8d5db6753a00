//! The ways to enforce file rules.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way to enforce file rules. The network is judged by the same programs in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Lsm,
    FmodRet,
    Portable,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod-ret",
            Self::Portable => "portable",
        })
    }
}

/// In an error's chain, it means that the backend is at fault, and a weaker one may work.
#[derive(Debug, thiserror::Error)]
#[error("unavailable")]
pub struct Unavailable;

impl Backend {
    /// Strongest first.
    pub const ALL: [Self; 3] = [Self::Lsm, Self::FmodRet, Self::Portable];

    /// Whether the kernel itself judges files, so that a running workload can be guarded too.
    pub fn in_kernel(self) -> bool {
        self != Self::Portable
    }
}
