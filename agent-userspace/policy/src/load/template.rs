//! Fills the catalog's lists into a preset, where it says `catalog("key", …)`.

use std::collections::BTreeSet;

use cerco_catalog::{Catalog, Fact, Item, PRIVATE_HOME, Root};

use super::tokens::rules;
use crate::Error;
use crate::write::{any_of, set, string};

/// Which entries the keys speak of.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) catalog: &'a Catalog,
    /// The one entry whose lists are meant, if not all are.
    pub(super) tool: Option<&'a str>,
    /// The run's own agent.
    pub(super) principal: &'a str,
    /// The presets that the run has.
    pub(super) presets: &'a [&'a str],
    /// Whether the run uses the user's own caches and agent's state.
    pub(super) shares_home: bool,
    /// The user's settings that hold a credential.
    pub(super) secret_settings: &'a [String],
}

impl<'a> Scope<'a> {
    /// `template` as plain Cedar, without the rules that an empty list leaves nothing to match.
    pub(super) fn fill(self, template: &str) -> Result<String, Error> {
        let mut text = String::new();
        let mut rest = template;
        while let Some((before, call)) = rest.split_once("catalog(\"")
            && let Some((keys, after)) = call.split_once("\")")
        {
            let condition = any_of(&self.conditions(keys)?);
            let is_clause = before.ends_with("{ ") && after.starts_with(" }");
            let (condition, end) = match &*condition {
                "" => (format!("{before}false"), after),
                _ if !is_clause => (format!("{before}({condition})"), after),
                short if !short.contains('\n') => (format!("{before}{short}"), after),
                long => (format!("{}\n  {long}\n", before.trim_end()), after.trim_start()),
            };
            (text, rest) = (text + &condition, end);
        }
        text += rest;
        text = text.replace(" || (false)", "");
        let is_idle = |text: &str| text.contains("\nwhen { false }");
        Ok(if is_idle(&text) { rules(&text).filter(|rule| !is_idle(rule)).collect() } else { text })
    }

    fn list(self, fact: Fact) -> &'a [Item] {
        self.tool.map_or(self.catalog.all(fact), |tool| self.catalog.of(tool, fact))
    }

    /// Conditions, any of which holds of what `keys` name.
    fn conditions(self, keys: &str) -> Result<Vec<String>, Error> {
        let catalog = Catalog::get();
        let is_loaded = |item: &Item| self.presets.contains(&&*item.tool);
        let serves_run = |item: &&Item| match catalog.is_agent(&item.tool) {
            true => item.tool == self.principal || is_loaded(item),
            false => !catalog.is_agent(self.principal),
        };
        let if_shared = |fact| if self.shares_home { self.list(fact) } else { &[] };
        let is_in_use = |login: &&Item| self.shares_home && is_loaded(login);
        Ok(match keys {
            "shared-caches" => places(if_shared(Fact::Caches).iter()),
            "shared-cache-parents" => parents(if_shared(Fact::Caches)),
            "shared-state" => places(if_shared(Fact::State).iter()),
            "shared-state-parents" => parents(if_shared(Fact::State)),
            "shared-settings" => places(if_shared(Fact::OwnSettings).iter()),
            "replaced-settings" | "secret-settings" if self.shares_home => Vec::new(),
            "secret-settings" => within(self.secret_settings.iter().map(String::as_str)),
            "replaced-settings" => places(self.list(Fact::MixedSettings).iter()),
            "private-state" => in_private_home(self.list(Fact::State)),
            "mount-points" => exactly(self.list(Fact::MountPoints).iter().map(Item::text)),
            "listed" => {
                let (patterns, paths): (Vec<_>, Vec<_>) =
                    self.list(Fact::Listed).iter().partition(|it| it.pattern.has_star());
                let patterns = patterns.into_iter().map(directly_in_folder);
                exactly(paths.into_iter().map(Item::text)).into_iter().chain(patterns).collect()
            }
            "own-scripts" => self.list(Fact::OwnScripts).iter().map(directly_in_folder).collect(),
            "unused-logins" => places(self.list(Fact::Logins).iter().filter(|it| !is_in_use(it))),
            "run-models" => one_of(self.list(Fact::Models).iter().filter(serves_run), HOST),
            "dry-runs" => one_of(self.list(Fact::DryRuns), COMMAND),
            "repository-copiers" => {
                one_of(self.list(Fact::RepositoryCopiers), "context.program.name")
            }
            "publishers" => publishing(Fact::Publishers),
            "image-pushers" => publishing(Fact::ImagePushers),
            _ => {
                let facts = keys.split("\", \"").map(Fact::from_key).collect::<Option<Vec<_>>>();
                let facts =
                    facts.ok_or_else(|| Error::new(format!("the catalog has no {keys}")))?;
                let items = facts.iter().flat_map(|fact| self.list(*fact));
                if facts[0].names_hosts() { one_of(items, HOST) } else { places(items) }
            }
        })
    }
}

