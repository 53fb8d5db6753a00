//! Work in a folder whose content a run may change at any moment.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// No file of settings is larger.
const MAX_TEXT: u64 = 64 << 20;

/// An open folder. No name is followed through a link, and only regular files are opened.
pub(crate) struct Folder(OwnedFd);

impl Folder {
    const FLAGS: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

    /// `path` is followed, so no run may be able to change it.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, Self::FLAGS, Mode::empty())?))
    }

    /// The folder at the relative `path`.
    pub(crate) fn child(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        path.as_ref().iter().try_fold(Self(self.0.try_clone()?), |folder, name| folder.enter(name))
    }

    /// [`Self::child`], making what is missing, in place of any link on the way.
    pub(crate) fn make(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        path.as_ref().iter().try_fold(Self(self.0.try_clone()?), |folder, name| {
            folder.enter(name).or_else(|_| {
                if folder.target(name).is_some() {
                    folder.remove(name)?;
                }
                match fs::mkdirat(&folder.0, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => folder.enter(name),
                    Err(error) => Err(error.into()),
                }
            })
        })
    }

    fn enter(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, name, Self::FLAGS | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Its entries, read as they are asked for.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (OsString, FileType)> + '_ {
        let entries = Dir::read_from(&self.0).into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => FileType::from_raw_mode(self.stat(name)?.st_mode),
                kind => kind,
            };
            (name != "." && name != "..").then(|| (name.to_owned(), kind))
        })
    }

    pub(crate) fn stat(&self, name: &OsStr) -> Option<Stat> {
        fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// Where the link `name` leads.
    pub(crate) fn target(&self, name: &OsStr) -> Option<PathBuf> {
        let target = fs::readlinkat(&self.0, name, Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    /// Leaves alone whatever has the name already.
    pub(crate) fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        match fs::symlinkat(target, &self.0, name) {
            Err(Errno::EXIST) => Ok(()),
            result => Ok(result?),
        }
    }

    pub(crate) fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    /// Fails unless it is empty.
    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    pub(crate) fn file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let careful = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        regular(fs::openat(&self.0, name, flags | careful, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(crate) fn read(&self, name: &OsStr) -> Option<String> {
        text(self.file(name, OFlags::RDONLY).ok()?)
    }

    pub(crate) fn write(&self, name: &OsStr, text: &str) -> io::Result<()> {
        self.replace(name, |file| file.write_all(text.as_bytes()))
    }

    /// Puts a new file in the place of `name`, whole or not at all. So another name of the old file
    /// is never written through.
    pub(crate) fn replace(
        &self,
        name: &OsStr,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = OsString::from(format!(".cerco-{}", rustix::thread::gettid().as_raw_pid()));
        let _ = self.remove(&draft);
        let mut file = self.file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let done = fill(&mut file).and_then(|()| Ok(fs::renameat(&self.0, &draft, &self.0, name)?));
        done.inspect_err(|_| drop(self.remove(&draft)))
    }
}

/// One of the user's own files, which may be a link.
pub(crate) fn read_users(path: &Path) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    text(regular(fs::open(path, flags, Mode::empty()).ok()?.into()).ok()?)
}

fn regular(file: File) -> io::Result<File> {
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

/// Without a byte order mark.
fn text(file: File) -> Option<String> {
    let mut bytes = Vec::new();
    (file.metadata().ok()?.len() <= MAX_TEXT).then_some(())?;
    file.take(MAX_TEXT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).into())
}
