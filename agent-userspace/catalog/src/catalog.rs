//! Loads the catalog, and answers questions about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use crate::fact::{Fact, Shape};
use crate::index::Index;
use crate::pattern::{Parts, Pattern};
use crate::private::TMPDIR;

/// The catalog that ships with cerco.
pub const TEXT: &str = include_str!("../../../policies/catalog.toml");

/// Its entries, which the build has parsed, since TOML takes milliseconds of every start.
const PARSED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/catalog"));

/// By entry and key, each list.
type Entries = BTreeMap<String, BTreeMap<String, Vec<String>>>;

static IN_USE: OnceLock<Catalog> = OnceLock::new();

/// Why a text can't be the catalog.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It isn't TOML, or has a value that is no list of strings.
    #[error(transparent)]
    Syntax(#[from] basic_toml::Error),
    /// An entry, and what is wrong with it.
    #[error("[{0}]: {1}")]
    Entry(String, String),
    /// [`Catalog::install`] came too late.
    #[error("another catalog is in use already")]
    InUse,
}

/// One element of a list.
#[derive(Clone, Debug)]
pub struct Item {
    /// The name of its entry.
    pub tool: String,
    /// A place, or else a host or a word, of which only the text matters.
    pub pattern: Pattern,
}

/// Every entry's lists, by fact, and within a fact by entry.
#[derive(Clone, Debug)]
pub struct Catalog {
    lists: BTreeMap<Fact, Vec<Item>>,
    index: OnceLock<Index>,
}

impl Catalog {
    /// The catalog of this process, which is [`TEXT`] unless another was installed.
    #[expect(clippy::expect_used, reason = "the text is built in, and every test loads it")]
    pub fn get() -> &'static Self {
        IN_USE.get_or_init(|| {
            let entries = postcard::from_bytes(PARSED).expect("the build wrote entries");
            Self::of_entries(entries).expect("policies/catalog.toml is valid")
        })
    }

    /// Makes this the catalog of the process, which must not have used one yet.
    pub fn install(self) -> Result<(), Error> {
        IN_USE.set(self).map_err(|_| Error::InUse)
    }

    /// Reads entries, and refuses whatever could have no effect.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::of_entries(basic_toml::from_str(text)?)
    }

    fn of_entries(entries: Entries) -> Result<Self, Error> {
        let mut catalog = Self { lists: BTreeMap::new(), index: OnceLock::new() };
        for (tool, lists) in entries {
            let refuse = |why: String| Err(Error::Entry(tool.clone(), why));
            if !is_label(&tool) {
                return refuse("a name has only lower-case letters, digits and dashes".into());
            }
            let lists =
                lists.into_iter().map(|(key, it)| Ok((Fact::from_key(&key).ok_or(key)?, it)));
            let lists = match lists.collect::<Result<BTreeMap<_, _>, String>>() {
                Ok(lists) => lists,
                Err(key) => return refuse(format!("unknown field `{key}`")),
            };
            let mut needs = lists.keys().filter_map(|fact| Some((fact, fact.needs()?)));
            if let Some((fact, needed)) = needs.find(|(_, it)| !lists.contains_key(it)) {
                return refuse(format!("{fact:?} has no effect without {needed:?}"));
            }
            for (fact, text) in lists.into_iter().flat_map(|(fact, list)| {
                list.into_iter().map(move |text| (fact, Pattern::new(text)))
            }) {
                if let Some(problem) = catalog.problem(fact, &text) {
                    return refuse(format!("{:?} {problem}", text.text()));
                }
                let item = Item { tool: tool.clone(), pattern: text };
                catalog.lists.entry(fact).or_default().push(item);
            }
        }
        Ok(catalog)
    }

    fn problem(&self, fact: Fact, pattern: &Pattern) -> Option<&'static str> {
        match fact.shape() {
            Shape::Host if !pattern.text().split('.').all(is_label) => Some("is no host name"),
            Shape::Place if !pattern.is_well_formed() => Some("can match no path"),
            _ if fact == Fact::Variables && !is_variable(pattern.text()) => {
                Some("is not NAME=PLACE, with a place in the home or $TMPDIR")
            }
            _ if fact == Fact::Commands && self.agent_for(pattern.text()).is_some() => {
                Some("starts another agent")
            }
            _ => None,
        }
    }

    /// A copy in which each of `more` is listed too: an entry's name, a fact and an item.
    pub fn with(&self, more: &[(String, Fact, String)]) -> Self {
        let mut catalog = Self { lists: self.lists.clone(), index: OnceLock::new() };
        for (tool, fact, text) in more {
            let items = catalog.lists.entry(*fact).or_default();
            let item = Item { tool: tool.clone(), pattern: Pattern::new(text.clone()) };
            items.insert(items.partition_point(|other| other.tool <= *tool), item);
        }
        catalog
    }

    /// Every fact and what is listed under it.
    pub fn items(&self) -> impl Iterator<Item = (Fact, &Item)> {
        self.lists.iter().flat_map(|(fact, items)| items.iter().map(|item| (*fact, item)))
    }

    /// What all entries list under `fact`.
    pub fn all(&self, fact: Fact) -> &[Item] {
        self.lists.get(&fact).map_or(&[], Vec::as_slice)
    }

    /// What the entry `tool` lists under `fact`.
    pub fn of(&self, tool: &str, fact: Fact) -> &[Item] {
        let all = self.all(fact);
        let end = all.partition_point(|item| *item.tool <= *tool);
        &all[all.partition_point(|item| *item.tool < *tool)..end]
    }

    /// The entries that list anything under `fact`.
    pub fn tools_with(&self, fact: Fact) -> BTreeSet<&str> {
        self.all(fact).iter().map(|item| item.tool.as_str()).collect()
    }

    /// The first entry that lists exactly `word` under `fact`.
    pub fn tool_listing(&self, fact: Fact, word: &str) -> Option<&str> {
        self.all(fact).iter().find(|item| item.pattern.text() == word).map(|item| &*item.tool)
    }

    /// The agent that `command` starts.
    pub fn agent_for(&self, command: &str) -> Option<&str> {
        self.tool_listing(Fact::Commands, command)
    }

    /// Whether `tool` is the name of an agent.
    pub fn is_agent(&self, tool: &str) -> bool {
        !self.of(tool, Fact::Commands).is_empty()
    }

    /// The entries that list `path` under any of `facts`, and don't call it harmless. `~` stands for
    /// `home` and for other users' homes, and `.` for `workspace` and any other folder but a home.
    pub fn tools_covering(
        &self,
        facts: &[Fact],
        path: &str,
        home: &str,
        workspace: &str,
    ) -> Vec<&str> {
        let candidates = self.index().candidates(facts, path);
        if candidates.is_empty() {
            return Vec::new();
        }
        let parts = Parts::new(path, home, workspace);
        let covers = |item: &Item| item.pattern.covers(&parts);
        let items = candidates.into_iter().map(|(fact, place)| &self.all(fact)[place]);
        let tools = items.filter(|item| covers(item)).map(|item| item.tool.as_str());
        tools.filter(|tool| !self.of(tool, Fact::Harmless).iter().any(covers)).collect()
    }

    /// Whether the last parts of `folder` are listed under any of `facts`.
    pub fn names_folder(&self, facts: &[Fact], folder: &str) -> bool {
        self.index().named(facts, folder).any(|(fact, place)| {
            folder.strip_suffix(self.all(fact)[place].text()).is_some_and(|it| it.ends_with('/'))
        })
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (fact, items) in &self.lists {
                (0..).zip(items).for_each(|(place, item)| index.add(&item.pattern, *fact, place));
            }
            index
        })
    }
}

