//! A `cerco.toml` and the policy files that it names, each read once.

use std::fs::File;
use std::path::{Path, PathBuf};

use cerco_policy::{Error, HostMounts, Preset, Selection, TrustedFile};
use rustix::fs::{Mode, OFlags};

use crate::item::Item;
use crate::parse::{Entry, locate, parse};
use crate::store::Record;

/// Of a project's settings.
pub const NAME: &str = "cerco.toml";

/// As it was read, trusted or not.
#[derive(Clone)]
pub struct SettingsFile {
    pub path: PathBuf,
    pub entries: Vec<Entry>,
    /// All that trust in it is trust in.
    pub record: Record,
}

/// A run or a cloned repository may have left a FIFO or a device under the name.
pub(crate) fn open_regular(path: &Path, access: OFlags) -> Result<File, Error> {
    let refuse = |why: String| Error::new(format!("can't open {}: {why}", path.display()));
    let irregular = || refuse("it is not a regular file".into());
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        return Err(irregular());
    }
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::from_raw_mode(0o666));
    let file = File::from(opened.map_err(|error| refuse(error.to_string()))?);
    if file.metadata().is_ok_and(|it| it.is_file()) { Ok(file) } else { Err(irregular()) }
}

pub(crate) fn read_regular(path: &Path) -> Result<String, Error> {
    cerco_policy::read_opened(path, &open_regular(path, OFlags::RDONLY)?)
}

impl SettingsFile {
    /// `path` is absolute, and has no link above its last part.
    pub fn read(path: &Path, home: &Path) -> Result<Self, Error> {
        Self::with_text(path, read_regular(path)?, home)
    }

    pub(crate) fn with_text(path: &Path, text: String, home: &Path) -> Result<Self, Error> {
        let entries = parse(path, &text, home)?;
        let mounts = HostMounts::read().map_err(|error| Error::new(error.to_string()))?;
        let (mut record, mut bytes) = (Record { text, ..Record::default() }, 0);
        for Entry { item, span, .. } in &entries {
            let at = |error| locate(error, path, &record.text, span.clone());
            match item {
                Item::Grant(grant) => {
                    let place = grant.path().filter(|place| place.is_absolute());
                    record
                        .places
                        .extend(place.map(|place| (place.into(), mounts.real_path(place))));
                }
                Item::Policy(named) => {
                    for file in cerco_policy::policy_files(named).map_err(at)? {
                        let hint =
                            || format!("a path starts at {}", path.with_file_name("").display());
                        let text = read_regular(&file).map_err(|error| {
                            at(if error.hint.is_none() { error.hint(hint()) } else { error })
                        })?;
                        bytes += text.len();
                        cerco_policy::check_size(&file, bytes).map_err(at)?;
                        record.policies.insert(file, text);
                    }
                }
                _ => {}
            }
        }
        Ok(Self { path: path.into(), entries, record })
    }

    /// The entries that an earlier version had. None if this build can't read it.
    pub fn entries_of(path: &Path, record: &Record, home: &Path) -> Option<Vec<Entry>> {
        parse(path, &record.text, home).ok()
    }

    /// Adds what it says of the policy. A base preset that `selection` has already takes the place
    /// of the file's.
    pub fn add_to(&self, selection: &mut Selection) {
        let base = |name: &str| Preset::find(name).ok().filter(|it| it.is_base).map(|it| it.name);
        let given = selection.presets.iter().find_map(|name| base(name));
        for Entry { item, .. } in &self.entries {
            match item.clone() {
                Item::Preset(name) if given.zip(base(&name)).is_some_and(|(a, b)| a != b) => {}
                Item::Preset(name) => selection.presets.push(name),
                Item::Grant(grant) => grant.add_to(selection),
                Item::Ssh(host) => selection.ssh.push(host),
                Item::DropRule(id) => selection.drop_rules.push(id),
                Item::Policy(path) => selection.settings_files.push(path),
                _ => {}
            }
        }
        let folder = self.path.with_file_name("");
        for (path, text) in self.record.policies.clone() {
            selection.settings_files.push(path.clone());
            selection.trusted.push(TrustedFile { path, text, folder: folder.clone() });
        }
    }

    /// Gives a policy's refusal the place of the entry that it names, if it names one.
    pub fn locate(&self, error: Error) -> Error {
        let is_named = |entry: &&Entry| match &entry.item {
            Item::Preset(name) | Item::DropRule(name) => {
                error.message.contains(&format!("`{name}`"))
            }
            Item::Grant(grant) => grant.path().is_some_and(|path| {
                [format!("{path:?}"), format!(":{}`", path.display())]
                    .iter()
                    .any(|it| error.message.contains(it))
            }),
            _ => false,
        };
        let Some(entry) = self.entries.iter().rfind(is_named) else { return error };
        let in_own_words = |text: &str| text.replace("add --drop-rule", "add to drop-rules:");
        let hint = error.hint.as_deref().map(in_own_words);
        locate(
            Error { hint, location: None, ..error },
            &self.path,
            &self.record.text,
            entry.span.clone(),
        )
    }
}
