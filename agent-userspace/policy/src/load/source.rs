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

pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl Source {
    pub(super) fn new(name: impl Into<String>, text: &str, origin: Origin) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text, origin }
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

pub(super) fn too_large_once_bound() -> Error {
    let limit = limits::BOUND_BYTES >> 20;
    Error::new(format!("with its paths made absolute, the policy is larger than {limit} MiB"))
        .hint("name folders and patterns rather than single files")
}

/// Reads a file as policy files are read: up to their size limit, naming a wrong encoding.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let name = path.to_string_lossy();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(format!("can't read {name}: {error}")))?;
    if bytes.len() > limits::SOURCE_BYTES {
        return Err(too_large(&name));
    }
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
