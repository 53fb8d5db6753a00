//! The presets in `policies/` and in the catalog, and which of them a selection means.

use cerco_catalog::{Catalog, Fact};

use super::generated::{AllowedHost, workspace_parents};
use super::guarded::Guarded;
use super::places::Host;
use super::selection::{Selection, Setting};
use super::servers::Servers;
use super::source::{Origin, Source};
use super::template::Scope;
use super::tokens::{Anatomy, rules, tokens};
use crate::{Error, write};

/// The name of a file under `policies/`, and its text.
type File = (&'static str, &'static str);

macro_rules! cedar {
    ($name:literal) => {
        (concat!($name, ".cedar"), include_str!(concat!("../../../../policies/", $name, ".cedar")))
    };
}

/// A named set of rules that ships with cerco.
#[derive(Clone, Copy)]
pub struct Preset {
    /// What `--preset` takes.
    pub name: &'static str,
    /// Whether it stands in for the default, rather than adding to it.
    pub is_base: bool,
    /// Its rules and test cases. None for the preset of a catalog entry.
    files: Option<(File, &'static str)>,
}

macro_rules! preset {
    ($name:literal, $is_base:literal) => {{
        let cases = include_str!(concat!("../../../../policies/", $name, ".cases"));
        Preset { name: $name, is_base: $is_base, files: Some((cedar!($name), cases)) }
    }};
}

/// The presets that have a file. The first is the default.
const WRITTEN: [Preset; 8] = [
    preset!("workspace-write", true),
    preset!("read-only", true),
    preset!("full-access", true),
    preset!("none", true),
    preset!("no-publish", false),
    preset!("protect-main", false),
    preset!("github-read-only", false),
    preset!("trifecta", false),
];

const CHECKOUTS: File = cedar!("shared/checkouts");
const CONTAINER: File = cedar!("shared/container");
const ENTRY: File = cedar!("shared/entry");
const ESCAPE_SOCKETS: File = cedar!("shared/escape-sockets");
const GIT: File = cedar!("shared/git");
const LEARNED: File = cedar!("shared/learned");
const OWN_PLACES: File = cedar!("shared/own-places");
const PRIVATE_ADDRESSES: File = cedar!("shared/private-addresses");
const REPOSITORY: File = cedar!("shared/repository");
const RUNS_LATER: File = cedar!("shared/runs-later");
const SECRETS: File = cedar!("shared/secrets");
const SYSTEM: File = cedar!("shared/system");

/// The rules that only some runs get. They can be dropped anywhere.
pub(super) const CONDITIONAL_RULES: &[&str] = &[
    "git-checkouts",
    "git-settings",
    "git-worktrees",
    "no-git-credentials",
    "not-a-secret",
    "repository",
    "protect-default-branch",
    "ssh-agent",
    "no-agent-logins",
    "cache-parents",
];

impl Preset {
    /// Every preset: those that have a file, then the catalog's agents and registries.
    pub fn all() -> Vec<Self> {
        let [agents, registries] =
            [Fact::Commands, Fact::Registry].map(|fact| Catalog::get().tools_with(fact));
        let entries = agents.union(&registries).map(|name| Self::of_entry(name));
        WRITTEN.into_iter().chain(entries).collect()
    }

    fn of_entry(name: &'static str) -> Self {
        Self { name, is_base: false, files: None }
    }

    /// The preset that `--preset NAME` means.
    pub fn find(name: &str) -> Result<Self, Error> {
        let name = &*name.to_lowercase().replace('_', "-");
        let name = if name == "danger-full-access" { "full-access" } else { name };
        let all = Self::all();
        all.iter().find(|preset| preset.name == name).copied().ok_or_else(|| {
            let known: Vec<_> = all.iter().map(|preset| preset.name).collect();
            let all = format!("the presets are {}", known.join(", "));
            Error::new(format!("there is no preset `{name}`")).suggest(name, &known, &all)
        })
    }

    /// Its test cases, as `cerco policy test` reads them.
    pub fn cases(&self) -> String {
        if let Some((_, cases)) = self.files {
            return cases.into();
        }
        let cases = Catalog::get().of(self.name, Fact::Cases).iter();
        cases.fold(format!("policy --preset {}", self.name), |text, it| text + "\n" + it.text())
    }

