//! The settings that apply to a workspace.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cerco_policy::{Error, Selection};
use rustix::fs::OFlags;

use crate::file::{NAME, SettingsFile, open_regular};
use crate::insert::{insert, string};
use crate::item::{Grant, Item, show};
use crate::store::{Record, Store};

const HEADING: &str = "# Settings for cerco. After an edit, `cerco trust` puts them in force.\n";

/// A workspace's trusted settings, if it has any.
#[derive(Clone)]
pub struct Project {
    workspace: PathBuf,
    home: PathBuf,
    is_ignored: bool,
    file: Option<SettingsFile>,
    /// What a run must not make or change, whether or not it is there.
    guarded: Vec<PathBuf>,
    /// What the user should hear.
    pub notices: Vec<String>,
}

/// Where settings are looked for, nearest first. A `.git` doesn't end the search, since a run can
/// make one.
fn candidates(workspace: &Path) -> impl Iterator<Item = PathBuf> {
    workspace.ancestors().map(|folder| folder.join(NAME))
}

/// Above the workspace, a stranger's file doesn't count: anyone can leave one in `/tmp`.
fn is_there(path: &Path, workspace: &Path) -> bool {
    let owners = [
        Some(0),
        Some(rustix::process::geteuid().as_raw()),
        workspace.metadata().ok().map(|it| it.uid()),
    ];
    let is_own = |uid| path.parent() == Some(workspace) || owners.contains(&Some(uid));
    path.symlink_metadata().is_ok_and(|it| is_own(it.uid()))
}

/// The file that applies to `workspace`, or that did until it was removed.
pub fn nearest(workspace: &Path, store: &Store) -> Option<PathBuf> {
    let was_there = |path: &Path| store.record(path).is_ok_and(|record| record.is_some());
    candidates(workspace).find(|path| is_there(path, workspace) || was_there(path))
}

impl Project {
    /// Fails if the nearest file has a mistake, or isn't as it was when the user trusted it.
    /// `workspace` has no link in it.
    pub fn find(workspace: &Path, home: &Path, is_ignored: bool) -> Result<Self> {
        let _reading = Store::of(home).lock_shared();
        Self::read(workspace, home, is_ignored)
    }

    /// The same settings, as they are now.
    pub fn again(&self) -> Result<Self> {
        Self::find(&self.workspace, &self.home, self.is_ignored)
    }

    fn read(workspace: &Path, home: &Path, is_ignored: bool) -> Result<Self> {
        let (store, (file, guarded, notices)) = (Store::of(home), Default::default());
        let mut project = Self {
            workspace: workspace.into(),
            home: home.into(),
            is_ignored,
            file,
            guarded,
            notices,
        };
        for path in candidates(workspace) {
            project.guarded.push(path.clone());
            let is_there = is_there(&path, workspace);
            match (is_there, is_ignored) {
                (true, false) => project.file = Some(trusted(&path, &store, home)?),
                (false, false) => project.notices.extend(removed(&path, &store, home)?),
                (_, true) => {}
            }
            if is_there {
                break;
            }
        }
        for other in store
            .beneath(workspace)?
            .into_iter()
            .filter(|path| path.ends_with(NAME) && path.exists())
        {
            project
                .guarded
                .extend(store.record(&other)?.into_iter().flat_map(|it| it.policies.into_keys()));
            project.guarded.push(other);
        }
        Ok(project)
    }

