//! A conversation with the `actor` program, whose own documentation gives the language.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use crate::process::{Finished, Running, patience};

pub struct Actor {
    /// What was started: for a guarded actor, cerco.
    pub process: Running,
    input: Option<std::process::ChildStdin>,
    answers: Receiver<String>,
}

impl Actor {
    /// Starts `command`, which must lead to `actor`, and waits until that is running.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::leaving_stdout(command.stdin(Stdio::piped()));
        let output = BufReader::new(process.child.stdout.take().unwrap());
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut actor = Self { input: process.child.stdin.take(), process, answers };
        assert_eq!(actor.ask("say ready"), "ok ready");
        actor
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.answer()
    }

    /// Sends a line without waiting for its answer.
    pub fn tell(&mut self, line: &str) {
        // If the actor is gone, `answer` says why.
        let _ = self.input.as_ref().unwrap().write_all(format!("{line}\n").as_bytes());
    }

    #[track_caller]
    pub fn answer(&mut self) -> String {
        match self.answers.recv_timeout(patience()) {
            Ok(answer) => answer,
            Err(why) => panic!("no answer ({why}); stderr:\n{}", self.process.last_words()),
        }
    }

    /// The actor's own process id.
    pub fn pid(&mut self) -> u32 {
        self.ask("pid=getpid");
        self.ask("say $pid").trim_start_matches("ok ").parse().unwrap()
    }

    /// Ends its input, and so the actor.
    pub fn finish(mut self) -> Finished {
        self.input = None;
        self.process.finish()
    }
}

impl Drop for Actor {
    /// After a failure, lets the run end by itself, so that the next test finds no orphan.
    fn drop(&mut self) {
        if self.input.take().is_some() {
            eprint!("{}", self.process.last_words());
        }
    }
}
