//! What a run may have signed, and by whom.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::host_key::KnownKeys;

/// All that the run's agent needs to know. It holds nothing secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    /// The sockets of the agents that hold the keys.
    pub(crate) agents: Vec<PathBuf>,
    pub(crate) logins: Vec<Login>,
    /// The one key that signs for git.
    pub(crate) signing_key: Option<Vec<u8>>,
}

/// The right to log in to one host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) host: String,
    /// Without one, any account will do.
    pub(crate) account: Option<String>,
    pub(crate) known: KnownKeys,
    /// Those that the user's settings name for it, in their order.
    pub(crate) keys: Vec<Vec<u8>>,
    /// The agent whose every key may be tried too.
    pub(crate) any_key_of: Option<usize>,
}

impl Login {
    pub(crate) fn may_use(&self, agent: usize, key: &[u8]) -> bool {
        self.any_key_of == Some(agent) || self.keys.iter().any(|own| own == key)
    }
}