const HOST: &str = "resource.host";
const COMMAND: &str = "context.command";

/// A Cedar set of `texts`, each after `prefix`. None if there are none.
fn literals<'a>(prefix: &str, texts: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let texts = BTreeSet::from_iter(texts);
    (!texts.is_empty()).then(|| set(texts.iter().map(|text| format!("{prefix}{}", string(text)))))
}

/// The condition that `subject` is among `items`, unless there are none.
pub(super) fn one_of<'a>(items: impl IntoIterator<Item = &'a Item>, subject: &str) -> Vec<String> {
    let set = literals("", items.into_iter().map(Item::text));
    Vec::from_iter(set.map(|set| format!("{set}.contains({subject})")))
}

fn places<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<String> {
    let is_name = |item: &&Item| item.pattern.root() == Root::Name;
    let (patterns, exact): (Vec<_>, Vec<_>) = items.partition(|item| item.pattern.has_star());
    let (names, paths): (Vec<_>, Vec<_>) = exact.into_iter().partition(is_name);
    let paths = literals("Path::", paths.into_iter().map(Item::text));
    let patterns = patterns.iter().map(|item| {
        let attribute = if is_name(item) { "name" } else { "path" };
        format!("resource.{attribute} like {}", string(item.text()))
    });
    let paths = paths.map(|set| format!("resource in {set}"));
    paths.into_iter().chain(one_of(names, "resource.name")).chain(patterns).collect()
}

/// The same places in the private home. A pattern would stand for a file beside such a place.
fn in_private_home(items: &[Item]) -> Vec<String> {
    let exact = items.iter().filter(|it| !it.pattern.has_star() && it.pattern.root() == Root::Home);
    let paths = Vec::from_iter(exact.map(|item| item.text().replacen('~', PRIVATE_HOME, 1)));
    within(paths.iter().map(String::as_str))
}

fn within<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    Vec::from_iter(literals("Path::", paths).map(|set| format!("resource in {set}")))
}

fn directly_in_folder(item: &Item) -> String {
    let folder = item.text().rsplit_once('/').unwrap_or_default().0;
    let [pattern, deeper] = [item.text(), &format!("{folder}/*/*")].map(string);
    format!("(resource.path like {pattern} && !(resource.path like {deeper}))")
}

fn parents(items: &[Item]) -> Vec<String> {
    exactly(items.iter().flat_map(Item::parents))
}

/// Without what lies beneath them.
fn exactly<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    Vec::from_iter(literals("Path::", paths).map(|set| format!("{set}.contains(resource)")))
}

/// For each entry, that one of its `commands` is given one of its words.
fn publishing(commands: Fact) -> Vec<String> {
    let catalog = Catalog::get();
    let condition = |tool| {
        let command = one_of(catalog.of(tool, commands), COMMAND).concat();
        let words = literals("", catalog.of(tool, Fact::PublishWords).iter().map(Item::text))?;
        Some(format!("({command} && context.args.containsAny({words}))"))
    };
    catalog.tools_with(commands).into_iter().filter_map(condition).collect()
}