impl Item {
    /// As it was written.
    pub fn text(&self) -> &str {
        self.pattern.text()
    }

    /// The first word, and the rest after a space.
    pub fn halves(&self) -> (&str, &str) {
        self.text().split_once(' ').unwrap_or((self.text(), ""))
    }

    /// The folders between the home and this place.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        let text = self.text();
        let above = text.match_indices('/').skip(1).map(|(at, _)| &text[..at]);
        above.filter(|folder| folder.starts_with("~/") && !folder.contains('*'))
    }
}

fn is_variable(text: &str) -> bool {
    text.split_once('=').is_some_and(|(_, value)| value == TMPDIR || value.contains('~'))
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_could_have_no_effect_is_refused() {
        for (text, cause) in [
            ("[a]\ncahces = []", "unknown field `cahces`"),
            ("[a]\ncaches = '~/a'", "expected a sequence"),
            ("[A]", "[A]: a name has only"),
            ("[a]\nregistry = ['https://a.example']", "is no host name"),
            ("[a]\ncaches = ['.cache/a']", "can match no path"),
            ("[a]\ncaches = ['~/a/']", "can match no path"),
            ("[a]\nvariables = ['A=/a']", "is not NAME=PLACE"),
            ("[a]\nstate = ['~/.a']", "State has no effect without Commands"),
            ("[a]\ncommands = ['c']\n[b]\ncommands = ['c']", "[b]: \"c\" starts another agent"),
        ] {
            let error = Catalog::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_index_misses_no_pattern() {
        let catalog = Catalog::get();
        for (fact, item) in catalog.items().filter(|(fact, _)| fact.shape() == Shape::Place) {
            for filling in ["", "x", "x/y", "long-name"] {
                let text = item.text().replace('*', filling);
                let rest = text.trim_start_matches('~').trim_start_matches("./");
                for path in ["", "/h", "/w/"].map(|it| [it, rest].concat()) {
                    for path in [format!("{path}/below"), path] {
                        let found = catalog.index().candidates(&[fact], &path);
                        let is_it = |&(_, place): &_| std::ptr::eq(&catalog.all(fact)[place], item);
                        let is_covered = item.pattern.covers_path(&path, "/h", "/w");
                        assert!(!is_covered || found.iter().any(is_it), "{item:?} {path}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_file_is_harmless_only_to_the_entry_that_says_so() {
        let text = "[a]\nkeyrings = ['~/a']\nharmless = ['*.pub']\n[b]\nkeyrings = ['~/a/b']";
        let catalog = Catalog::parse(text).unwrap();
        let tools = |path| catalog.tools_covering(&Fact::CREDENTIALS, path, "/h", "/w");
        assert_eq!(tools("/h/a/b/key"), ["a", "b"]);
        assert_eq!(tools("/h/a/b/key.pub"), ["b"]);
    }
}
