//! `cerco replay`

use std::collections::BTreeSet;
use std::io;

use cerco_policy::{Policy, Selection, Setting};
use cerco_project::Project;
use cerco_review::{Judgement, Replay, replay, setting_of, words};
use cerco_trace::Run;

use super::db::DbArgs;
use super::output::{Output, advancing, row};
use super::width::shorten;
use crate::policy::{Caller, PolicyArgs};

#[derive(clap::Args)]
#[command(after_help = "With no policy options, the run is judged by its own policy. \
    The workspace, home, user and agent are those of the run.")]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Exit 1 if any verdict changes
    #[arg(long)]
    exit_code: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    /// Whether it passes `--exit-code`.
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<bool> {
        let (trace, run) = self.db.find(&self.run)?;
        let policy = self.policy(&run)?;
        let result = replay(&trace, &run, policy.as_ref(), &mut advancing(run.totals.events))?;
        if self.json {
            out.json(&result)?
        } else {
            print(out, &result, &run)?
        }
        Ok(!(self.exit_code && result.changes_a_verdict()))
    }

    fn policy(&self, run: &Run) -> anyhow::Result<Option<Policy>> {
        let Setting { home, workspace, user, agent, shares_home, .. } = setting_of(run);
        let caller = Caller { home, user, command: Some(agent.clone()), ..Caller::current()? };
        let (mut selection, mut setting) = self.policy.resolve(&caller, None)?;
        let same_place = setting.workspace == caller.folder.canonicalize()?;
        if same_place {
            setting.workspace = workspace;
        }
        if selection == (Selection { standing_folders: true, ..Selection::default() })
            && !self.policy.no_project
            && same_place
            && !setting.shares_home
            && setting.agent == agent
        {
            return Ok(None);
        }
        setting.shares_home |= shares_home;
        let project = Project::find(&setting.workspace, &setting.home, self.policy.no_project)?;
        project.add_to(&mut selection);
        Ok(Some(Policy::load(&selection, &setting).map_err(|error| project.locate(error))?))
    }
}

fn print(out: &mut Output, result: &Replay, run: &Run) -> io::Result<()> {
    let judgement = |it: &Judgement| {
        let marks: String = it.gained.iter().map(|mark| format!(" +{mark}")).collect();
        format!(
            "{} [{}]{marks}",
            if it.allowed { "allow" } else { "deny" },
            shorten(&words::rules(&it.rules), 40)
        )
    };
    if !result.differences.is_empty() {
        let mut rows = vec![row!["SEQ", "WAS", "WOULD BE", "ACTION", "RESOURCE"]];
        rows.extend(result.differences.iter().map(|it| {
            let resource = shorten(&words::path(&it.resource, run), 300) + &words::times(it.count);
            row![it.seq, judgement(&it.before), judgement(&it.after), it.action, resource]
        }));
        out.table("", &rows)?;
        out.line("")?;
    }
    let judged = words::count(result.judged, "operation");
    if result.changes_a_verdict() {
        let (denied, allowed) =
            (words::number(result.newly_denied), words::number(result.newly_allowed));
        out.line(format!(
            "Of {judged}, {denied} would now be denied and {allowed} would now be allowed."
        ))?;
    } else {
        out.line(format!("No verdict changes in {judged}."))?;
    }
    if result.uncertain > 0 {
        out.line(format!(
            "{} of those had text redacted, which may be the cause.",
            result.uncertain
        ))?;
    }
    if result.marks_before != result.marks_after {
        let list = |marks: &BTreeSet<String>| {
            format!("[{}]", Vec::from_iter(marks.iter().cloned()).join(", "))
        };
        out.line(format!(
            "The run's marks would be {}, not {}.",
            list(&result.marks_after),
            list(&result.marks_before)
        ))?;
    }
    if let Some(losses) = words::losses(&run.totals) {
        out.line(format!("The run has gaps, which can't be replayed: {losses}."))?;
    }
    Ok(())
}
