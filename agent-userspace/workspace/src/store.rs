//! The folder in which one user's snapshots are kept. docs/undo.md describes its layout.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_linux::User;
use rustix::fs::FlockOperation;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::item::{Place, Version};
use crate::objects::Objects;
use crate::record::{Changes, Kind, Record};

/// The first byte of every file but an object.
const FORMAT: u8 = 1;

/// A lock that lasts until it is dropped.
pub(crate) type Lock = File;

pub struct Store {
    folder: PathBuf,
    pub(crate) objects: Objects,
}

pub(crate) fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("can't make {}", Place::from(path)))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.with_context(|| format!("can't read {}", Place::from(path)))?,
    };
    match bytes.split_first() {
        Some((&FORMAT, rest)) if let Ok(value) = postcard::from_bytes(rest) => Ok(Some(value)),
        Some((&format, _)) if format > FORMAT => bail!("a newer cerco wrote {}", Place::from(path)),
        _ => bail!("{} is damaged", Place::from(path)),
    }
}

/// Replaces the file in one step. If `is_durable`, it outlasts a power cut.
fn write(path: &Path, value: &impl Serialize, is_durable: bool) -> Result<()> {
    let write = || -> Result<()> {
        let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        postcard::to_io(&(FORMAT, value), BufWriter::new(draft.as_file()))?.flush()?;
        if is_durable {
            draft.as_file().sync_all()?;
        }
        Ok(draft.persist(path).map(drop).map_err(|error| error.error)?)
    };
    write().with_context(|| format!("can't write {}", Place::from(path)))
}

fn lock(path: &Path, operation: FlockOperation) -> io::Result<Lock> {
    let file = File::options().create(true).append(true).open(path)?;
    rustix::io::retry_on_intr(|| rustix::fs::flock(&file, operation))?;
    Ok(file)
}

fn boot() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl Store {
    /// Where `user` has it. No run can reach the folder that it is in.
    pub fn folder_of(user: &User) -> PathBuf {
        user.record_folder().join("snapshots")
    }

    /// Makes it if need be. Only its owner may open it, since all that it does is done as them.
    pub fn open(folder: &Path) -> Result<Self> {
        make_folder(folder)?;
        let folder = folder.canonicalize()?;
        let is_own = fs::metadata(&folder)?.uid() == rustix::process::geteuid().as_raw();
        ensure!(is_own, "{} is another user's", Place(folder));
        ["objects", "records", "latest"].iter().try_for_each(|it| make_folder(&folder.join(it)))?;
        Ok(Self { objects: Objects::open(folder.join("objects"))?, folder })
    }

    /// The same, unless there is none.
    pub fn existing(folder: &Path) -> Result<Option<Self>> {
        folder.exists().then(|| Self::open(folder)).transpose()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn record_folder(&self, id: &str) -> PathBuf {
        self.path("records").join(id)
    }

    /// Keeps objects from being removed. Hold it from reading or adding one until a record names it.
    pub(crate) fn hold(&self) -> io::Result<Lock> {
        lock(&self.path("lock"), FlockOperation::LockShared)
    }

    pub(crate) fn hold_alone(&self, waits: bool) -> io::Result<Lock> {
        use FlockOperation::*;
        lock(&self.path("lock"), if waits { LockExclusive } else { NonBlockingLockExclusive })
    }

    /// Held by whoever changes the user's files, or a record whose run has ended.
    pub(crate) fn take_turn(&self) -> io::Result<Lock> {
        lock(&self.path("turn"), FlockOperation::LockExclusive)
    }

    /// Starts a record. It is in progress while the lock is held.
    pub(crate) fn claim(&self, id: &str) -> Result<Lock> {
        make_folder(&self.record_folder(id))?;
        Ok(lock(&self.record_folder(id).join("lock"), FlockOperation::LockExclusive)?)
    }

    pub(crate) fn is_in_progress(&self, id: &str) -> bool {
        let file = File::open(self.record_folder(id).join("lock"));
        file.is_ok_and(|file| {
            rustix::fs::flock(file, FlockOperation::NonBlockingLockShared).is_err()
        })
    }

    /// The record with this id.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        // The id becomes part of a path.
        let is_id = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if is_id { read(&self.record_folder(id).join("record")) } else { Ok(None) }
    }

    pub(crate) fn write_record(&self, record: &Record) -> Result<()> {
        let is_durable = matches!(record.kind, Kind::Restore(_));
        write(&self.record_folder(&record.id).join("record"), record, is_durable)
    }

    pub(crate) fn ids(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path("records"))?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    /// All that can be read, newest first.
    pub fn records(&self) -> io::Result<Vec<Record>> {
        let mut all = Vec::from_iter(self.ids()?.iter().filter_map(|id| self.record(id).ok()?));
        all.sort_by_key(|record| std::cmp::Reverse(record.started));
        Ok(all)
    }

    pub(crate) fn changes(&self, id: &str) -> Result<Option<Changes>> {
        read(&self.record_folder(id).join("changes"))
    }

    pub(crate) fn write_changes(&self, record: &Record, changes: &Changes) -> Result<()> {
        let is_durable = matches!(record.kind, Kind::Restore(_));
        write(&self.record_folder(&record.id).join("changes"), changes, is_durable)
    }

    fn latest_file(&self, root: &Path) -> PathBuf {
        self.path("latest").join(&blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..32])
    }

    /// The last snapshot in one of the files in `latest`, and whether the machine has restarted since.
    pub(crate) fn latest_in(file: &Path) -> (Version, bool) {
        let found: Option<(Vec<u8>, Version)> = read(file).ok().flatten();
        found.map_or((None, false), |(taken_in, version)| (version, taken_in != boot()))
    }

    pub(crate) fn latest(&self, root: &Path) -> (Version, bool) {
        Self::latest_in(&self.latest_file(root))
    }

    pub(crate) fn set_latest(&self, root: &Path, version: &Version) -> Result<()> {
        write(&self.latest_file(root), &(boot(), version), false)
    }

    /// Adds a byte to a file for each mebibyte, which tells when to tidy with no lock and no sum.
    pub(crate) fn note_growth(&self, bytes: u64) {
        let file = File::options().create(true).append(true).open(self.path("growth"));
        let _ = file.and_then(|mut file| file.write_all(&vec![0; (bytes >> 20) as usize]));
    }
}
