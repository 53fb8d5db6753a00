//! `cerco policy diff`: does B allow anything that A doesn't?

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cerco_core::event::{FileContext, Resource};
use cerco_core::{Action, Protocol};
use cerco_policy::{Excess, Policy, Preset, Witness};
use cerco_trace::{printable, shell_words};
use serde::Serialize;
use serde_json::json;

use super::options::{Caller, PolicyArgs};
use super::output::{print, status};
use super::question::describe;

/// The policies are compiled and compared anew for each agent that they name.
const MOST_AGENTS: usize = 32;

#[derive(clap::Args, Debug)]
pub(crate) struct Diff {
    /// The earlier policy: a file, a folder, or presets joined by commas
    #[arg(value_name = "A")]
    old: String,
    /// The later policy. Files stand alone unless --preset adds to both
    #[arg(value_name = "B")]
    new: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// One direction of a difference.
#[derive(Default, Serialize)]
struct Side {
    requests: Vec<Example>,
    undecided: Vec<&'static str>,
}

#[derive(Serialize)]
struct Example {
    action: &'static str,
    resource: String,
    /// The arguments that put this request to `cerco check`.
    check: Vec<String>,
    /// Set when both allow it, but only A adds this mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    mark_shed: Option<String>,
}

impl Diff {
    fn load(&self, side: &str) -> Result<Policy> {
        let caller = Caller::current()?;
        let (mut selection, setting) = self.policy.resolve(&caller, None)?;
        selection.standing_folders = false;
        if Path::new(side).exists() {
            selection.paths.push(caller.folder.join(side));
            selection.presets.extend(selection.presets.is_empty().then(|| "none".into()));
        } else {
            let is_preset = |name| Preset::find(name).is_ok();
            ensure!(side.split(',').all(is_preset), "{side:?} is neither a file nor a preset");
            selection.presets.extend(side.split(',').map(String::from));
        }
        Ok(Policy::load(&selection, &setting)?)
    }

    /// The policies' own agent, and unless one was asked for, every other that they name.
    fn agents(&self, policies: [&Policy; 2]) -> Vec<String> {
        let mut agents = vec![policies[0].agent().to_owned()];
        if self.policy.agent.is_none() {
            let named = policies.map(Policy::agents_named).concat();
            agents.extend(named.contains(&agents[0]).then(|| format!("not-{}", named.concat())));
            agents.extend(named);
            agents[1..].sort();
            agents.dedup();
        }
        agents
    }

    pub(super) fn run(self) -> Result<ExitCode> {
        let (old, new) = (self.load(&self.old)?, self.load(&self.new)?);
        let (mut lost, mut gained) = (Side::default(), Side::default());
        let agents = self.agents([&old, &new]);
        ensure!(
            agents.len() <= MOST_AGENTS + 2,
            "these policies name more than {MOST_AGENTS} agents; compare them for one, with --agent"
        );
        for agent in agents {
            let [before, after] =
                [&old, &new].map(|it| Policy::from_bound(it.text(), &agent, it.user()));
            let difference = cerco_policy::diff(&before?, &after?)?;
            let agent = Some(agent.as_str()).filter(|agent| *agent != old.agent());
            lost.add(difference.only_old_allows, agent, None);
            gained.add(difference.only_new_allows, agent, None);
            for (mark, excess) in difference.marks_shed {
                gained.add(excess, agent, Some(mark));
            }
        }
        let relation = match (gained.differs(), lost.differs()) {
            (Some(false), Some(false)) => "equivalent",
            (Some(false), Some(true)) => "narrower",
            (Some(true), Some(false)) => "wider",
            (Some(true), Some(true)) => "neither",
            _ => "undecided",
        };
        if self.json {
            print(json!({ "relation": relation, "only_b_allows": gained, "only_a_allows": lost }))?;
        } else {
            print(match (relation, gained.differs()) {
                ("equivalent", _) => "B is equivalent to A".into(),
                ("neither", _) => "B is neither narrower nor wider than A".into(),
                ("undecided", Some(false)) => "B allows nothing new; the rest is undecided".into(),
                ("undecided", _) => "the comparison is partly undecided".into(),
                _ => format!("B is {relation} than A"),
            })?;
            gained.print("B")?;
            lost.print("A")?;
        }
        Ok(status(gained.differs() == Some(false)))
    }
}

impl Side {
    /// Keeps one example for each action.
    fn add(&mut self, excess: Excess, agent: Option<&str>, mark_shed: Option<String>) {
        for witness in excess.witnesses {
            let action = witness.action.name();
            if !self.requests.iter().any(|it| it.action == action && it.mark_shed == mark_shed) {
                let (resource, check) = (describe(&witness.resource), check_words(&witness, agent));
                self.requests.push(Example {
                    action,
                    resource,
                    check,
                    mark_shed: mark_shed.clone(),
                });
            }
        }
        self.undecided.extend(excess.undecided.into_iter().map(Action::name));
        self.undecided.sort_unstable();
        self.undecided.dedup();
    }

    /// None if that is undecided.
    fn differs(&self) -> Option<bool> {
        let found = !self.requests.is_empty();
        (found || self.undecided.is_empty()).then_some(found)
    }

    fn print(&self, name: &str) -> Result<()> {
        for example in &self.requests {
            let request = shell_words(&example.check);
            print(match &example.mark_shed {
                Some(mark) => {
                    format!("  only A adds the mark {}: {request}", printable(mark.as_bytes()))
                }
                None => format!("  only {name} allows: {request}"),
            })?;
        }
        for action in &self.undecided {
            print(format!("  undecided: whether there is any {action} that only {name} allows"))?;
        }
        Ok(())
    }
}

fn check_words(witness: &Witness, agent: Option<&str>) -> Vec<String> {
    let text = |bytes: &[u8]| printable(bytes).into_owned();
    let mut words = vec![witness.action.name().into(), describe(&witness.resource)];
    let mut option = |name: &str, value: &[u8]| words.extend([format!("--{name}"), text(value)]);
    agent.iter().for_each(|agent| option("agent", agent.as_bytes()));
    witness.program.iter().for_each(|program| option("program", program));
    witness.marks.iter().for_each(|mark| option("mark", mark.as_bytes()));
    match &witness.resource {
        Resource::Endpoint { host, ip, protocol, .. } => {
            if !host.is_empty() {
                option("ip", ip.to_string().as_bytes());
            }
            if *protocol != Protocol::Tcp {
                option("protocol", protocol.name().as_bytes());
            }
        }
        Resource::Program { command, arguments, .. } => {
            option("command", command);
            words.extend((!arguments.is_empty()).then(|| "--".into()));
            words.extend(arguments.iter().map(|argument| text(argument)));
        }
        _ => {}
    }
    let context = match witness.resource {
        Resource::Endpoint { same_run, .. } | Resource::Socket { same_run, .. } => {
            FileContext { same_run, ..FileContext::default() }
        }
        Resource::File { context, .. } | Resource::Program { context, .. } => context,
        _ => FileContext::default(),
    };
    let flags = [
        ("--same-run", context.same_run),
        ("--harmless-config", context.harmless_config),
        ("--hard-linked", context.hard_linked),
        ("--empty", context.empty),
    ];
    // Before a program's arguments.
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, flags.iter().filter(|flag| flag.1).map(|flag| flag.0.into()));
    words
}
