//! Policy text, and reading it from files as people save them.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{Error, limits};

/// Where a text came from, which says how far it is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// A preset or a generated rule. The tests validate these, so a run doesn't pay for it.
    Cerco,
    User,
    /// The machine's own rules, which a user can't drop.
    Administrator,
    /// The text of an earlier policy, with its literals already absolute.
    Bound,
}

impl Origin {
    pub(super) fn is_handwritten(self) -> bool {
        matches!(self, Self::User | Self::Administrator)
    }
}

#[derive(Clone)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
    pub(super) origin: Origin,
    /// What `.` means in it, if not the workspace.
    pub(super) folder: Option<PathBuf>,
}

impl Source {
    pub(super) fn new(name: impl Into<String>, text: &str, origin: Origin) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text, origin, folder: None }
    }

    pub(super) fn read(path: &Path, origin: Origin) -> Result<Self, Error> {
        let text = read_text(path)?;
        Ok(Self::new(path.to_string_lossy(), &text, origin))
    }

    pub(super) fn locate(&self, error: Error, span: Range<usize>) -> Error {
        error.at(&self.name, &self.text, span)
    }
}

pub(super) fn too_large(name: &str) -> Error {
    Error::new(format!("{name} takes the policy past {} MiB", limits::SOURCE_BYTES >> 20))
        .hint("name folders and patterns rather than single files")
}

/// Fails if the file at `path` has brought a policy's files to too many `bytes`.
pub fn check_size(path: &Path, bytes: usize) -> Result<(), Error> {
    if bytes > limits::SOURCE_BYTES { Err(too_large(&path.to_string_lossy())) } else { Ok(()) }
}

pub(super) fn too_large_once_bound() -> Error {
    let limit = limits::BOUND_BYTES >> 20;
    Error::new(format!("with its paths made absolute, the policy is larger than {limit} MiB"))
        .hint("name folders and patterns rather than single files")
}

/// Reads a file as policy files are read: up to their size limit, naming a wrong encoding.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read_opened(path, &File::open(path).map_err(|error| unreadable(path, &error))?)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(format!("can't read {}: {error}", path.display()))
}

/// [`read_text`], for the `file` that was opened at `path`.
pub fn read_opened(path: &Path, file: &File) -> Result<String, Error> {
    let (name, mut bytes) = (path.to_string_lossy(), Vec::new());
    (file.take(limits::SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    check_size(path, bytes.len())?;
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=255, 0, ..] | [0, 1..=255, ..] = bytes[..] {
        return Err(Error::new(format!("{name} is saved as UTF-16")).hint("save it as UTF-8"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        Error::new(format!("{name} is not UTF-8"))
            .hint("save it as UTF-8; this looks like a character of an older encoding")
            .at(&name, &String::from_utf8_lossy(error.as_bytes()), at..at + 1)
    })
}

/// The files that `--policy PATH` means.
pub fn policy_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let files = if path.is_dir() { cedar_files(path)? } else { vec![path.into()] };
    if files.is_empty() {
        return Err(Error::new(format!("{} holds no .cedar file", path.display()))
            .hint("only the files directly in a folder are loaded"));
    }
    Ok(files)
}

/// The `.cedar` files in `folder`, in order. Hidden files are editors' own.
pub(super) fn cedar_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut files: Vec<_> = entries
        .map_err(|error| Error::new(format!("can't list {}: {error}", folder.display())))?
        .into_iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("cedar")))
        .collect();
    files.sort();
    Ok(files)
}
