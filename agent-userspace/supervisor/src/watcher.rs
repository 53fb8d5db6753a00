//! A person's side of questions, for the command line and the dashboard alike.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cerco_linux::User;
use cerco_trace::{Error, Run, Trace, Traces, printable};
use serde::Serialize;

use crate::control::{Order, post, reaches, reply_on};
use crate::notify::notify;
use crate::presence::announce;
use crate::question::{Question, Questions};

/// How long one look waits for supervisors. Those that are busy keep their last questions.
const PATIENCE: Duration = Duration::from_secs(1);
/// A trace can't be read while it is being made, or pruned.
const UNREADABLE: Duration = Duration::from_secs(30);

/// A question, and the run that it is from.
#[derive(Clone, Serialize)]
pub struct Asked {
    pub run: String,
    /// The run's name or agent, its id and its workspace, safe to print.
    pub asker: String,
    #[serde(flatten)]
    pub question: Question,
    /// How many of the run's operations came too fast to be asked about.
    pub turned_away: u64,
}

/// Makes a person present at runs, for as long as it keeps looking.
pub struct Watcher {
    /// Each with the id of its newest run.
    traces: Vec<(PathBuf, String)>,
    runs: Vec<(Run, Questions)>,
    unreadable_since: Option<Instant>,
    _locks: Vec<File>,
}

impl Watcher {
    /// For all of `user`'s runs in `traces`, now and later.
    pub fn of_all(traces: &Traces, user: &User) -> Result<Self> {
        let mut files = vec![traces.host.file.clone(), traces.own.file.clone()];
        files.dedup();
        let locks = user
            .does(|| files.iter().map(|it| announce(&user.home, it)).collect::<Result<_, _>>())?;
        let _locks = locks.context(
            "can't write in ~/.config/cerco, so new runs wouldn't know that you are here",
        )?;
        let traces = files.into_iter().map(|file| (file, String::new())).collect();
        Ok(Self { traces, runs: Vec::new(), unreadable_since: None, _locks })
    }

    /// For that run alone.
    pub fn of_one(run: Run) -> Self {
        Self {
            traces: Vec::new(),
            runs: vec![(run, Questions::default())],
            unreadable_since: None,
            _locks: Vec::new(),
        }
    }

    /// Whether there is no run left to watch, and none can come.
    pub fn is_done(&self) -> bool {
        self.traces.is_empty() && self.runs.is_empty()
    }

    fn find_new_runs(&mut self) -> Result<(), Error> {
        for (file, newest) in &mut self.traces {
            let runs = match Trace::open(file).and_then(|trace| trace.runs_after(newest)) {
                Err(Error::NoTrace(_)) => continue,
                runs => runs?,
            };
            *newest = runs.first().map_or(&*newest, |run| &run.id).clone();
            for run in runs.into_iter().rev().filter(|run| !run.sealed) {
                if self.runs.iter().all(|(known, _)| known.id != run.id) {
                    self.runs.push((run, Questions::default()));
                }
            }
        }
        Ok(())
    }

    /// The open questions. It raises a notification for those that nobody has seen yet.
    pub fn look(&mut self) -> Result<Vec<Asked>> {
        match self.find_new_runs() {
            Ok(()) => self.unreadable_since = None,
            Err(_)
                if self.unreadable_since.get_or_insert_with(Instant::now).elapsed()
                    < UNREADABLE => {}
            Err(error) => return Err(error).context("can't read the trace, to find your runs"),
        }
        self.runs.retain(|(run, _)| reaches(run));
        let posted =
            Vec::from_iter(self.runs.iter().map(|(run, _)| post(&run.id, &Order::Questions)));
        let (deadline, mut all) = (Instant::now() + PATIENCE, Vec::new());
        let mut posted = posted.into_iter();
        self.runs.retain_mut(|(run, questions)| {
            let left =
                deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
            let reply = match posted.next() {
                Some(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return false,
                posted => posted.and_then(|stream| reply_on(&stream.ok()?, left)?.ok()),
            };
            questions.new = 0;
            if let Some(fresh) = reply.and_then(|text| serde_json::from_str(&text).ok()) {
                *questions = fresh;
            }
            all.extend(describe(run, questions));
            true
        });
        Ok(all)
    }
}

fn describe(run: &Run, Questions { open, new, turned_away }: &Questions) -> Vec<Asked> {
    let name = run.name.as_ref().unwrap_or(&run.agent);
    let asker =
        printable(format!("{name} (run {}, in {})", run.id, run.workspace).as_bytes()).into_owned();
    if let Some(first) = open.iter().rev().take(*new).next_back() {
        let by = first.commands.last().map(|it| format!("\n$ {it}")).unwrap_or_default();
        let more = if *new > 1 { format!("\nand {} more", new - 1) } else { String::new() };
        notify("cerco has a question", &format!("{asker} wants to {}{by}{more}", first.wish));
    }
    let asked = |question: &Question| Asked {
        run: run.id.clone(),
        asker: asker.clone(),
        question: question.clone(),
        turned_away: *turned_away,
    };
    open.iter().map(asked).collect()
}
