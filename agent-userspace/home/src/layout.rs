//! Where each of the catalog's places is for the user, and where it is for the run.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact, Item, private_home};
use cerco_core::Action;
use cerco_core::event::Resource;
use cerco_net::{EnvSpec, Variables};
use cerco_policy::{HostMounts, Policy, Setting};

use crate::folder::Folder;
use crate::glob::below;

/// The folder in the user's home with what cerco remembers of each private home. No run reaches it.
pub(crate) const RECORDS: &str = ".cerco/records";
/// The record that holds the workspace's path. Each run holds a shared lock on it, and touches it.
pub(crate) const WORKSPACE: &str = "workspace";

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// How a run's command is started.
pub struct Start<'a> {
    /// The command and its arguments.
    pub words: &'a [OsString],
    /// The user's variables.
    pub caller: &'a Variables,
    /// What `--env` names.
    pub pass: &'a [EnvSpec],
    /// Whether few others are passed.
    pub clear_environment: bool,
}

impl Start<'_> {
    /// npm reads its variables in either case.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let given = self.pass.iter().filter(|spec| spec.variable.eq_ignore_ascii_case(name));
        let given = given.filter_map(|spec| spec.value.as_deref()).next_back().map(OsStr::new);
        let own = || self.caller.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        given.or_else(|| own().map(|(_, value)| &**value)).filter(|value| !value.is_empty())
    }

    pub(crate) fn passes(&self, name: &str) -> bool {
        self.pass.iter().any(|spec| spec.variable.eq_ignore_ascii_case(name))
    }
}

/// One of the catalog's `variables`.
#[derive(Clone, Copy)]
pub(crate) struct Variable {
    pub(crate) tool: &'static str,
    pub(crate) name: &'static str,
    /// What stands before the place, if the variable holds options that this is added to.
    pub(crate) option: Option<&'static str>,
    pub(crate) place: &'static str,
}

impl Variable {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Catalog::get().all(Fact::Variables).iter().filter_map(Self::of)
    }

    fn of(item: &'static Item) -> Option<Self> {
        let (name, value) = item.text().split_once('=')?;
        let (option, place) = value.split_at(value.find('~').unwrap_or(0));
        let option = name.ends_with('+').then_some(option);
        Some(Self { tool: &item.tool, name: name.trim_end_matches('+'), option, place })
    }
}

#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) home: PathBuf,
    pub(crate) workspace: PathBuf,
    pub(crate) private: PathBuf,
    pub(crate) records: PathBuf,
    /// The places that the user has moved with a variable, and where to.
    moved: Vec<(Variable, PathBuf)>,
}

impl Layout {
    pub(crate) fn new(setting: &Setting, start: &Start<'_>) -> Self {
        let (home, workspace) = (setting.home.clone(), setting.workspace.clone());
        let private = private_home(&home, &workspace);
        let records = home.join(RECORDS).join(private.file_name().unwrap_or_default());
        let moved = Variable::all().filter(|it| it.option.is_none()).filter_map(|variable| {
            Some((variable, std::path::absolute(start.variable(variable.name)?).ok()?))
        });
        Self { home, workspace, private, records, moved: moved.collect() }
    }

    /// Where the user's `tool` has `place`, if a variable has moved it.
    pub(crate) fn moved(&self, tool: &str, place: &str) -> Option<PathBuf> {
        let applies = |it: &Variable| it.tool == tool || !Catalog::get().is_agent(it.tool);
        let found = self.moved.iter().filter(|(variable, _)| applies(variable));
        let found =
            found.filter_map(|(variable, path)| Some((below(place, variable.place)?, path)));
        found.min_by_key(|(rest, _)| rest.len()).map(|(rest, path)| join(path, rest))
    }

    /// Where the user's `tool` has `place`.
    pub(crate) fn users(&self, tool: &str, place: &str) -> PathBuf {
        self.moved(tool, place).unwrap_or_else(|| join(&self.home, relative(place)))
    }

    /// Where the run has `place`.
    pub(crate) fn own(&self, place: &str) -> PathBuf {
        join(&self.private, relative(place))
    }

