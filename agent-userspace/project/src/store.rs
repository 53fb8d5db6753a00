//! What the user has trusted, kept where no run can reach.
//!
//! The record of `/a/b/cerco.toml` is `~/.config/cerco/trusted/a/b/cerco.toml`, so those beneath a
//! workspace are found without reading the others.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// A `cerco.toml`, and all else that gives it its meaning.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub text: String,
    /// The text of each policy file.
    pub policies: BTreeMap<PathBuf, String>,
    /// Where each path that it hands in leads.
    pub places: BTreeMap<PathBuf, PathBuf>,
}

/// One user's records.
pub struct Store {
    folder: PathBuf,
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Store {
    /// That of the user with this home.
    pub fn of(home: &Path) -> Self {
        Self { folder: home.join(".config/cerco/trusted") }
    }

    fn place(&self, path: &Path) -> PathBuf {
        self.folder.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// What the file at `path` was when it was last trusted.
    pub fn record(&self, path: &Path) -> Result<Option<Record>> {
        let place = self.place(path);
        match fs::read(&place) {
            Err(error) if is_absent(&error) => Ok(None),
            // A damaged record matches no file, so that needs trust again.
            read => Ok(Some(
                serde_json::from_slice(
                    &read.with_context(|| format!("can't read {}", place.display()))?,
                )
                .unwrap_or_default(),
            )),
        }
    }

    /// Trusts the file at `path` for as long as it matches `record`.
    pub fn trust(&self, path: &Path, record: &Record) -> Result<()> {
        let place = self.place(path);
        let write = || -> Result<()> {
            make_folder(&place.with_file_name(""))?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(&serde_json::to_vec(record)?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&place).map(drop)?)
        };
        write().with_context(|| format!("can't write {}", place.display()))
    }

    /// False if it wasn't trusted.
    pub fn forget(&self, path: &Path) -> Result<bool> {
        let place = self.place(path);
        match fs::remove_file(&place) {
            Err(error) if is_absent(&error) => Ok(false),
            removed => {
                removed.map(|()| true).with_context(|| format!("can't remove {}", place.display()))
            }
        }
    }

    /// The trusted files in `folder` and below it.
    pub(crate) fn beneath(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            let place = self.place(&folder);
            let entries = match fs::read_dir(&place) {
                Err(error) if is_absent(&error) => continue,
                listed => listed.with_context(|| format!("can't list {}", place.display()))?,
            };
            for entry in entries {
                let entry = entry?;
                let list = if entry.file_type()?.is_dir() { &mut folders } else { &mut found };
                list.push(folder.join(entry.file_name()));
            }
        }
        Ok(found)
    }

    /// Held by whoever changes a file and its record together.
    pub(crate) fn lock(&self) -> Result<File> {
        let lock = || {
            make_folder(&self.folder)?;
            File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder))
        };
        lock().with_context(|| format!("can't use {}", self.folder.display()))
    }

    /// Held by whoever compares a file with its record.
    pub(crate) fn lock_shared(&self) -> Option<File> {
        File::open(&self.folder).ok().filter(|folder| folder.lock_shared().is_ok())
    }
}
