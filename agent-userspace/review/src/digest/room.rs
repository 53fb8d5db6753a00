//! Keeps the lists of a digest within bounds.

use serde::{Deserialize, Serialize};

/// The bytes that a list has used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Room(usize);

impl Room {
    /// Takes room for an entry with `text` in it, if that leaves it within `kib`.
    pub(super) fn take(&mut self, text: &str, kib: usize) -> bool {
        let used = self.0 + text.len() + 48;
        if used <= kib << 10 {
            self.0 = used;
        }
        self.0 == used
    }
}
