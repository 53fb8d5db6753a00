//! The user's own settings for git.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::{Entry, parse};
use crate::files::{as_path, read};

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
    pub(crate) entries: Vec<Entry>,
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
            if is_include(&entry) && depth < MOST_INCLUDES {
                let included = file.with_file_name("").join(place(&entry, home));
                if !self.includes.contains(&included) && self.includes.len() < MOST_FILES {
                    self.includes.push(included.clone());
                    self.add(&included, home, depth + 1);
                }
            }
            self.entries.push(entry);
        }
    }
}

/// The path that a setting names. It may be relative.
pub(crate) fn place(entry: &Entry, home: &Path) -> PathBuf {
    let written = as_path(&entry.value);
    written.strip_prefix("~").map_or(written.into(), |rest| home.join(rest))
}

/// Settings that name a file or folder which git reads or runs.
#[rustfmt::skip]
const NAMING: [&[u8]; 12] = [
    b"blame.ignorerevsfile", b"commit.template", b"core.attributesfile", b"core.excludesfile",
    b"core.fsmonitor", b"core.hookspath", b"diff.orderfile", b"gpg.ssh.allowedsignersfile",
    b"gpg.ssh.revocationfile", b"http.sslcainfo", b"init.templatedir", b"mailmap.file",
];

/// Where the user's set-up sends git, outside the `writable` places: the configs, and all else. What
/// those places hold isn't believed, but for the config in `folder`, which rules keep.
pub(crate) fn named_places(
    (folder, writable): (&Path, &[PathBuf]),
    home: &Path,
    variables: &Variables,
) -> [Vec<PathBuf>; 2] {
    let is_writable = |path: &Path| {
        let mut real = path.ancestors().filter_map(|it| it.canonicalize().ok());
        real.any(|real| writable.iter().any(|root| real.starts_with(root)))
    };
    let mut files = configs(home, variables);
    files.retain(|file| !is_writable(file));
    files.push(folder.join("config"));
    let (mut next, mut places) = (0, Vec::new());
    while let Some(file) = files.get(next).filter(|_| next < MOST_FILES).cloned() {
        for entry in parse(&read(&file).unwrap_or_default()).0 {
            let included =
                is_include(&entry).then(|| file.with_file_name("").join(place(&entry, home)));
            files.extend(included.filter(|it| !is_writable(it) && !files.contains(it)));
            places.extend(NAMING.contains(&&entry.name[..]).then(|| place(&entry, home)));
        }
        next += 1;
    }
    let named = |name| variable(variables, name).map(Path::to_owned);
    let settings = named("XDG_CONFIG_HOME").into_iter();
    places
        .extend(settings.flat_map(|it| ["git/ignore", "git/attributes"].map(|name| it.join(name))));
    places.extend(["GIT_EXEC_PATH", "GIT_TEMPLATE_DIR"].into_iter().filter_map(named));
    places.extend(named("GIT_ALTERNATE_OBJECT_DIRECTORIES").iter().flat_map(std::env::split_paths));
    [files, places].map(|paths| {
        let outside = paths.into_iter().filter(|path| path.is_absolute() && !is_writable(path));
        let real = outside.filter_map(|path| path.canonicalize().ok());
        real.filter(|real| !home.starts_with(real) && (real.is_file() || real.is_dir())).collect()
    })
}

fn is_include(entry: &Entry) -> bool {
    matches!(&*entry.kind(), "include.path" | "includeif.*.path") && !entry.value.is_empty()
}

/// The files that the config `file` includes, directly or not.
pub fn includes(file: &Path, home: &Path) -> Vec<PathBuf> {
    Settings::of(&[file.into()], home).includes
}

/// Whether any config that could hold for the repository in `folder` has a setting about signatures.
pub fn speaks_of_signing(folder: &Path, home: &Path, variables: &Variables) -> bool {
    let files = [configs(home, variables), vec![folder.join("config")]].concat();
    let is_about_it = |name: &[u8]| name == b"gpg.format" || name.ends_with(b".gpgsign");
    Settings::of(&files, home).entries.iter().any(|entry| is_about_it(&entry.name))
}
