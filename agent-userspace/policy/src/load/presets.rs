//! The presets in `policies/`, and which of them a selection means.

use std::path::Path;

use super::generated::{AllowedHost, workspace_parents};
use super::places::Host;
use super::source::{Origin, Source};
use super::tokens::{Anatomy, rules, tokens};
use crate::{Error, write};

/// A file under `policies/`, and its text.
type File = (&'static str, &'static str);

macro_rules! files {
    ($($name:literal),*) => {
        &[$((
            concat!($name, ".cedar"),
            include_str!(concat!("../../../../policies/", $name, ".cedar")),
        )),*]
    };
}

/// A named set of rules that ships with cerco.
pub struct Preset {
    pub name: &'static str,
    /// Whether it stands in for the default, rather than adding to it.
    pub is_base: bool,
    /// Its test cases, as `cerco policy test` reads them.
    pub cases: &'static str,
    files: &'static [File],
}

macro_rules! preset {
    ($name:literal, $is_base:literal, $($file:literal),*) => {
        Preset {
            name: $name,
            is_base: $is_base,
            cases: include_str!(concat!("../../../../policies/", $name, ".cases")),
            files: files!($($file),*),
        }
    };
    (base $name:literal $(+ $shared:literal)*) => { preset!($name, true, $name $(, $shared)*) };
    ($name:literal) => { preset!($name, false, $name) };
}

impl Preset {
    /// Whether it is one of the two that confine the agent, and so share their guard-rails.
    fn confines(&self) -> bool {
        matches!(self.name, "workspace-write" | "read-only")
    }
}

/// Every preset. The first is the default.
pub const PRESETS: &[Preset] = &[
    preset!(base "workspace-write" + "shared/guard-rails"),
    preset!(base "read-only"),
    preset!(base "full-access" + "shared/escape-sockets"),
    preset!(base "none"),
    preset!("claude-code"),
    preset!("codex"),
    preset!("gemini-cli"),
    preset!("aider"),
    preset!("node"),
    preset!("python"),
    preset!("rust"),
    preset!("no-publish"),
    preset!("protect-main"),
    preset!("github-read-only"),
    preset!("trifecta"),
];

const CONFINED: &[File] = files!("shared/system", "shared/secrets", "shared/escape-sockets");
const PRIVATE_ADDRESSES: File = files!("shared/private-addresses")[0];
const GIT_CONFIG: File = files!("shared/git-config")[0];

/// The rules that only some workspaces get. They can be dropped anywhere.
pub(super) const CONDITIONAL_RULES: [&str; 2] = ["no-git-config", "protect-default-branch"];

/// Keeps a home inside a temporary folder closed. It must go when the home holds such a folder.
const EXCEPT_HOME: &str = "\nunless { resource in Path::\"~\" }";

/// The agents that have presets, by the command that starts each.
const AGENTS: [(&str, &str); 4] =
    [("claude", "claude-code"), ("codex", "codex"), ("gemini", "gemini-cli"), ("aider", "aider")];

/// The principal for a run of `command`: a known agent's name, or else the command's last part.
pub fn agent_for_command(command: &str) -> &str {
    let name = command.rsplit('/').next().unwrap_or(command);
    AGENTS.iter().find(|(known, _)| *known == name).map_or(name, |(_, agent)| agent)
}

fn find(name: &str) -> Result<&'static Preset, Error> {
    let name = if name == "danger-full-access" { "full-access" } else { name };
    PRESETS.iter().find(|preset| preset.name == name).ok_or_else(|| {
        let known: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
        let all = format!("the presets are {}", known.join(", "));
        Error::new(format!("there is no preset `{name}`")).suggest(name, &known, &all)
    })
}

/// The base, then the agent's preset, then the others.
fn choose(names: &[String], agent: &str) -> Result<Vec<&'static Preset>, Error> {
    let named = names.iter().map(|name| find(name)).collect::<Result<Vec<_>, _>>()?;
    let mut bases = named.iter().copied().filter(|preset| preset.is_base);
    let base = bases.next().unwrap_or(&PRESETS[0]);
    if let Some(other) = bases.find(|other| other.name != base.name) {
        let message = format!("`{}` and `{}` are both base presets", base.name, other.name);
        return Err(Error::new(message).hint("name only one of them"));
    }
    let has_preset = base.name != "none" && AGENTS.iter().any(|(_, known)| *known == agent);
    let agent = has_preset.then(|| find(agent)).transpose()?;
    Ok([base].into_iter().chain(agent).chain(named).collect())
}

pub(super) fn sources(
    names: &[String],
    agent: &str,
    host: &Host,
    allowed: &[AllowedHost],
) -> Result<Vec<Source>, Error> {
    let mut sources: Vec<Source> = Vec::new();
    let home_holds_temporary =
        ["/tmp", "/var/tmp"].iter().any(|it| Path::new(it).starts_with(&host.home));
    let mut add = |(name, text): (&str, &str)| {
        let name = format!("preset {name}");
        if sources.iter().all(|source| source.name != name) {
            let text =
                if home_holds_temporary { text.replace(EXCEPT_HOME, "") } else { text.into() };
            sources.push(Source { name, text, origin: Origin::Cerco });
        }
    };
    for preset in choose(names, agent)? {
        preset.files.iter().copied().for_each(&mut add);
        if preset.confines() {
            CONFINED.iter().copied().for_each(&mut add);
            add(("workspace-parents", &workspace_parents(host)?));
            add((PRIVATE_ADDRESSES.0, &except_addresses(PRIVATE_ADDRESSES.1, allowed)));
        }
        if preset.name == "workspace-write" && host.repository.exists {
            add(GIT_CONFIG);
        }
        if preset.name == "protect-main"
            && let Some(branch) = host.repository.default_branch()
        {
            add(("default-branch", &protect_branch(&branch)));
        }
    }
    Ok(sources)
}

/// The text of each forbid with which the default presets protect secrets, files that run later
/// and sockets, whichever the agent.
pub fn guard_rails() -> Vec<&'static str> {
    let is_agent = |preset: &&Preset| AGENTS.iter().any(|(_, agent)| *agent == preset.name);
    let presets = PRESETS[..1].iter().chain(PRESETS.iter().filter(is_agent));
    let files = CONFINED.iter().chain([&GIT_CONFIG]).chain(presets.flat_map(|preset| preset.files));
    let forbid = |rule: &'static str| {
        let effect = Anatomy::of(rule, 0..rule.len()).effect;
        let first = tokens(rule, 0..rule.len()).next()?;
        (&rule[effect] == "forbid").then(|| &rule[first.start..])
    };
    files.flat_map(|(_, text)| rules(text)).filter_map(forbid).collect()
}

/// Exempts from the one forbid in `text` the addresses that `--allow-host` names.
fn except_addresses(text: &str, allowed: &[AllowedHost]) -> String {
    let exceptions = (allowed.iter().filter(|host| host.is_address))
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
