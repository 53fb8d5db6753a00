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

use crate::folder::{Folder, read_users};
use crate::glob::below;
use crate::values;
use crate::workspaces::{RECORDS, Workspaces};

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
    pub(crate) workspaces: Workspaces,
    /// The places that the user has moved, and where to. Of two for one place, the first counts.
    pub(crate) moves: Vec<Move>,
}

#[derive(Clone)]
pub(crate) struct Move {
    pub(crate) tool: &'static str,
    pub(crate) place: &'static str,
    pub(crate) to: PathBuf,
}

impl Layout {
    pub(crate) fn new(setting: &Setting, start: &Start<'_>) -> Self {
        let (home, workspace) = (setting.home.clone(), setting.workspace.clone());
        let private = private_home(&home, &workspace);
        let records = home.join(RECORDS).join(private.file_name().unwrap_or_default());
        let moves = Variable::all().filter(|it| it.option.is_none()).filter_map(|variable| {
            let to = std::path::absolute(start.variable(variable.name)?).ok()?;
            Some(Move { tool: variable.tool, place: variable.place, to })
        });
        let workspaces = Workspaces::new(&home, &workspace);
        let mut layout =
            Self { home, workspace, private, records, workspaces, moves: moves.collect() };
        // A variable can move the file that moves another place, so variables come first.
        let mut follows = Vec::from_iter(Catalog::get().all(Fact::Follows));
        follows.sort_by_key(|item| item.halves().1.starts_with('~'));
        for item in follows.into_iter().filter(|item| item.text().starts_with('~')) {
            let to = layout.followed(item, start).pop().and_then(|it| layout.expand(&it, start));
            layout.moves.extend(to.map(|to| Move { tool: &item.tool, place: item.halves().0, to }));
        }
        layout
    }

    /// The values of the variable or the setting that one of the catalog's `follows` names.
    pub(crate) fn followed(&self, item: &Item, start: &Start<'_>) -> Vec<String> {
        let source = item.halves().1;
        let Some((file, name)) = source.split_once(' ') else {
            return Vec::from_iter(start.variable(source).and_then(OsStr::to_str).map(Into::into));
        };
        let path = self.users(&item.tool, file);
        let text = read_users(&path).filter(|_| !self.workspaces.hold(&path)).unwrap_or_default();
        values::in_force(&text, name)
    }

    /// `text` as an absolute path, if it is one or starts with `~` or a variable.
    pub(crate) fn expand(&self, text: &str, start: &Start<'_>) -> Option<PathBuf> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let folder = match first.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) {
            Some("HOME" | "user.home") => self.home.clone(),
            Some(name) => start.variable(name)?.into(),
            None if first == "~" => self.home.clone(),
            None => text.starts_with('/').then(|| "/".into())?,
        };
        folder.is_absolute().then(|| join(&folder, rest).components().collect())
    }

    /// Where the user's `tool` has `place`, if they have moved it.
    pub(crate) fn moved(&self, tool: &str, place: &str) -> Option<PathBuf> {
        let applies = |it: &&Move| it.tool == tool || !Catalog::get().is_agent(it.tool);
        let found = self.moves.iter().filter(applies);
        let found = found.filter_map(|it| Some((below(place, it.place)?, &it.to)));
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
