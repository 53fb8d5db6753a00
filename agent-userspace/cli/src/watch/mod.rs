//! `cerco watch`: being asked, in a terminal.
//!
//! One question is shown at a time, and a key answers only that one. The keys are offered once it
//! has stood for a moment with nothing typed, so a press that was meant for another can't land on it.

mod keyboard;

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cerco_linux::User;
use cerco_supervisor::control::{self, Order};
use cerco_supervisor::question::{Answer, Choice};
use cerco_supervisor::{Asked, Watcher};
use serde_json::json;

use self::keyboard::{Input, Keyboard};
use crate::messages::say;
use crate::trace::DbArgs;

const INTERVAL: Duration = Duration::from_millis(250);
/// Longer than a keyboard waits before it repeats a key that is held down.
const SETTLING: Duration = Duration::from_millis(700);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last` [default: all your runs, now and later]
    run: Option<String>,
    /// Print each question and outcome as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

/// The question on the screen.
struct Shown {
    asked: Asked,
    /// Until the keys are offered: when it was shown, or something was last typed.
    settling: Option<Instant>,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        ensure!(
            std::env::var_os(cerco_supervisor::SOCKET_VARIABLE).is_none(),
            "a run can't answer questions; watch from another terminal"
        );
        let mut watcher = match &self.run {
            Some(name) => {
                let (_, run) = self.db.find(name)?;
                ensure!(!run.sealed, "run {} has ended", run.id);
                ensure!(
                    control::reaches(&run),
                    "run {} has no supervisor here that takes your orders",
                    run.id
                );
                Watcher::of_one(run)
            }
            None => Watcher::of_all(&self.db.traces_of(user), user)?,
        };
        let (keyboard, mut open) = (Keyboard::open()?, watcher.look()?);
        if !cerco_supervisor::can_notify() {
            say!("install notify-send (libnotify) to get desktop notifications too");
        }
        say!("watching; whatever no rule permits becomes a question here, until you press q");
        let (mut shown, mut turned_away) = (None::<Shown>, HashMap::new());
        while !watcher.is_done() {
            let is_open = |it: &Asked| {
                open.iter().any(|open| (&open.run, open.question.id) == (&it.run, it.question.id))
            };
            if let Some(Shown { asked, .. }) = shown.take_if(|shown| !is_open(&shown.asked)) {
                self.print_outcome(
                    &asked,
                    "no longer open: answered elsewhere, out of time, or its run has ended",
                )?;
            }
            if let Some(asked) = open.first().filter(|_| shown.is_none()) {
                let before = turned_away.insert(asked.run.clone(), asked.turned_away).unwrap_or(0);
                self.print_question(asked, open.len() - 1, asked.turned_away - before)?;
                shown = Some(Shown { asked: asked.clone(), settling: Some(Instant::now()) });
            }
            let input = keyboard.read(INTERVAL);
            if let Input::End = input {
                return Ok(ExitCode::SUCCESS);
            }
            if shown.as_mut().map(|shown| self.take(input, shown)).transpose()? == Some(true) {
                shown = None;
            }
            open = watcher.look()?;
        }
        say!("the run has ended");
        Ok(ExitCode::SUCCESS)
    }

    /// True if `input` has closed the question.
    fn take(&self, input: Input, Shown { asked, settling }: &mut Shown) -> Result<bool> {
        match (input, *settling) {
            (Input::Key(key), None) => return self.answer(asked, key),
            (Input::None, Some(since)) if since.elapsed() >= SETTLING => {
                *settling = None;
                self.print_choices(asked)?;
            }
            (Input::None, _) | (_, None) => {}
            (_, Some(_)) => *settling = Some(Instant::now()),
        }
        Ok(false)
    }

    fn answer(&self, asked: &Asked, key: u8) -> Result<bool> {
        let mut answers = asked.question.choices.iter().map(|choice| choice.answer);
        let Some(answer) = answers.find(|answer| answer.key().as_bytes() == [key]) else {
            return Ok(false);
        };
        let reply =
            control::send(&asked.run, Order::Answer { question: asked.question.id, answer });
        let reply = reply.unwrap_or_else(|error| Err(format!("{error:#}")));
        let (Ok(text) | Err(text)) = &reply;
        self.print_outcome(asked, text)?;
        Ok(reply.is_ok())
    }

    fn print_question(
        &self,
        Asked { asker, question, .. }: &Asked,
        more: usize,
        turned_away: u64,
    ) -> io::Result<()> {
        if self.json {
            return Ok(());
        }
        let is_terminal = io::stdout().is_terminal();
        let is_styled = is_terminal && std::env::var_os("NO_COLOR").is_none();
        let [bold, plain] = if is_styled { ["\x1b[1m", "\x1b[0m"] } else { [""; 2] };
        let mut lines = vec![if is_terminal { "\x07".into() } else { String::new() }];
        lines.extend(
            (turned_away > 0).then(|| {
                format!("{turned_away} more came too fast, and were denied without asking.")
            }),
        );
        lines.push(format!(
            "{asker}{}",
            if more > 0 { format!(", with {more} more after this") } else { String::new() }
        ));
        lines.extend(question.commands.iter().map(|command| format!("  $ {command}")));
        let state =
            if question.is_held { "It is waiting." } else { "It was denied, and can try again." };
        lines.push(format!("wants to {bold}{}{plain}\n{state}", question.wish));
        writeln!(io::stdout(), "{}", lines.join("\n"))
    }

    fn print_choices(&self, asked: &Asked) -> io::Result<()> {
        if self.json {
            return writeln!(io::stdout(), "{}", json!(asked));
        }
        for Choice { answer, permits } in &asked.question.choices {
            let permits = permits.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            let end = if *answer == Answer::No { "\nYour answer?" } else { "" };
            writeln!(io::stdout(), "  [{}] {}{permits}{end}", answer.key(), answer.label())?;
        }
        Ok(())
    }

    fn print_outcome(&self, asked: &Asked, outcome: &str) -> io::Result<()> {
        if self.json {
            let line = json!({ "run": asked.run, "id": asked.question.id, "outcome": outcome });
            return writeln!(io::stdout(), "{line}");
        }
        let mut lines = outcome.lines().map(|line| cerco_trace::printable(line.as_bytes()));
        lines.try_for_each(|line| writeln!(io::stdout(), "  → {line}"))
    }
}
