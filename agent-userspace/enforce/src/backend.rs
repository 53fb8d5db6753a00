//! The ways to enforce rules.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way to enforce rules. All but `Rootless` judge the network with the same eBPF programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Lsm,
    FmodRet,
    Portable,
    Rootless,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod-ret",
            Self::Portable => "portable",
            Self::Rootless => "rootless",
        })
    }
}

/// In an error's chain, it means that the backend is at fault, and a weaker one may work.
#[derive(Debug, thiserror::Error)]
#[error("unavailable")]
pub struct Unavailable;

impl Backend {
    /// Strongest first.
    pub const ALL: [Self; 4] = [Self::Lsm, Self::FmodRet, Self::Portable, Self::Rootless];

    /// Whether the kernel itself judges files, so that a running workload can be guarded too.
    pub fn in_kernel(self) -> bool {
        matches!(self, Self::Lsm | Self::FmodRet)
    }
}