    /// All that it says.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.file.iter().flat_map(|file| &file.entries).map(|entry| &entry.item)
    }

    /// Goes without the items that aren't `wanted`. True if there were any.
    pub fn retain(&mut self, wanted: impl Fn(&Item) -> bool) -> bool {
        let entries = self.file.iter_mut().map(|file| &mut file.entries);
        entries.map(|all| all.extract_if(.., |entry| !wanted(&entry.item)).count()).sum::<usize>()
            > 0
    }

    /// Adds what it says of the policy, and keeps a run from changing that.
    pub fn add_to(&self, selection: &mut Selection) {
        selection.settings_files.extend_from_slice(&self.guarded);
        self.file.iter().for_each(|file| file.add_to(selection));
    }

    /// Undoes [`Self::add_to`].
    pub fn remove_from(&self, selection: &mut Selection) {
        fn subtract<T: PartialEq>(all: &mut Vec<T>, own: Vec<T>) {
            for item in own {
                all.iter().rposition(|it| *it == item).map(|at| all.remove(at));
            }
        }
        let mut own = Selection::default();
        self.add_to(&mut own);
        subtract(&mut selection.presets, own.presets);
        subtract(&mut selection.allow_hosts, own.allow_hosts);
        subtract(&mut selection.ssh, own.ssh);
        subtract(&mut selection.reads, own.reads);
        subtract(&mut selection.writes, own.writes);
        subtract(&mut selection.exposed, own.exposed);
        subtract(&mut selection.drop_rules, own.drop_rules);
        subtract(&mut selection.settings_files, own.settings_files);
        subtract(&mut selection.trusted, own.trusted);
    }

    /// Gives a policy's refusal the line of the entry that caused it, if one did.
    pub fn locate(&self, error: Error) -> Error {
        self.file.iter().fold(error, |error, file| file.locate(error))
    }

    /// Whether the user chose to go without the file.
    pub fn is_ignored(&self) -> bool {
        self.is_ignored
    }

    /// Adds `grant` to the file, or to a new one, and trusts the result. Gives the file's path.
    /// It fails if the file has changed, so that nothing else is trusted along with it. A path in
    /// `grant` must be a real one.
    pub fn keep(&self, grant: &Grant) -> Result<PathBuf> {
        let store = Store::of(&self.home);
        let _changing = store.lock()?;
        let old = Self::read(&self.workspace, &self.home, false)?.file;
        let path = old.as_ref().map_or(self.workspace.join(NAME), |old| old.path.clone());
        if old.iter().flat_map(|old| &old.entries).any(|it| it.item == Item::Grant(grant.clone())) {
            return Ok(path);
        }
        let (key, value) = self.written(grant, &path)?;
        let before = old.map(|old| old.record);
        let text = insert(before.as_ref().map_or(HEADING, |it| &it.text), key, &value)?;
        let new = SettingsFile::with_text(&path, text, &self.home)?.record;
        // What was read a second time is trusted only as it was the first.
        let Record { policies, places, .. } = before.clone().unwrap_or_default();
        let added = new.places.into_keys().filter_map(|named| Some((named, grant.path()?.into())));
        let places = added.chain(places).collect();
        let new = Record { text: new.text, policies, places };
        write(&path, before.as_ref().map(|it| &*it.text), &new.text, || store.trust(&path, &new))
            .with_context(|| format!("can't save it in {}", show(&path)))?;
        Ok(path)
    }

    /// Its key, and its value as the rest of a team can use it.
    fn written(&self, grant: &Grant, file: &Path) -> Result<(&'static str, String)> {
        let shared = |path: &Path| {
            let starts = [(".", file.with_file_name("")), ("~", self.home.canonicalize()?)];
            let within = |(sign, start): &(&str, PathBuf)| {
                Some(Path::new(sign).join(path.strip_prefix(start).ok()?))
            };
            let short = starts.iter().find_map(within).unwrap_or_else(|| path.into());
            short.to_str().map(string).context("the path is not UTF-8")
        };
        Ok(match grant {
            Grant::Host(host) => ("hosts", string(host)),
            Grant::Read(path) => ("read", shared(path)?),
            Grant::Write(path) => ("write", shared(path)?),
            Grant::Expose(port) => ("expose", port.to_string()),
        })
    }
}

/// Puts the longer text `new` in the place of `old`, and takes it back unless `then` succeeds. A draft
/// beside the file would be the run's to change, so this writes in place, and the added bytes first.
fn write(
    path: &Path,
    old: Option<&str>,
    new: &str,
    then: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let making = if old.is_none() { OFlags::CREATE | OFlags::EXCL } else { OFlags::empty() };
    let (file, kept) = (open_regular(path, OFlags::RDWR | making)?, old.unwrap_or_default());
    ensure!(cerco_policy::read_opened(path, &file)? == kept, "it has just been changed");
    let write = || {
        file.write_all_at(&new.as_bytes()[kept.len()..], kept.len() as u64)?;
        file.write_all_at(new.as_bytes(), 0)?;
        file.sync_all()?;
        then()
    };
    write().inspect_err(|_| {
        let _ = match old {
            Some(old) => file.write_all_at(old.as_bytes(), 0).and(file.set_len(old.len() as u64)),
            None => std::fs::remove_file(path),
        };
    })
}

fn trusted(path: &Path, store: &Store, home: &Path) -> Result<SettingsFile> {
    let file = SettingsFile::read(path, home)?;
    let (now, shown) = (&file.record, show(path));
    let cause = match store.record(path)? {
        Some(then) if then == *now => return Ok(file),
        None => format!("{shown} isn't trusted yet"),
        Some(then) if then.text != now.text => format!("{shown} has changed since you trusted it"),
        Some(then) => {
            let mut policies = now.policies.keys().chain(then.policies.keys());
            let mut places = now.places.keys();
            let changed = (policies.find(|it| then.policies.get(*it) != now.policies.get(*it)))
                .or_else(|| places.find(|it| then.places.get(*it) != now.places.get(*it)));
            let changed = changed.map_or("a path".into(), |it| show(it));
            format!("{changed}, which {shown} names, has changed since you trusted it")
        }
    };
    bail!(
        "{cause}\nhint: `cerco trust` shows what it allows and puts it in force; --no-project goes without it"
    )
}

/// What to say of a trusted file that is no longer there. It fails if runs lose a bound that way.
fn removed(path: &Path, store: &Store, home: &Path) -> Result<Option<String>> {
    let Some(record) = store.record(path)? else { return Ok(None) };
    let only_permits = |item: &Item| item.widens() && !matches!(item, Item::Secret(..));
    let entries = SettingsFile::entries_of(path, &record, home);
    ensure!(
        entries.is_some_and(|all| all.iter().all(|entry| only_permits(&entry.item))),
        "{} is gone, and with it bounds that you trusted\nhint: put it back, or accept that with `cerco trust`",
        show(path)
    );
    Ok(Some(format!("{} is gone, so it permits nothing; `cerco trust` forgets it", show(path))))
}