    /// `pattern` for the workspace and for the current folder, if it names a project by its path.
    pub(crate) fn for_project(&self, pattern: &str) -> Vec<String> {
        let current = std::env::current_dir().ok().filter(|it| it.starts_with(&self.workspace));
        let slug = |folder: &PathBuf| {
            let units = folder.to_string_lossy().encode_utf16().collect::<Vec<_>>().into_iter();
            let letter = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
            units.map(|unit| char::from(letter(unit).unwrap_or(b'-'))).collect::<String>()
        };
        let folders = [&self.workspace].into_iter().chain(&current);
        let mut all = Vec::from_iter(folders.map(|it| pattern.replace("{slug}", &slug(it))));
        all.dedup();
        all
    }

    /// Whether a link in any workspace leads `path` out of there. Where settings are kept in a
    /// repository, a run could have made it, to have a secret copied in their place.
    pub(crate) fn is_misled(&self, path: &Path) -> bool {
        let (mut links, mut current) = (Vec::new(), path.to_owned());
        while links.len() < MAX_LINKS
            && let Some(link) = current.ancestors().filter(|it| it.is_symlink()).last()
            && let (Ok(target), Ok(rest)) = (link.read_link(), current.strip_prefix(link))
            && let Some(folder) = link.parent().and_then(|it| it.canonicalize().ok())
        {
            current = folder.join(target).iter().chain(rest).collect();
            links.push(folder);
        }
        let (Ok(real), false) = (path.canonicalize(), links.is_empty()) else { return false };
        let records = std::fs::read_dir(self.home.join(RECORDS)).into_iter().flatten().flatten();
        let mut workspaces =
            records.filter_map(|it| std::fs::read_to_string(it.path().join(WORKSPACE)).ok());
        let is_hidden =
            real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
        workspaces.any(|workspace| {
            let holds_link = links.iter().any(|folder| folder.starts_with(&workspace));
            holds_link
                && !self.home.starts_with(&workspace)
                && (is_hidden || !real.starts_with(&workspace))
        })
    }

    /// The private home and its records, which are made if need be.
    pub(crate) fn open(&self) -> io::Result<[Folder; 2]> {
        let open = |path| make_folder(path).and_then(|()| Folder::open(path));
        Ok([open(&self.private)?, open(&self.records)?])
    }
}

/// A place of the catalog, without its `~/`.
pub(crate) fn relative(place: &str) -> &str {
    below(place, "~").unwrap_or(place)
}

fn join(folder: &Path, rest: &str) -> PathBuf {
    if rest.is_empty() { folder.into() } else { folder.join(rest) }
}

/// Only the user can enter it.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A lock that ends when it is dropped, even if a forked process has the file open too.
pub(crate) struct Lock(pub(crate) File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Asks the run's policy about files.
pub(crate) struct Rights<'a> {
    policy: &'a Policy,
    mounts: HostMounts,
}

impl<'a> Rights<'a> {
    pub(crate) fn new(policy: &'a Policy) -> io::Result<Self> {
        Ok(Self { policy, mounts: HostMounts::read()? })
    }

    pub(crate) fn permits(&self, action: Action, path: &Path) -> bool {
        let path = self.mounts.real_path(path).into_os_string().into_vec();
        self.policy.decide(action, &Resource::file(path), b"", 0).allowed
    }

    /// Whether it permits that on a file in `folder` that no rule names.
    pub(crate) fn permits_in(&self, action: Action, folder: &Path) -> bool {
        self.permits(action, &folder.join("any"))
    }

    /// The same for `place` in the private home, or a file in it, whatever links a run has left there.
    pub(crate) fn permits_own(&self, action: Action, layout: &Layout, place: &str) -> bool {
        let path = join(&self.mounts.real_path(&layout.private), relative(place));
        let allows = |path: PathBuf| {
            self.policy
                .decide(action, &Resource::file(path.into_os_string().into_vec()), b"", 0)
                .allowed
        };
        allows(path.join("any")) || (place != "~" && allows(path))
    }

    pub(crate) fn reaches(&self, host: &str) -> bool {
        let name = Resource::Name { host: host.into(), addresses: Vec::new() };
        self.policy.decide(Action::Resolve, &name, b"", 0).allowed
    }
}
