//! Noticing that an open `.env` file has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::dotenv::fingerprint;
use crate::survey::Found;

/// The open files, as they were at one time.
pub struct Look {
    pub time: SystemTime,
    contents: BTreeMap<PathBuf, String>,
}

impl Look {
    pub fn take(found: &Found) -> Self {
        let (time, open) = (SystemTime::now(), found.open_dotenv.iter());
        Self {
            time,
            contents: open.filter_map(|it| Some((it.clone(), fingerprint(it)?))).collect(),
        }
    }

    /// Those that have something else in them than they had `earlier`.
    pub fn changed_since(&self, earlier: &Self) -> Vec<PathBuf> {
        let changed =
            self.contents.iter().filter(|(path, now)| earlier.contents.get(*path) != Some(now));
        changed.map(|(path, _)| path.clone()).collect()
    }
}
