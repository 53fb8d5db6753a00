//! Copies the user's settings to the private home, without their secrets or other projects' entries.
//!
//! What was last copied is kept among the records. So a later start can tell the user's changes from
//! the runs', and keeps both.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact, Item};
use cerco_net::Secrets;
use cerco_net::login::Store;
use serde_json::Value;

use crate::folder::{Folder, read_users};
use crate::glob::{self, matches};
use crate::keys::{Keys, Provider, can_inspect};
use crate::layout::{Layout, Rights, Start, relative};
use crate::secret_settings::{GIT, Replaced, has_credential, include_copies};
use crate::variables::Moved;
use crate::{document, logins, mixed, servers};

/// One file of settings.
struct Seed {
    tool: &'static str,
    kind: Fact,
    /// As the catalog would write it.
    place: String,
    /// Where the user has it.
    path: PathBuf,
    /// None if the user has no such file.
    text: Option<String>,
}

/// Also finds the keys of `agent` and of every agent in the private home.
pub(crate) fn settings(
    layout: &Layout,
    (moved, replaced): (&Moved, &[Replaced]),
    (rights, start, agent): (&Rights<'_>, &Start<'_>, &str),
    secrets: &mut Secrets,
) {
    let mut seeds = Vec::new();
    for kind in [Fact::Seeded, Fact::MixedSettings, Fact::Logins] {
        moved
            .items(kind)
            .for_each(|item| find(layout, (&item.tool, item.halves()), kind, &mut seeds));
    }
    for Replaced { tool, files, .. } in replaced {
        files.iter().for_each(|it| find(layout, (tool, (it, "")), Fact::MixedSettings, &mut seeds));
    }
    // A copy goes once the user's own file has no credential left.
    for item in Catalog::get().all(Fact::SometimesMixed) {
        let (tool, place, kind) = (item.tool.as_str(), item.halves().0, Fact::MixedSettings);
        if !moved.0.is_empty() && seeds.iter().all(|seed| seed.place != place) {
            let path = layout.users(tool, place);
            seeds.push(Seed { tool, kind, place: place.into(), path, text: None });
        }
    }
    let mut tools = BTreeSet::from_iter(seeds.iter().map(|seed| seed.tool));
    tools.extend(moved.items(Fact::State).map(|item| item.tool.as_str()).chain([agent]));
    for tool in tools {
        let own = Vec::from_iter(seeds.iter().filter(|seed| seed.tool == tool));
        let keys = Keys::find(providers(tool, &own, start), start, secrets);
        for seed in own {
            let text = seed.text.as_ref().and_then(|text| {
                seed.for_run(keys.conceal(text), layout, &keys, &mut |label, real, (host, path)| {
                    let is_due = can_inspect(host) && rights.reaches(host);
                    is_due.then(|| secrets.add(label, real, &[host], Some(path)))?
                })
            });
            let mut replace = |name: &str, real: &str, host: Option<&str>| {
                if keys.has(real) || (start.passes(name) && !secrets.is_variable(name.as_ref())) {
                    return real.to_owned();
                }
                let label = format!("{name} in {}", seed.place);
                let hosts = Vec::from_iter(host.filter(|host| rights.reaches(host)));
                if host.is_none() && secrets.conceal(real.as_ref()) == real {
                    log::warn!("withheld {label:?}; --env or --secret can hand it in");
                }
                secrets.add(&label, real, &hosts, None).unwrap_or_else(|| mixed::WITHHELD.into())
            };
            let text = match text {
                Some(text) if seed.kind == Fact::Seeded => {
                    servers::conceal(seed.name(), text, &mut replace)
                }
                other => other,
            };
            if let Err(error) = seed.plant(layout, text) {
                log::warn!("can't give the run {}: {error}", seed.place);
            }
        }
    }
}

fn providers(tool: &str, seeds: &[&Seed], start: &Start<'_>) -> Vec<Provider> {
    let settings = seeds.iter().filter(|seed| !seed.place.ends_with(".md"));
    let files = settings.filter_map(|seed| Some((&*seed.place, seed.text.as_deref()?)));
    Provider::all(tool, &Vec::from_iter(files), start)
}

/// The base URLs that the user has given `agent`, in variables and in files that no run could write.
pub(crate) fn base_urls(layout: &Layout, agent: &str, start: &Start<'_>) -> Vec<String> {
    let mut seeds = Vec::new();
    for kind in [Fact::Seeded, Fact::MixedSettings] {
        let items = Catalog::get().of(agent, kind).iter();
        items.for_each(|item| find(layout, (&item.tool, item.halves()), kind, &mut seeds));
    }
    let own = Vec::from_iter(seeds.iter().filter(|seed| !layout.workspaces.hold(&seed.path)));
    providers(agent, &own, start).into_iter().flat_map(|provider| provider.urls).collect()
}

