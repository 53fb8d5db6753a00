//! Compiled tables, kept from one run to the next.
//!
//! A table's file is named by a hash of this program and of all that the compiler is given. Rules are
//! still read, and their links followed, at every start. So no change can leave a table in use that
//! it would have changed.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::overflow::Overflow;
use super::{Compiled, blanks, compile};
use crate::meaning::Meaning;

/// The latest are kept.
const MOST_TABLES: usize = 32;

/// Where a run's table is kept for the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCache {
    /// Whoever can write here decides what later runs may do, so no run may reach it.
    pub folder: PathBuf,
    /// The run's id. It is in the paths of the run's own files, and is left out of what is kept.
    pub run: String,
}

impl TableCache {
    /// [`compile`], unless that has been done before.
    pub(crate) fn compile(
        &self,
        rules: &[Meaning],
        marks: &[String],
    ) -> Result<Compiled, Overflow> {
        let for_this_run = || {
            let rules = blanks::leave_out(&self.run, rules)?;
            let key = key(&rules, marks).ok()?;
            let file = self.folder.join(key.to_hex().as_str());
            let mut compiled = read(&file, &key).or_else(|| {
                let compiled = compile(&rules, marks).ok()?;
                // A full or read-only home only makes the next start slower.
                let _ = self.save(&file, &key, &compiled);
                Some(compiled)
            })?;
            blanks::fill(&self.run, &mut compiled.table, std::mem::take(&mut compiled.blanks))?;
            Some(compiled)
        };
        for_this_run().map_or_else(|| compile(rules, marks), Ok)
    }

    fn save(&self, file: &Path, key: &blake3::Hash, compiled: &Compiled) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let kept = fs::read_dir(&self.folder)?.flatten();
        let mut kept = Vec::from_iter(
            kept.map(|it| (it.metadata().and_then(|it| it.modified()).ok(), it.path())),
        );
        kept.sort();
        kept.iter().rev().skip(MOST_TABLES - 1).for_each(|(_, old)| drop(fs::remove_file(old)));

        let body = postcard::to_stdvec(compiled).map_err(io::Error::other)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(blake3::keyed_hash(key.as_bytes(), &body).as_bytes())?;
        draft.write_all(&body)?;
        Ok(draft.persist(file).map(drop)?)
    }
}

/// None unless the file is whole, and is the one for `key`.
fn read(file: &Path, key: &blake3::Hash) -> Option<Compiled> {
    let bytes = fs::read(file).ok()?;
    let (hash, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::keyed_hash(key.as_bytes(), body) == *hash).then(|| postcard::from_bytes(body).ok())?
}

fn key(rules: &[Meaning], marks: &[String]) -> io::Result<blake3::Hash> {
    let program = fs::metadata("/proc/self/exe")?;
    let program =
        (program.dev(), program.ino(), program.size(), program.ctime(), program.ctime_nsec());
    let given = postcard::to_stdvec(&(program, rules, marks)).map_err(io::Error::other)?;
    Ok(blake3::hash(&given))
}
