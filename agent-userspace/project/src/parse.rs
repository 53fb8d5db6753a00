//! From the text of a `cerco.toml` to its entries, or to the place of a mistake.

use std::ops::Range;
use std::path::Path;

use cerco_policy::{Error, Preset};
use cerco_trace::printable;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::item::{Grant, Item, hosts_of};
use crate::quantities::{parse_cpus, parse_duration, parse_pids, parse_size};
use crate::typed;

/// The keys that take a list, each with an example.
const LISTS: [(&str, &str); 9] = [
    ("presets", r#"["node"]"#),
    ("hosts", r#"["docs.example.com"]"#),
    ("ssh", r#"["github.com"]"#),
    ("read", r#"["~/datasets"]"#),
    ("write", r#"["../build"]"#),
    ("expose", "[3000]"),
    ("policies", r#"["rules.cedar"]"#),
    ("drop-rules", r#"["no-dotenv"]"#),
    ("env", r#"["NODE_ENV=test"]"#),
];
const LIMITS: [(&str, &str); 7] = [
    ("budget", r#""5usd""#),
    ("timeout", r#""2h""#),
    ("memory", r#""4G""#),
    ("cpus", "2"),
    ("pids", "500"),
    ("snapshot", r#""10G""#),
    ("trace", r#""1G""#),
];
const TABLES: [&str; 2] = ["secrets", "limits"];

/// One value, and where it is written.
#[derive(Clone, Debug)]
pub struct Entry {
    pub item: Item,
    pub(crate) key: String,
    pub(crate) written: String,
    pub(crate) span: Range<usize>,
}

impl Entry {
    /// In words, safe to print.
    pub fn describe(&self) -> String {
        let Self { key, written, .. } = self;
        let text = match &self.item {
            Item::Preset(name) if name == "full-access" => {
                "do nearly all that you can: every file, credential and host (the preset full-access)".into()
            }
            Item::Preset(name) if self.item.widens() => {
                format!("connect to {} (the preset {name})", hosts_of(name).join(", "))
            }
            Item::Preset(name) => format!("the preset {name}"),
            Item::Grant(grant) => grant.describe(),
            Item::Ssh(host) => format!("log in to {host} with your SSH keys, without seeing them"),
            Item::Policy(path) => format!("the rules in {}", path.display()),
            Item::DropRule(id) => format!("do without the rule {id}"),
            Item::Env(spec) if spec.value.is_some() => format!("start with {written}"),
            Item::Env(spec) => format!("see your {}", spec.variable),
            Item::Secret(name, _) => format!("send your {name} to {written}, without seeing it"),
            _ => format!("the limit {key} = {written}"),
        };
        printable(text.as_bytes()).into_owned()
    }
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    home: &'a Path,
    entries: Vec<Entry>,
}

/// What follows any byte-order mark. Spans count from there.
pub(crate) fn body(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Points `error` at bytes `span` of the file's body.
pub(crate) fn locate(error: Error, path: &Path, text: &str, span: Range<usize>) -> Error {
    let mut error = error.at(&path.to_string_lossy(), body(text), span);
    if let Some(place) = &mut error.location {
        place.source_line.truncate(place.source_line.trim_end_matches('\r').len());
    }
    error
}

/// The entries of the file at `path`, in the order in which they are written.
pub(crate) fn parse(path: &Path, text: &str, home: &Path) -> Result<Vec<Entry>, Error> {
    let mut reader = Reader { path, text: body(text), home, entries: Vec::new() };
    let table = DeTable::parse(reader.text).map_err(|error| reader.not_toml(&error))?;
    for (key, value) in table.get_ref() {
        match (&**key.get_ref(), value.get_ref()) {
            ("secrets", DeValue::Table(secrets)) => {
                secrets.iter().try_for_each(|(name, hosts)| reader.secret(name, hosts))?;
            }
            ("limits", DeValue::Table(limits)) => {
                limits.iter().try_for_each(|(name, limit)| reader.add(&LIMITS, name, limit))?;
            }
            (name @ ("secrets" | "limits"), _) => {
                let example = if name == "secrets" {
                    r#"API_KEY = "api.example.com""#
                } else {
                    r#"memory = "4G""#
                };
                let hint = format!("write [{name}] on a line of its own, and then {example}");
                return Err(
                    reader.at(Error::new(format!("`{name}` is a table")).hint(hint), key.span())
                );
            }
            (_, DeValue::Array(values)) if !values.is_empty() => {
                values.iter().try_for_each(|value| reader.add(&LISTS, key, value))?;
            }
            (_, DeValue::Array(_)) => drop(reader.known(&LISTS, key)?),
            _ => reader.add(&LISTS, key, value)?,
        }
    }
    reader.entries.sort_by_key(|entry| entry.span.start);
    Ok(reader.entries)
}

type Key<'a> = Spanned<std::borrow::Cow<'a, str>>;
type Keys = [(&'static str, &'static str)];

impl Reader<'_> {
    fn at(&self, error: Error, span: Range<usize>) -> Error {
        locate(error, self.path, self.text, span)
    }

    fn not_toml(&self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or(0..0);
        let error = self.at(Error::new(format!("this is not TOML: {}", error.message())), span);
        let line = error.location.as_ref().map_or("", |place| &place.source_line);
        let hint = match () {
            () if line.contains(['“', '”', '‘', '’']) => {
                "this line has a smart quote; type a straight one"
            }
            () if line.contains('\r') => "save the file with LF or CRLF line endings",
            () if line.contains(|it: char| it.is_whitespace() && !it.is_ascii()) => {
                "this line has a character that only looks like a space; type it again"
            }
            () if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|it| line.starts_with(it)) => {
                "finish the merge, and take its markers out"
            }
            () if error.message.contains("duplicate") => {
                "write each key once, with all its values in one list"
            }
            () => {
                r#"a line looks like hosts = ["a.example.com", "b.example.com"], and a comment starts with #"#
            }
        };
        error.hint(hint)
    }

    /// The example for `key`, if it is among `keys`.
    fn known(&self, keys: &Keys, key: &Key<'_>) -> Result<&'static str, Error> {
        let name: &str = key.get_ref();
        let find = |keys: &Keys| keys.iter().find(|(known, _)| *known == name).map(|it| it.1);
        find(keys).ok_or_else(|| {
            let error = Error::new(format!("there is no setting `{name}` here"));
            let mut names = Vec::from_iter(keys.iter().map(|(name, _)| *name));
            names.extend(TABLES.iter().filter(|_| keys == LISTS));
            let error = match (find(&LISTS), find(&LIMITS)) {
                (Some(_), _) => error.hint("move this line above the first [table]"),
                (_, Some(_)) => error.hint("move this line below a line that says [limits]"),
                _ => error.suggest(name, &names, &format!("the settings are {}", names.join(", "))),
            };
            self.at(error, key.span())
        })
    }

    fn add(
        &mut self,
        keys: &Keys,
        key: &Key<'_>,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<(), Error> {
        let (example, key): (_, &str) = (self.known(keys, key)?, key.get_ref());
        let written = match value.get_ref() {
            DeValue::String(text) if !text.trim().is_empty() => text.to_string(),
            DeValue::Integer(number) if keys == LIMITS || key == "expose" => number.to_string(),
            DeValue::Float(number) if keys == LIMITS => number.to_string(),
            _ => {
                let error = Error::new(format!("`{key}` can't take this"));
                return Err(
                    self.at(error.hint(format!("write it like {key} = {example}")), value.span())
                );
            }
        };
        let items = self.items(key, &written).map_err(|error| self.at(error, value.span()))?;
        let entry =
            |item| Entry { item, key: key.into(), written: written.clone(), span: value.span() };
        self.entries.extend(items.into_iter().map(entry));
        Ok(())
    }

    fn items(&self, key: &str, text: &str) -> Result<Vec<Item>, Error> {
        let wrong = |hint: String| Error::new(format!("`{key}` can't be {text:?}")).hint(hint);
        let place = || match text.contains(['*', '$', '\0']) && !self.place(text).exists() {
            true => Err(wrong(
                "name one file or folder, with no pattern or variable; ~ is your home".into(),
            )),
            false => Ok(self.place(text)),
        };
        Ok(vec![match key {
            "presets" => {
                let find = |name| Ok(Item::Preset(Preset::find(name)?.name.into()));
                return typed::list(text).into_iter().map(find).collect();
            }
            "hosts" => {
                let check = |host: String| {
                    cerco_policy::check_host(&host).map(|()| Item::Grant(Grant::Host(host)))
                };
                return typed::hosts(text).into_iter().map(check).collect();
            }
            "ssh" if cerco_ssh::Host::is_one(text) => Item::Ssh(text.trim().into()),
            "ssh" => {
                return Err(wrong("write example.com, git@example.com:2222, or an alias".into()));
            }
            "read" => Item::Grant(Grant::Read(place()?)),
            "write" => Item::Grant(Grant::Write(place()?)),
            "expose" => Item::Grant(Grant::Expose(typed::port(text).map_err(wrong)?)),
            "policies" => Item::Policy(place()?),
            "drop-rules" => Item::DropRule(text.trim().into()),
            "env" => Item::Env(text.parse().map_err(|error| wrong(format!("{error}")))?),
            "budget" => Item::Budget(text.parse().map_err(wrong)?),
            "timeout" => Item::Timeout(parse_duration(text).map_err(wrong)?),
            "memory" => Item::Memory(parse_size(text).map_err(wrong)?),
            "cpus" => Item::Cpus(parse_cpus(text).map_err(wrong)?),
            "pids" => Item::Pids(parse_pids(text).map_err(wrong)?),
            "snapshot" => Item::SnapshotLimit(parse_size(text).map_err(wrong)?),
            _ => Item::TraceLimit(parse_size(text).map_err(wrong)?),
        }])
    }

    fn place(&self, text: &str) -> std::path::PathBuf {
        typed::place(text.as_ref(), &self.path.with_file_name(""), self.home)
    }

    fn secret(&mut self, key: &Key<'_>, value: &Spanned<DeValue<'_>>) -> Result<(), Error> {
        let name: &str = key.get_ref();
        if LISTS.iter().chain(&LIMITS).any(|(known, _)| *known == name) {
            self.known(&[], key)?;
        }
        let values = value.get_ref().as_array().map_or(std::slice::from_ref(value), |all| all);
        let hosts = values.iter().map(|host| host.get_ref().as_str().filter(|it| it.contains('.')));
        let written = hosts.collect::<Option<Vec<_>>>().unwrap_or_default().join(", ");
        let spec = typed::secret(&format!("{name}={written}")).parse().map_err(|_| {
            let error = Error::new(format!("name the hosts that may get `{name}`")).hint(
                r#"write API_KEY = "api.example.com"; the value comes from your environment, never from this file"#,
            );
            self.at(error, value.span())
        })?;
        let (item, span) = (Item::Secret(name.into(), spec), value.span());
        self.entries.push(Entry { item, key: name.into(), written, span });
        Ok(())
    }
}
