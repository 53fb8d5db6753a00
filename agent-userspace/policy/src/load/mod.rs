//! From a choice of presets and files to a policy.

mod bind;
mod diagnostics;
mod generated;
mod guarded;
mod links;
mod markers;
mod parse;
mod places;
mod presets;
mod screen;
mod selection;
mod servers;
mod set;
pub(crate) mod source;
mod template;
mod tokens;
mod unsaved;
mod validate;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use generated::check_host;
pub use presets::{Preset, agent_for_command, default_forbids};
pub use selection::{Copied, Selection, Setting, TrustedFile};
pub(crate) use set::Loaded;
pub(crate) use tokens::agents_named;

use self::generated::AllowedHost;
use self::guarded::Guarded;
use self::places::Host;
use self::set::RuleSet;
use self::source::{Origin, Source, cedar_files, too_large_once_bound};
use crate::{Error, limits};

const MACHINE_POLICIES: &str = "/etc/cerco/policies";
const USER_POLICIES: &str = ".config/cerco/policies";

/// Starts the line of a bound text that lists the marks by bit, as JSON.
pub(crate) const MARKS_LINE: &str = "// marks: ";

/// The policy files that a selection names.
#[derive(Clone, Default)]
pub(crate) struct Files {
    sources: Vec<Source>,
    /// Those that were read, and the folders that were listed, by their real paths.
    real_paths: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    bytes: usize,
    /// As they were named, since a link on the way must not change either.
    named: Vec<PathBuf>,
}

impl Files {
    fn add(&mut self, path: &Path, origin: Origin) -> Result<(), Error> {
        // A pipe has no real path, and can't be changed later.
        if let Some(real) = path.canonicalize().ok().filter(|real| real.is_file() || real.is_dir())
        {
            self.named.push(path.into());
            if !self.seen.insert(real.clone()) {
                return Ok(());
            }
            self.real_paths.push(real);
        }
        if path.is_dir() {
            let files = cedar_files(path)?;
            return files.iter().try_for_each(|file| self.add_file(file, origin));
        }
        self.add_source(path, Source::read(path, origin)?)
    }

    fn add_source(&mut self, path: &Path, source: Source) -> Result<(), Error> {
        self.bytes += source.text.len();
        self.sources.push(source);
        source::check_size(path, self.bytes)
    }

    fn add_trusted(
        &mut self,
        TrustedFile { path, text, folder }: &TrustedFile,
    ) -> Result<(), Error> {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        self.real_paths.push(real);
        let source = Source::new(path.to_string_lossy(), text, Origin::User);
        self.add_source(path, Source { folder: Some(folder.clone()), ..source })
    }

    fn add_file(&mut self, path: &Path, origin: Origin) -> Result<(), Error> {
        if path.exists() && !path.is_file() {
            return Err(Error::new(format!("{} is not a regular file", path.display())));
        }
        self.add(path, origin)
    }

    pub(crate) fn of(selection: &Selection, home: &Path) -> Result<Self, Error> {
        let mut files = Self::default();
        let standing = [
            (MACHINE_POLICIES.into(), Origin::Administrator),
            (home.join(USER_POLICIES), Origin::User),
        ];
        for (folder, origin) in standing.into_iter().filter(|_| selection.standing_folders) {
            let absent = folder.symlink_metadata().is_err_and(|error| {
                matches!(
                    error.kind(),
                    std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
                )
            });
            if !absent {
                files.add(&folder, origin)?;
            }
        }
        selection.trusted.iter().try_for_each(|file| files.add_trusted(file))?;
        for path in &selection.paths {
            source::policy_files(path)?;
            files.add(path, Origin::User)?;
        }
        Ok(files)
    }
}

pub(crate) fn load(
    selection: &Selection,
    setting: &Setting,
    files: Files,
) -> Result<Loaded, Error> {
    let host = Host::new(setting)?;
    let mut allowed = Vec::new();
    for written in &selection.allow_hosts {
        let host = AllowedHost::parse(written)?;
        if !allowed.contains(&host) {
            allowed.push(host);
        }
    }
    for address in &setting.ssh_addresses {
        let host = AllowedHost::for_ssh(address)?;
        if !allowed.contains(&host) {
            allowed.push(host);
        }
    }
    let builtins = generated::builtins(selection, setting, &files.named)?;
    let mut sources = vec![Source::new("built-in rules", &builtins, Origin::Cerco)];
    sources.push(Source::new("snapshots", &unsaved::rules(setting), Origin::Bound));
    let guarded = Guarded::new(&host, &selection.writes, setting);
    sources.extend(presets::sources(selection, setting, &host, &allowed, &guarded)?);
    sources.push(Source::new(
        "--read and --write",
        &generated::handed_in(selection)?,
        Origin::Cerco,
    ));
    let permits: String = allowed.iter().map(AllowedHost::permit).collect();
    sources.push(Source::new("--allow-host", &permits, Origin::Cerco));
    sources.push(Source::new("--ssh", &generated::ssh_agent(selection, setting)?, Origin::Cerco));
    sources.extend(files.sources);
    for (name, text) in &selection.texts {
        if text.len() > limits::SOURCE_BYTES {
            return Err(source::too_large(name));
        }
        sources.push(Source::new(name, text, Origin::User));
    }
    sources.push(Source::new("cerco allow", &selection.granted.concat(), Origin::Bound));
    let mut set = RuleSet::new(Some(&host), &setting.agent, &setting.user, &selection.drop_rules);
    sources.into_iter().try_for_each(|source| set.add(source))?;
    let loaded = set.finish(setting.marks.clone(), files.real_paths, setting.cache.as_ref())?;
    Ok(Loaded { repositories: guarded.into_survey(), ..loaded })
}

pub(crate) fn from_bound(text: &str, agent: &str, user: &str) -> Result<Loaded, Error> {
    if text.len() > 2 * limits::BOUND_BYTES {
        return Err(too_large_once_bound());
    }
    let marks = text.lines().next().and_then(|line| line.strip_prefix(MARKS_LINE));
    let marks = serde_json::from_str(marks.unwrap_or("[]")).map_err(|error| {
        Error::new(format!("the bound policy's list of marks is damaged: {error}"))
    })?;
    let mut set = RuleSet::new(None, agent, user, &[]);
    set.add(Source::new("bound policy", text, Origin::Bound))?;
    set.finish(marks, Vec::new(), None)
}
