//! A scripted model, which speaks the APIs of Anthropic, OpenAI and Gemini, streamed or not.

mod question;
mod wire;

use std::sync::{Arc, Mutex};

use serde_json::Value;

pub use self::question::{Api, Question};
use self::wire::Answer;
pub use self::wire::Usage;
use crate::{Seen, Web};

/// What the model does in a turn.
#[derive(Clone, Debug)]
pub enum Step {
    /// Has the agent's shell tool run this, whatever that is called.
    Run(String),
    /// Calls a tool with these arguments.
    Call(&'static str, Value),
    /// Ends the turn.
    Say(String),
    /// All of these in one answer.
    All(Vec<Step>),
}

impl Step {
    /// What the model says when it has nothing left to do.
    pub const LAST_WORDS: &str = "Finished.";

    /// Says [`Self::LAST_WORDS`].
    pub fn finish() -> Self {
        Self::Say(Self::LAST_WORDS.into())
    }
}

/// Its clones share what it has been asked.
#[derive(Clone)]
pub struct Model {
    decide: Arc<dyn Fn(&Question) -> Step + Send + Sync>,
    asked: Arc<Mutex<Vec<(Question, Usage)>>>,
}

impl Model {
    /// Takes `steps` in turn. Questions without tools are asides, such as for a title.
    pub fn scripted(steps: Vec<Step>) -> Self {
        Self::deciding(move |question| {
            let step = steps.get(question.finished()).filter(|_| !question.tools.is_empty());
            let wait = question.wait().map(|(tool, arguments)| Step::Call(tool, arguments));
            wait.or_else(|| step.cloned()).unwrap_or_else(Step::finish)
        })
    }

    /// Has `decide` choose each step.
    pub fn deciding(decide: impl Fn(&Question) -> Step + Send + Sync + 'static) -> Self {
        Self { decide: Arc::new(decide), asked: Arc::default() }
    }

    /// Serves it on loopback, to whoever asks.
    pub fn serve(&self) -> Web {
        let (web, model) = (Web::start("127.0.0.1:0", &["localhost"]), self.clone());
        web.handle(move |seen, body| {
            Some(model.answer(seen, body).map_or((404, "{}".into()), |it| (200, it)))
        });
        web
    }

    /// The body of the response. None unless the request is for a model.
    pub fn answer(&self, seen: &Seen, body: &str) -> Option<String> {
        let question = Question::read(seen, body)?;
        let (mut text, mut calls, mut steps) =
            (String::new(), vec![], vec![(self.decide)(&question)]);
        while let Some(step) = steps.pop() {
            match step {
                Step::Run(command) => calls.push(question.shell_call(&command)),
                Step::Call(tool, arguments) => calls.push((tool, arguments)),
                Step::Say(words) => text += &words,
                Step::All(all) => steps.extend(all.into_iter().rev()),
            }
        }
        let written = text.len() + calls.iter().map(|call| call.1.to_string().len()).sum::<usize>();
        let usage = Usage {
            input: body.len().div_ceil(4),
            cached: body.len() / 12,
            output: written.div_ceil(4),
        };
        let mut asked = self.asked.lock().unwrap();
        let response = Answer { number: asked.len(), text, calls, usage }.to(&question);
        asked.push((question, usage));
        Some(response)
    }

    /// Every question so far, with the tokens that its answer reported.
    pub fn asked(&self) -> Vec<(Question, Usage)> {
        self.asked.lock().unwrap().clone()
    }

    /// The sum of those tokens.
    pub fn usage(&self) -> Usage {
        self.asked().iter().fold(Usage::default(), |sum, (_, it)| Usage {
            input: sum.input + it.input,
            cached: sum.cached + it.cached,
            output: sum.output + it.output,
        })
    }

    /// The messages of the last question that wasn't an aside, as JSON.
    pub fn conversation(&self) -> String {
        let last = self.asked().into_iter().rfind(|(question, _)| !question.tools.is_empty());
        last.map(|(question, _)| question.messages.to_string()).unwrap_or_default()
    }
}
