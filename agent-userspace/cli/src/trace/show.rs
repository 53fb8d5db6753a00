//! `cerco show`

use cerco_review::{explain, summarize};
use cerco_trace::{Process, Run, Severity, Trace};
use serde::Serialize;

use super::db::DbArgs;
use super::events::one_of;
use super::output::{Output, columns};
use super::process::describe;

/// Children are fetched this many at a time.
const PAGE: usize = 256;
/// Deeper processes are indented no further.
const DEEPEST_INDENT: usize = 24;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Explain this event: its rules, and the processes that led to it
    #[arg(conflicts_with_all = ["tree", "all"])]
    seq: Option<u64>,
    /// Print the process tree
    #[arg(long)]
    tree: bool,
    /// Don't shorten lists and lines to fit a screen
    #[arg(long)]
    all: bool,
    /// Exit 1 if the run has a finding this severe or worse
    #[arg(long, value_name = "SEVERITY", value_parser = one_of(Severity::ALL, Severity::name))]
    fail_on: Option<Severity>,
    /// Print JSON; for --tree, a line for each process
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    /// Whether the run passes `--fail-on`.
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<bool> {
        let (trace, run) = self.db.find(&self.run)?;
        let mut worst = run.totals.worst_finding;
        if let Some(seq) = self.seq {
            let explanation = explain(&trace, &run, seq)?;
            if self.json {
                out.json(&explanation)?
            } else {
                super::explain::print(out, &explanation, &run)?
            }
        } else if self.tree {
            self.print_tree(out, &trace, &run)?;
        } else {
            let summary = summarize(&trace, &run)?;
            worst = summary.findings.first().map(|finding| finding.severity);
            if self.json {
                out.json(&summary)?
            } else {
                super::summary::print(out, &summary, self.all)?
            }
        }
        Ok(self.fail_on.is_none_or(|least| worst < Some(least)))
    }

    fn print_tree(&self, out: &mut Output, trace: &Trace, run: &Run) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Entry<'a> {
            depth: usize,
            #[serde(flatten)]
            process: &'a Process,
        }
        let width = if self.all { usize::MAX } else { columns() };
        // Each level has its parent, the last child printed, and the next children.
        let mut levels = vec![(None, 0, Vec::new().into_iter())];
        while let Some((parent, last, children)) = levels.last_mut().filter(|_| !out.is_closed()) {
            if children.len() == 0 {
                *children = trace.children(run, *parent, *last, PAGE)?.into_iter();
            }
            let Some(process) = children.next() else {
                levels.pop();
                continue;
            };
            *last = process.process;
            let depth = levels.len() - 1;
            if self.json {
                out.json_line(&Entry { depth, process: &process })?;
            } else {
                let start =
                    format!("{:>6}  {}", process.process, "  ".repeat(depth.min(DEEPEST_INDENT)));
                out.line(describe(&start, &process, width))?;
            }
            levels.extend(
                process.has_children.then(|| (Some(process.process), 0, Vec::new().into_iter())),
            );
        }
        Ok(())
    }
}
