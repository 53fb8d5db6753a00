//! `cerco events`

use std::io::Write;
use std::time::Duration;

use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_review::places::name;
use cerco_review::{search, words};
use cerco_trace::{Event, Filter, Status};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::db::DbArgs;
use super::output::{Format, Output, row};
use super::width::{pad, shorten};

const POLL: Duration = Duration::from_millis(100);

/// A parser for the values in `all`, by name.
pub(super) fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find =
        move |text: String| all.into_iter().find(|&it| name(it) == text).ok_or("unknown name");
    PossibleValuesParser::new(all.map(name)).try_map(find)
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Only these decisions
    #[arg(long, value_delimiter = ',', value_parser = one_of(Verdict::ALL, Verdict::name))]
    decision: Vec<Verdict>,
    /// Only these actions
    #[arg(long, value_delimiter = ',', value_parser = one_of(Action::ALL, Action::name))]
    action: Vec<Action>,
    /// Only resources that contain this text; with a `*`, those that match it as a whole
    #[arg(long, visible_alias = "resource", value_name = "TEXT")]
    path: Option<String>,
    /// The same, for the program that asked
    #[arg(long, value_name = "TEXT")]
    program: Option<String>,
    /// Only processes with this pid
    #[arg(long)]
    pid: Option<u32>,
    /// Only this process, by its number in `cerco show --tree`
    #[arg(long, value_name = "N")]
    process: Option<u64>,
    /// Only what this tool call caused, by its number in `cerco show`
    #[arg(long, value_name = "N")]
    call: Option<u64>,
    /// Only events that this rule decided
    #[arg(long, value_name = "ID")]
    rule: Option<String>,
    /// Only events since then: 15m, 14:00, 2026-01-31, 2026-01-31T14:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only events until then
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Start after this event
    #[arg(long, value_name = "SEQ", default_value_t = 0, hide_default_value = true)]
    after: u64,
    /// At most this many
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Keep printing new events until the run ends
    #[arg(long, short)]
    follow: bool,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let (trace, mut run) = self.db.find(&self.run)?;
        let period = |flag, text: Option<String>| {
            let period = text.map(|text| search::period(&text, Some(&run))).transpose();
            period.map_err(|fix| anyhow::anyhow!("--{flag} can't be that: {fix}"))
        };
        let filter = Filter {
            decisions: self.decision,
            actions: self.action,
            resource: self.path,
            program: self.program,
            pid: self.pid,
            process: self.process,
            call: self.call,
            rule: self.rule,
            since: period("since", self.since)?.map(|[first, _]| first),
            until: period("until", self.until)?.map(|[_, last]| last),
            ..Filter::default()
        };
        let filter = search::as_shown(filter, &run);
        let format = if self.json { Format::Jsonl } else { self.format };
        print_header(out, format)?;
        let (mut position, mut left) = (self.after, self.limit.unwrap_or(usize::MAX));
        loop {
            let mut events = trace.events(&run, &filter).after(position);
            while left > 0
                && !out.is_closed()
                && let Some(event) = events.next()
            {
                print(out, format, &event?)?;
                left -= 1;
            }
            out.flush()?;
            // The status was read before the events, so none comes after the end.
            if !self.follow || run.status != Status::Running || left == 0 || out.is_closed() {
                break;
            }
            position = events.reached();
            std::thread::sleep(POLL);
            run = trace.refresh(&run)?;
        }
        if let Some(losses) = words::losses(&run.totals) {
            eprintln!("cerco: this run has gaps: {losses}; `cerco show {}` says when", run.id);
        }
        Ok(())
    }
}

fn print_header(out: &mut Output, format: Format) -> std::io::Result<()> {
    match format {
        Format::Table => print_columns(
            out,
            ["SEQ", "TIME", "DECISION", "ACTION", "PID", "PROGRAM", "RESOURCE [RULES]"],
        ),
        Format::Csv => out.csv(row![
            "run", "seq", "time", "action", "resource", "decision", "rules", "pid", "program",
            "count",
        ]),
        Format::Jsonl => Ok(()),
    }
}

fn print(out: &mut Output, format: Format, event: &Event) -> anyhow::Result<()> {
    let Event { run, seq, ruling, resource, pid, program, count, .. } = event;
    let (action, decision) = (ruling.action.name(), ruling.decision.name());
    match format {
        Format::Jsonl => out.json_line(event)?,
        Format::Csv => {
            let rules = ruling.rules.join(" ");
            out.csv(row![
                run, seq, event.time, action, resource, decision, rules, pid, program, count
            ])?;
        }
        Format::Table => {
            let marks: String = ruling.gained.iter().map(|mark| format!(" +{mark}")).collect();
            let (what, rules) =
                (shorten(&words::resource(event), 300), words::rules(&ruling.rules));
            let what = format!("{what}{}  [{rules}]{marks}", words::times(*count));
            let (time, program) = (words::clock(event.time), shorten(name(program), 12));
            print_columns(
                out,
                [&seq.to_string(), &time, decision, action, &pid.to_string(), &program, &what],
            )?;
        }
    }
    Ok(())
}

fn print_columns(
    out: &mut Output,
    [seq, time, decision, action, pid, program, what]: [&str; 7],
) -> std::io::Result<()> {
    let program = pad(program, 12);
    out.line(format!(
        "{seq:>7}  {time:12}  {decision:10}  {action:13}  {pid:>7}  {program}  {what}"
    ))
}