    /// Its own rules.
    fn text(&self, scope: Scope<'_>) -> Result<String, Error> {
        match self.files {
            Some(((_, text), _)) => scope.fill(text),
            None => {
                Scope { tool: Some(self.name), ..scope }.fill(&ENTRY.1.replace("NAME", self.name))
            }
        }
    }
}

/// The principal for a run of `command`: a known agent's name, or else the command's last part.
pub fn agent_for_command(command: &str) -> &str {
    let name = command.rsplit('/').next().unwrap_or(command);
    Catalog::get().agent_for(name).unwrap_or(name)
}

/// The base, then the agent's preset, then the others.
fn choose(names: &[String], agent: &str) -> Result<Vec<Preset>, Error> {
    let named = names.iter().map(|name| Preset::find(name)).collect::<Result<Vec<_>, _>>()?;
    let mut bases = named.iter().copied().filter(|preset| preset.is_base);
    let base = bases.next().unwrap_or(WRITTEN[0]);
    if let Some(other) = bases.find(|other| other.name != base.name) {
        let message = format!("`{}` and `{}` are both base presets", base.name, other.name);
        return Err(Error::new(message).hint("name only one of them"));
    }
    let has_preset = base.name != "none" && Catalog::get().is_agent(agent);
    let agent = has_preset.then(|| Preset::find(agent)).transpose()?;
    Ok([base].into_iter().chain(agent).chain(named).collect())
}

pub(super) fn sources(
    selection: &Selection,
    setting: &Setting,
    host: &Host,
    allowed: &[AllowedHost],
    guarded: &Guarded<'_>,
) -> Result<Vec<Source>, Error> {
    let agent = &setting.agent;
    let chosen = choose(&selection.presets, agent)?;
    let presets = Vec::from_iter(chosen.iter().map(|preset| preset.name));
    let followed = (!setting.followed.is_empty()).then(|| Catalog::get().with(&setting.followed));
    let servers = Servers::of(setting, &presets);
    let scope = Scope {
        catalog: followed.as_ref().unwrap_or(Catalog::get()),
        tool: None,
        principal: agent,
        presets: &presets,
        shares_home: setting.shares_home,
        secret_settings: &setting.secret_settings,
    };
    let mut sources: Vec<Source> = Vec::new();
    let mut add = |name: &str, text: String| {
        let name = format!("preset {name}");
        if sources.iter().all(|source| source.name != name) {
            sources.push(Source { name, text, origin: Origin::Cerco, folder: None });
        }
    };
    for preset in chosen {
        add(preset.name, preset.text(scope)?);
        add(&format!("{} servers", preset.name), servers.rules(preset.name));
        let shared: &[File] = match preset.name {
            "workspace-write" => &[RUNS_LATER, SYSTEM, SECRETS, ESCAPE_SOCKETS],
            "read-only" if !selection.writes.is_empty() => {
                &[RUNS_LATER, SYSTEM, SECRETS, ESCAPE_SOCKETS]
            }
            "read-only" => &[SYSTEM, SECRETS, ESCAPE_SOCKETS],
            "full-access" => &[ESCAPE_SOCKETS],
            _ => &[],
        };
        for file @ (name, text) in shared {
            let text = scope.fill(text)?;
            match *file {
                SECRETS => add(name, guarded.fill(&text)?),
                RUNS_LATER => add(name, guarded.extend_to_worktrees(&text)?),
                _ => add(name, text),
            }
        }
        if preset.name == "workspace-write" {
            add(CHECKOUTS.0, guarded.fill(CHECKOUTS.1)?);
        }
        if shared.contains(&SYSTEM) {
            add(REPOSITORY.0, guarded.fill(REPOSITORY.1)?);
            add(OWN_PLACES.0, scope.fill(OWN_PLACES.1)?);
            add("workspace-parents", workspace_parents(host)?);
            add(PRIVATE_ADDRESSES.0, except_addresses(PRIVATE_ADDRESSES.1, allowed, &servers));
            add(CONTAINER.0, if setting.in_container { CONTAINER.1.into() } else { String::new() });
        }
        if shared.contains(&RUNS_LATER) {
            add(GIT.0, guarded.fill(&scope.fill(GIT.1)?)?);
        }
        if preset.name == "protect-main"
            && let Some(branch) = host.repository.default_branch()
        {
            add("default-branch", protect_branch(&branch));
        }
    }
    Ok(sources)
}

/// The text of each forbid that a learned policy may need: those with which the default presets
/// protect secrets, files that run later and sockets, whichever the agent, and a few more.
pub fn default_forbids() -> Result<Vec<String>, Error> {
    let agents = Vec::from_iter(Catalog::get().tools_with(Fact::Commands));
    let scope = Scope {
        catalog: Catalog::get(),
        tool: None,
        principal: "",
        presets: &agents,
        shares_home: true,
        secret_settings: &[],
    };
    let [secrets, git] =
        [SECRETS, GIT].map(|(_, text)| Guarded::default().fill(&scope.fill(text)?));
    let (secrets, git) = (secrets?, git?);
    let shared = [&secrets, ESCAPE_SOCKETS.1, &git, RUNS_LATER.1, LEARNED.1];
    let shared = shared.into_iter().map(|text| scope.fill(text));
    let own = agents.iter().map(|agent| Preset::of_entry(agent).text(scope));
    let forbid = |rule: &str| {
        let effect = Anatomy::of(rule, 0..rule.len()).effect;
        let first = tokens(rule, 0..rule.len()).next()?;
        (&rule[effect] == "forbid").then(|| rule[first.start..].to_owned())
    };
    let text = shared.chain(own).collect::<Result<String, _>>()?;
    Ok(rules(&text).filter_map(forbid).collect())
}

/// Exempts from the one forbid in `text` the addresses that `--allow-host` names, and the user's servers.
fn except_addresses(text: &str, allowed: &[AllowedHost], servers: &Servers<'_>) -> String {
    let exceptions = (allowed.iter().filter(|host| host.is_address).chain(servers.hosts()))
        .map(|host| format!("\nunless {{ {} }}", host.condition));
    format!("{}{};", text.trim_end().trim_end_matches(';'), exceptions.collect::<String>())
}

fn protect_branch(branch: &str) -> String {
    format!(
        r#"@id("protect-default-branch")
@reason("The default branch is protected. Commit to another branch.")
@severity("high")
forbid (principal, action in Action::"modify", resource in Path::{});"#,
        write::string(&format!("$GIT_DIR/refs/heads/{branch}"))
    )
}