/// Adds the files that fit `pattern`, on either side.
fn find(
    layout: &Layout,
    (tool, (pattern, usual)): (&'static str, (&str, &str)),
    kind: Fact,
    seeds: &mut Vec<Seed>,
) {
    let names = |folder: &str, part: &str| {
        if !part.contains('*') {
            return part.split('|').map(String::from).collect();
        }
        let own = Folder::open(&layout.private).and_then(|it| it.child(relative(folder)));
        let sides = [Folder::open(&layout.users(tool, folder)), own];
        let names = sides.iter().flatten().flat_map(Folder::entries).map(|(name, _)| name);
        let names = names.filter(|name| matches(part, name));
        BTreeSet::from_iter(names.filter_map(|name| name.into_string().ok()))
    };
    for pattern in layout.for_project(pattern) {
        let (folder, parts) = glob::split(&pattern);
        let places = parts.iter().fold(vec![folder.to_owned()], |folders, part| {
            let within =
                |it: String| names(&it, part).into_iter().map(move |name| format!("{it}/{name}"));
            folders.into_iter().flat_map(within).collect()
        });
        for place in places {
            let usual = if usual.is_empty() { &place } else { usual };
            let path = layout.moved(tool, &place).unwrap_or_else(|| layout.users(tool, usual));
            if layout.workspaces.mislead(&path) {
                log::warn!(
                    "the run doesn't get {path:?}, since a run could have made a link on its way"
                );
                continue;
            }
            seeds.push(Seed { tool, kind, text: read_users(&path), place, path });
        }
    }
}

impl Seed {
    fn name(&self) -> &OsStr {
        self.place.rsplit('/').next().unwrap_or_default().as_ref()
    }

    /// None if it can't be made fit for a run.
    fn for_run(
        &self,
        text: String,
        layout: &Layout,
        keys: &Keys,
        supply: &mut mixed::Supply<'_>,
    ) -> Option<String> {
        if self.kind == Fact::MixedSettings {
            let text = mixed::conceal(&text, supply);
            // Such as a token in an inline table.
            let lines = text.split_inclusive('\n');
            let text: String =
                lines.filter(|it| it.contains("cerco-") || !has_credential(it)).collect();
            return Some(if self.tool == GIT { include_copies(&text, layout) } else { text });
        }
        let tables = Catalog::get().of(self.tool, Fact::ProjectTables).iter().map(Item::text);
        let tables = Vec::from_iter(tables.filter(|table| text.contains(table)));
        if tables.is_empty() && self.kind != Fact::Logins {
            return Some(text);
        }
        let Some(mut tree) = document::parse(self.name(), &text) else {
            let is_withheld = self.kind == Fact::Logins || self.place.ends_with(".json");
            if is_withheld {
                log::warn!("the run doesn't get {}, which isn't valid JSON", self.place);
            }
            return (!is_withheld).then_some(text);
        };
        let before = tree.clone();
        if self.kind == Fact::Logins {
            logins::conceal(self.tool, &mut tree, &keys.passed);
        }
        for table in tables {
            let Some(Value::Object(projects)) = tree.get_mut(table) else { continue };
            projects.retain(|path, entry| {
                keep_for_workspace(Path::new(path), entry, &layout.workspace)
            });
        }
        if tree == before { Some(text) } else { document::print(self.name(), &tree) }
    }

    fn plant(&self, layout: &Layout, users: Option<String>) -> io::Result<()> {
        let [private, records] = layout.open()?;
        let record = format!("seed-{}", &blake3::hash(self.place.as_bytes()).to_hex()[..16]);
        let (base, name) = (records.read(record.as_ref()), self.name());
        if users.is_none() && base.is_none() {
            return Ok(());
        }
        let folder =
            private.make(Path::new(relative(&self.place)).parent().unwrap_or(Path::new("")))?;
        let own = folder.read(name);
        let is_signed_in_here =
            |own: &str| self.kind == Fact::Logins && own.contains(Store::Workspace.mark());
        match (&own, &users) {
            (Some(own), _) if is_signed_in_here(own) => return Ok(()),
            (Some(_), _) if users == base => {}
            (Some(_), None) if own == base || self.kind == Fact::Logins => folder.remove(name)?,
            (_, None) => {}
            (Some(changed), Some(users)) if own != base => {
                let base = base.as_deref().unwrap_or_default();
                folder.write(name, &document::merge(name, base, changed, users))?;
            }
            (_, Some(users)) => folder.write(name, users)?,
        }
        match users {
            _ if users == base => Ok(()),
            Some(text) => records.write(record.as_ref(), &text),
            None => records.remove(record.as_ref()),
        }
    }
}

/// Of a folder above the workspace, only switches and words stay, such as whether it is trusted.
fn keep_for_workspace(path: &Path, entry: &mut Value, workspace: &Path) -> bool {
    let is_above = path.is_absolute() && workspace.starts_with(path) && path != workspace;
    if let Some(table) = entry.as_object_mut().filter(|_| is_above) {
        let is_word = |text: &str| text.bytes().all(|it| it.is_ascii_lowercase());
        table.retain(|_, value| value.is_boolean() || value.as_str().is_some_and(is_word));
    }
    is_above || path.starts_with(workspace)
}

/// Starts an agent's list of earlier prompts with this project's.
pub(crate) fn prompts(layout: &Layout, moved: &Moved) -> io::Result<()> {
    for item in moved.items(Fact::PromptHistory) {
        let ((place, field), [private, _]) = (item.halves(), layout.open()?);
        let (folder, name) = relative(place).rsplit_once('/').unwrap_or(("", place));
        let (folder, path) = (private.make(folder)?, layout.users(&item.tool, place));
        if folder.stat(name.as_ref()).is_some() || !path.is_file() {
            continue;
        }
        let workspace = Value::from(layout.workspace.to_string_lossy()).to_string();
        let is_own = |line: &String| {
            let project =
                || serde_json::from_str::<Value>(line).ok()?[field].as_str().map(PathBuf::from);
            line.contains(workspace.trim_end_matches('"'))
                && project().is_some_and(|it| it.starts_with(&layout.workspace))
        };
        let mut lines =
            BufReader::new(std::fs::File::open(path)?).lines().map_while(Result::ok).filter(is_own);
        folder
            .replace(name.as_ref(), |file| lines.try_for_each(|line| writeln!(file, "{line}")))?;
    }
    Ok(())
}
