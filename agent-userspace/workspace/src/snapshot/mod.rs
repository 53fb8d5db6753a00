//! Taking snapshots and comparing them.
//!
//! A snapshot is a tree of objects, as in git. Each entry also has the file's times, so the last
//! snapshot tells the next which files it needn't read.

mod compare;
mod limit;
mod list;
mod parallel;
mod save;
mod scan;

use anyhow::Result;
pub(crate) use compare::{Difference, compare, find};
pub(crate) use limit::weight;
pub(crate) use list::{describe, may_be_rebuilt};
pub(crate) use save::read_file;
pub use scan::{DEFAULT_LIMIT, Progress};
pub(crate) use scan::{Scan, Taken};

use crate::access::Access;

impl Scan<'_> {
    pub(crate) fn take(&self) -> Result<Taken> {
        let (access, mut taken) = (Access::new(self.top.clone()), Taken::default());
        let mut folders = list::list(self, &access, &mut taken)?;
        limit::fit(self, &mut folders, &mut taken)?;
        save::save(self, &access, folders, &mut taken)?;
        Ok(taken)
    }
}
