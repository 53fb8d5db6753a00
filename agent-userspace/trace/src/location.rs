//! Where a trace lives, and who may read it.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lsetxattr, mknodat};
use rustix::io::Errno;
use rustix::process::{geteuid, getuid};

use crate::{Error, Result};

const STATE: &str = "/var/lib/cerco";
const ACL: &str = "system.posix_acl_access";

/// The folder of the signing key and the default traces.
pub fn state_folder() -> PathBuf {
    let named = env::var_os("CERCO_STATE_DIR").filter(|folder| !folder.is_empty());
    named.map_or_else(|| STATE.into(), PathBuf::from)
}

/// The file of a trace, and where its key is.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: PathBuf,
    /// The folder of the signing key.
    pub state: PathBuf,
    /// The user who may read a new trace, besides its owner.
    pub reader: u32,
}

impl Location {
    /// The trace in `file`, or else the default one of the user who typed the command.
    pub fn find(file: Option<PathBuf>) -> Self {
        let caller = || env::var("SUDO_UID").ok()?.parse().ok();
        let reader = geteuid().is_root().then(caller).flatten().unwrap_or(getuid().as_raw());
        let usual = Self::in_folder(state_folder(), reader);
        Self { file: file.unwrap_or(usual.file), ..usual }
    }

    /// The default trace of the user `reader`, whatever the environment says.
    pub fn default_for(reader: u32) -> Self {
        Self::in_folder(STATE.into(), reader)
    }

    pub(crate) fn in_folder(state: PathBuf, reader: u32) -> Self {
        Self { file: state.join(reader.to_string()).join("trace.db"), state, reader }
    }

    /// Whether this host's key must have signed it, as it lies in this host's state folder.
    pub(crate) fn is_local(&self) -> bool {
        let real = |path: &Path| fs::canonicalize(path).ok();
        let folder = real(&self.file).and_then(|file| Some(file.parent()?.parent()?.to_owned()));
        folder.is_some() && folder == real(&self.state)
    }

    /// Fails if the name can't be that of a trace, whatever the file holds.
    pub fn check(&self) -> Result<()> {
        let name = self.file.as_os_str().as_encoded_bytes();
        let is_folder =
            matches!(name.rsplit(|&byte| byte == b'/').next(), Some(b"" | b"." | b".."));
        let fault = match fs::symlink_metadata(&self.file) {
            _ if is_folder || self.file.is_dir() => "it is a folder; name a file in it with --db",
            Ok(file) if file.is_symlink() => "it is a link; name the file itself with --db",
            Ok(file) if !file.is_file() => "it is not a regular file; name another with --db",
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::file(&self.file)(error));
            }
            _ => return Ok(()),
        };
        Err(Error::file(&self.file)(io::Error::other(fault)))
    }

    /// The file, and those that SQLite and cerco keep beside it.
    pub fn files(file: &Path) -> [PathBuf; 5] {
        ["", "-wal", "-shm", "-journal", "-reserve"].map(|suffix| companion(file, suffix))
    }

    /// What making the trace would make: its files, then its folders from the inside out.
    pub fn missing(&self) -> Vec<PathBuf> {
        let is_missing = |path: &PathBuf| fs::symlink_metadata(path).is_err();
        if !is_missing(&self.file) {
            return vec![];
        }
        let folders = self.file.ancestors().skip(1).map(Path::to_owned);
        Self::files(&self.file).into_iter().chain(folders).filter(is_missing).collect()
    }

    /// Makes the file and its folder if need be, and returns a path without links in its folder.
    pub(crate) fn create(&self) -> Result<PathBuf> {
        self.check()?;
        let file = std::path::absolute(&self.file).map_err(Error::file(&self.file))?;
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
            return Err(Error::NotATrace(file));
        };
        if folder == self.state.join(self.reader.to_string()) {
            make_folder(folder, 0o700)?;
            self.let_read(folder, 0o7, 0o5);
        } else {
            make_folder(folder, 0o755)?;
        }
        let file = fs::canonicalize(folder).map_err(Error::file(folder))?.join(name);
        // Not `open`: closing a descriptor would drop this process's SQLite locks on the file.
        match mknodat(CWD, &file, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0) {
            Ok(()) => self.let_read(&file, 0o6, 0o4),
            Err(Errno::EXIST) => {}
            Err(error) => return Err(Error::file(&file)(error)),
        }
        Ok(file)
    }

    /// Gives the reader, and nobody else, `rights` through an access control list.
    fn let_read(&self, path: &Path, owner_rights: u16, rights: u16) {
        const NOBODY: u32 = u32::MAX;
        if self.reader == geteuid().as_raw() {
            return;
        }
        // Version 2, then the owner, the named user, the group, the mask and others.
        let mut list = 2_u32.to_le_bytes().to_vec();
        let entries = [
            (0x01_u16, owner_rights, NOBODY),
            (0x02, rights, self.reader),
            (0x04, 0, NOBODY),
            (0x10, rights, NOBODY),
            (0x20, 0, NOBODY),
        ];
        for (tag, rights, id) in entries {
            list.extend(
                [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat(),
            );
        }
        if let Err(error) = lsetxattr(path, ACL, &list, XattrFlags::empty()) {
            let path = path.display();
            log::warn!("reading {path} will need sudo: it can't have an access list ({error})");
        }
    }
}

/// A file beside the trace, such as SQLite's write-ahead log (`-wal`) or its index (`-shm`).
pub(crate) fn companion(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Lets whoever can read `file` read its log too. SQLite copies only the mode.
pub(crate) fn share_companions(file: &Path) -> Result<()> {
    let mut list = [0; 1024];
    let Ok(length) = lgetxattr(file, ACL, &mut list) else { return Ok(()) };
    for path in ["-wal", "-shm"].map(|suffix| companion(file, suffix)) {
        lsetxattr(&path, ACL, &list[..length], XattrFlags::empty()).map_err(Error::file(&path))?;
    }
    Ok(())
}

/// Makes a folder, if need be, with `mode` whatever the umask.
pub(crate) fn make_folder(folder: &Path, mode: u32) -> Result<()> {
    if let Some(parent) = folder.parent().filter(|parent| !parent.as_os_str().is_empty())
        && !parent.exists()
    {
        make_folder(parent, 0o755)?;
    }
    match DirBuilder::new().mode(mode).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made
            .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(mode)))
            .map_err(Error::file(folder)),
    }
}
