//! `cerco policy test`: requests, and what a policy is expected to say of them.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cerco_policy::{Policy, Preset, Ruling, Selection, Setting, read_text};
use cerco_trace::printable;
use clap::Parser;
use serde::Serialize;
use serde_json::json;

use super::options::{Caller, PolicyArgs};
use super::output::{print, status};
use super::question::Question;

/// Cases are judged in a home that exists nowhere, so they mean the same on every machine.
const HOME: &str = "/nonexistent/home";

#[derive(clap::Args, Debug)]
pub(crate) struct Test {
    /// .cases files, policies that have one beside them, or folders [default: those of --policy,
    /// or else the presets' own cases]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// One line of a `.cases` file.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
enum Line {
    Policy(PolicyArgs),
    Allow(Case),
    Deny(Case),
}

#[derive(clap::Args)]
struct Case {
    #[command(flatten)]
    question: Question,
    /// A rule that must be among the deciding ones.
    #[arg(long)]
    by: Vec<String>,
    /// The marks that it must add, and no others.
    #[arg(long)]
    gains: Vec<String>,
}

#[derive(Default, Serialize)]
struct Results {
    passed: usize,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
struct Failure {
    file: String,
    line: usize,
    case: String,
    found: String,
}

impl Test {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut results = Results::default();
        let named = if self.files.is_empty() { &self.policy.paths } else { &self.files };
        if named.is_empty() {
            let chosen = self.policy.presets().map(Preset::find);
            let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
            for preset in if chosen.is_empty() { Preset::all() } else { chosen } {
                let file = PathBuf::from(format!("{}.cases", preset.name));
                results.add(&PolicyArgs::default(), &file, &preset.cases())?;
            }
        }
        for path in named {
            for file in case_files(path)? {
                results.add(&self.policy, &file, &read_text(&file)?)?;
            }
        }
        let Results { passed, failures } = &results;
        ensure!(passed + failures.len() > 0, "there are no cases to run");
        if self.json {
            print(json!(results))?;
        } else {
            for Failure { file, line, case, found } in failures {
                let [case, found] = [case, found].map(|text| printable(text.as_bytes()));
                print(format!(
                    "{}:{line}: {case}\n  but found: {found}",
                    printable(file.as_bytes())
                ))?;
            }
            print(format!("{passed} passed, {} failed", failures.len()))?;
        }
        Ok(status(failures.is_empty()))
    }
}

fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    let has_extension = |path: &Path, wanted: &str| path.extension().is_some_and(|it| it == wanted);
    if !path.is_dir() {
        let beside = has_extension(path, "cedar").then(|| path.with_extension("cases"));
        return Ok(vec![beside.unwrap_or_else(|| path.into())]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.with_context(|| format!("can't list {}", path.display()))?;
    files.retain(|file| has_extension(file, "cases"));
    files.sort();
    Ok(files)
}

fn parse(line: &str) -> Result<Option<Line>> {
    ensure!(
        line.trim_start().starts_with('#') || !line.contains(['“', '”', '‘', '’']),
        "this line has a smart quote; type a straight one"
    );
    let words = shlex::split(line).context("a quote is not closed")?;
    match words.first().map(String::as_str) {
        None => Ok(None),
        Some("allow" | "deny" | "policy") => {
            Line::try_parse_from(words).map(Some).map_err(|error| {
                let message = error.to_string();
                let cause = message.split("\n\n").next().unwrap_or_default();
                anyhow!("{}", cause.trim_start_matches("error: "))
            })
        }
        Some(other) => bail!("a line starts with allow, deny or policy, not {other:?}"),
    }
}

/// The policy that the command line's options and a file's own make together.
fn load(given: &PolicyArgs, own: &PolicyArgs, file: &Path) -> Result<(Policy, Setting)> {
    let (caller, folder) = (Caller::current()?, file.parent().unwrap_or(Path::new("")));
    let mut selection = Selection::default();
    given.add_to(&mut selection, &caller.folder, Path::new(HOME));
    own.add_to(&mut selection, &caller.folder.join(folder), Path::new(HOME));
    let agent = own.agent().or(given.agent()).unwrap_or(PolicyArgs::UNNAMED_AGENT);
    let workspace =
        (own.workspace.as_ref().map(|named| folder.join(named))).or(given.workspace.clone());
    let workspace = workspace.map_or(Path::new(HOME).join("project"), |it| caller.folder.join(it));
    let mut setting = Setting::new(HOME, workspace, caller.user, agent);
    setting.shares_home = own.shared_home || given.shared_home;
    Ok((Policy::load(&selection, &setting)?, setting))
}

impl Results {
    fn add(&mut self, given: &PolicyArgs, file: &Path, text: &str) -> Result<()> {
        let mut loaded = None;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, case) in (1..).zip(text.split(['\n', '\r'])) {
            let place = || format!("{}:{line}", file.display());
            let (expected, allowed) = match parse(case).with_context(place)? {
                None => continue,
                Some(Line::Policy(own)) => {
                    loaded = Some(load(given, &own, file).with_context(place)?);
                    continue;
                }
                Some(Line::Allow(expected)) => (expected, true),
                Some(Line::Deny(expected)) => (expected, false),
            };
            let (policy, setting) = match &mut loaded {
                Some(loaded) => loaded,
                none => {
                    let beside = std::path::absolute(file.with_extension("cedar"))?;
                    let paths = Vec::from_iter(beside.exists().then_some(beside));
                    none.insert(load(given, &PolicyArgs { paths, ..PolicyArgs::default() }, file)?)
                }
            };
            let ruling = expected.question.ask(policy, setting).with_context(place)?.ruling;
            let gains = policy.mark_names(ruling.gained);
            let same_marks = gains.iter().all(|mark| expected.gains.contains(mark))
                && expected.gains.iter().all(|mark| gains.contains(mark));
            if ruling.allowed == allowed
                && same_marks
                && expected.by.iter().all(|id| ruling.rules.contains(id))
            {
                self.passed += 1;
            } else {
                let (file, case) = (file.display().to_string(), case.trim().into());
                self.failures.push(Failure { file, line, case, found: as_case(&ruling, &gains) });
            }
        }
        Ok(())
    }
}

/// A ruling in the words of a case.
fn as_case(ruling: &Ruling, gains: &[String]) -> String {
    let mut text = String::from(if ruling.allowed { "allow" } else { "deny" });
    text.extend(ruling.rules.is_empty().then_some(", since no rule permits it"));
    text.extend(ruling.rules.iter().map(|id| format!(" --by {id}")));
    text.extend(gains.iter().map(|mark| format!(" --gains {mark}")));
    text
}
