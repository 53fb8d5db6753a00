//! A step as it is stored.

use cerco_core::story::{Call, Clues, Prompt, Step, Turn};

use super::redact::Redactor;

/// The kind and the number by which its row is found.
pub(super) fn key(step: &Step) -> (&'static str, u64) {
    match step {
        Step::Server { .. } => ("server", 0),
        Step::Prompt(prompt) => ("prompt", prompt.number),
        Step::Turn(turn) => ("turn", turn.number),
        Step::Call(call) => ("call", call.number),
        Step::Result { call } => ("result", *call),
    }
}

/// With its text redacted and in the trace's form, or left out.
pub(super) fn stored(step: Step, redactor: &Redactor, omits_text: bool) -> Step {
    let name = |text: String| redactor.text(text.into_bytes());
    match step {
        Step::Server { name: server, command } => Step::Server { name: name(server), command },
        Step::Prompt(prompt) => {
            let text = prompt.text.filter(|_| !omits_text).map(|text| redactor.prose("", text));
            Step::Prompt(Prompt { text, ..prompt })
        }
        Step::Turn(turn) => Step::Turn(Turn {
            api: name(turn.api),
            host: name(turn.host),
            model: name(turn.model),
            reason: name(turn.reason),
            ..turn
        }),
        Step::Call(call) => {
            let arguments = call.arguments.filter(|_| !omits_text).map(|all| {
                all.into_iter()
                    .map(|(key, value)| (name(key.clone()), redactor.prose(&key, value)))
                    .collect()
            });
            let Clues { commands, paths, hosts } = call.clues;
            let [paths, hosts] = [paths, hosts]
                .map(|list| list.into_iter().filter(|_| !omits_text).map(name).collect());
            let (id, tool, server) = (name(call.id), name(call.tool), name(call.server));
            Step::Call(Call {
                id,
                tool,
                server,
                arguments,
                clues: Clues { commands, paths, hosts },
                ..call
            })
        }
        Step::Result { .. } => step,
    }
}
