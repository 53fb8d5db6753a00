//! Files and folder listings, each kept once under the hash of its bytes.
//!
//! Nothing is synced as it is added. An object that a kill or a power cut left short is told by its
//! size, and written again.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::item::{Digest, Tree};

/// A file up to this size is read into memory.
pub(crate) const SMALL: u64 = 1 << 20;

pub(crate) struct Objects {
    path: PathBuf,
    folder: OwnedFd,
}

fn name(digest: &Digest) -> String {
    let hex = data_encoding::HEXLOWER.encode(digest);
    format!("{}/{}", &hex[..2], &hex[2..])
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its saved copy is missing or damaged")
}

/// Copies `from`, and gives its hash and length.
pub(crate) fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<(Digest, u64)> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), [0; 1 << 16]);
    while let length @ 1.. = from.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
    Ok((hasher.finalize().into(), hasher.count()))
}

impl Objects {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { folder: File::open(&path)?.into(), path })
    }

    pub(crate) fn has(&self, digest: &Digest, size: u64) -> bool {
        let stat = rustix::fs::statat(&self.folder, name(digest), AtFlags::empty());
        stat.is_ok_and(|stat| stat.st_size as u64 == size)
    }

    /// Does `add`, and again if the folder of `name` had to be made first.
    fn in_place<T>(&self, name: &str, add: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
        add().or_else(|errno| match errno {
            Errno::NOENT => (rustix::fs::mkdirat(&self.folder, &name[..2], Mode::RWXU), add()).1,
            _ => Err(errno),
        })
    }

    pub(crate) fn add(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = blake3::hash(bytes).into();
        let name = name(&digest);
        let open = |flags| {
            let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
            rustix::fs::openat(&self.folder, &name, flags, Mode::RUSR | Mode::WUSR)
        };
        // Two runs that write one object at once write the same bytes.
        let file = match self.in_place(&name, || open(OFlags::EXCL)) {
            Err(Errno::EXIST) if self.has(&digest, bytes.len() as u64) => return Ok(digest),
            Err(Errno::EXIST) => open(OFlags::empty())?,
            opened => opened?,
        };
        File::from(file).write_all(bytes).map(|()| digest)
    }

    /// Adds the first `size` bytes of a large file, and gives their hash and number.
    pub(crate) fn add_file(&self, file: &File, size: u64) -> io::Result<(Digest, u64)> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        let added = match rustix::fs::ioctl_ficlone(draft.as_file(), file) {
            Ok(()) => copy_hashing(draft.as_file(), io::sink())?,
            Err(_) => copy_hashing(file.take(size), draft.as_file())?,
        };
        let name = name(&added.0);
        self.in_place(&name, || {
            rustix::fs::renameat(rustix::fs::CWD, draft.path(), &self.folder, &name)
        })?;
        draft.disable_cleanup(true);
        Ok(added)
    }

    pub(crate) fn file(&self, digest: &Digest) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        match rustix::fs::openat(&self.folder, name(digest), flags, Mode::empty()) {
            Err(Errno::NOENT) => Err(damaged()),
            opened => Ok(opened?.into()),
        }
    }

    pub(crate) fn read(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(digest)?.read_to_end(&mut bytes)?;
        if blake3::hash(&bytes) == *digest { Ok(bytes) } else { Err(damaged()) }
    }

    /// Fills the empty file `to` with an object, which it checks.
    pub(crate) fn copy_to(&self, digest: &Digest, mut to: &File) -> io::Result<()> {
        let from = self.file(digest)?;
        let (found, _) = match rustix::fs::ioctl_ficlone(to, &from) {
            Ok(()) => to.rewind().and_then(|()| copy_hashing(&from, io::sink()))?,
            Err(_) => copy_hashing(&from, to)?,
        };
        if found == *digest { Ok(()) } else { Err(damaged()) }
    }

    pub(crate) fn add_tree(&self, tree: &Tree) -> io::Result<Digest> {
        self.add(&postcard::to_stdvec(tree).map_err(io::Error::other)?)
    }

    pub(crate) fn tree(&self, digest: &Digest) -> io::Result<Tree> {
        postcard::from_bytes(&self.read(digest)?).map_err(|_| damaged())
    }

    /// Waits until these objects would outlast a power cut.
    pub(crate) fn sync(&self, digests: &[Digest]) -> io::Result<()> {
        if digests.len() > 100 {
            return Ok(rustix::fs::syncfs(&self.folder)?);
        }
        digests.iter().try_for_each(|digest| self.file(digest)?.sync_all())
    }

    /// The bytes that its filesystem has free.
    pub(crate) fn free_space(&self) -> io::Result<u64> {
        let about = rustix::fs::fstatvfs(&self.folder)?;
        // Some filesystems don't count.
        Ok(if about.f_blocks == 0 { u64::MAX } else { about.f_bavail * about.f_frsize })
    }

    /// Removes every object that isn't `wanted`, and gives the bytes freed. Nothing may be adding any.
    pub(crate) fn retain(&self, wanted: impl Fn(&Digest) -> bool) -> io::Result<u64> {
        let remove = |path: &Path| {
            let size = fs::metadata(path)?.len();
            fs::remove_file(path).map(|()| size)
        };
        let mut freed = 0;
        for group in fs::read_dir(&self.path)? {
            let group = group?;
            if !group.file_type()?.is_dir() {
                freed += remove(&group.path())?;
                continue;
            }
            // A scratch folder that a kill left.
            if group.file_name().len() != 2 {
                crate::access::remove_tree(&group.path())?;
                continue;
            }
            for object in fs::read_dir(group.path())? {
                let object = object?;
                let hex = [group.file_name(), object.file_name()].join("".as_ref());
                let digest = blake3::Hash::from_hex(hex.as_encoded_bytes());
                if !digest.is_ok_and(|digest| wanted(digest.as_bytes())) {
                    freed += remove(&object.path())?;
                }
            }
        }
        Ok(freed)
    }
}
