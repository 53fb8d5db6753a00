//! The user's own settings for git.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::config::{Entry, parse};
use crate::files::read;

/// Git gives up at the same depth.
const MOST_INCLUDES: usize = 10;
/// For all configs together, since each can include many.
const MOST_FILES: usize = 256;

/// Those of the user's variables that tell git where to look.
pub type Variables = [(String, String)];

/// The [`Variables`] among `all`.
pub fn variables(all: &[(OsString, OsString)]) -> Vec<(String, String)> {
    #[rustfmt::skip]
    const NAMES: [&str; 7] = [
        "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_DIR", "GIT_EXEC_PATH", "GIT_TEMPLATE_DIR",
        "GIT_ALTERNATE_OBJECT_DIRECTORIES", "XDG_CONFIG_HOME",
    ];
    let texts = all.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    texts.filter(|(name, _)| NAMES.contains(name)).map(|(a, b)| (a.into(), b.into())).collect()
}

pub(crate) fn variable<'a>(variables: &'a Variables, name: &str) -> Option<&'a Path> {
    let found = variables.iter().find(|(key, value)| key == name && !value.is_empty());
    found.map(|(_, value)| Path::new(value))
}

/// The configs that hold for every repository. None need exist.
pub(crate) fn configs(home: &Path, variables: &Variables) -> Vec<PathBuf> {
    let named = |name| variable(variables, name).map(Path::to_owned);
    let settings = named("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let usual = ["/etc/gitconfig".into(), settings.join("git/config"), home.join(".gitconfig")];
    usual.into_iter().chain(named("GIT_CONFIG_SYSTEM")).chain(named("GIT_CONFIG_GLOBAL")).collect()
}

/// Some configs, and all that they include.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// Each setting, and the file that has it.
    pub(crate) entries: Vec<(Entry, PathBuf)>,
    pub(crate) includes: Vec<PathBuf>,
}

impl Settings {
    pub(crate) fn of(files: &[PathBuf], home: &Path) -> Self {
        let mut settings = Self::default();
        files.iter().for_each(|file| settings.add(file, home, 0));
        settings
    }

    /// Follows every include, whatever its condition: a run can change the branch or the remote.
    pub(crate) fn add(&mut self, file: &Path, home: &Path, depth: usize) {
        for entry in parse(&read(file).unwrap_or_default()).0 {
            let is_include = matches!(&*entry.kind(), "include.path" | "includeif.*.path");
            if is_include && !entry.value.is_empty() && depth < MOST_INCLUDES {
                let included = file.with_file_name("").join(place(&entry, home));
                if !self.includes.contains(&included) && self.includes.len() < MOST_FILES {
                    self.includes.push(included.clone());
                    self.add(&included, home, depth + 1);
                }
            }
            self.entries.push((entry, file.into()));
        }
    }
}

/// The path that a setting names. It may be relative.
pub(crate) fn place(entry: &Entry, home: &Path) -> PathBuf {
    let written = Path::new(OsStr::from_bytes(&entry.value));
    written.strip_prefix("~").map_or(written.into(), |rest| home.join(rest))
}

/// The files that the config `file` includes, directly or not.
pub fn includes(file: &Path, home: &Path) -> Vec<PathBuf> {
    Settings::of(&[file.into()], home).includes
}

/// Whether any config that could hold for the repository in `folder` has a setting about signatures.
pub fn speaks_of_signing(folder: &Path, home: &Path, variables: &Variables) -> bool {
    let files = [configs(home, variables), vec![folder.join("config")]].concat();
    let is_about_it = |name: &[u8]| name == b"gpg.format" || name.ends_with(b".gpgsign");
    Settings::of(&files, home).entries.iter().any(|(entry, _)| is_about_it(&entry.name))
}
