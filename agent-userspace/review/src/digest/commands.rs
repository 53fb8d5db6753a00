//! The commands that a run executed.

use std::collections::BTreeMap;

use cerco_trace::{About, Image, Lineage, printable, shell_words};
use serde::{Deserialize, Serialize};

use super::agent;
use super::room::Room;

/// An agent may sit behind a launcher or two, so a few depths are kept.
const DEPTHS: usize = 3;
const LONGEST_LINE: usize = 400;

/// A command line, and how often it ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Cut short if it is long.
    pub line: String,
    /// The first process that ran it.
    pub process: u64,
    /// The last event before it.
    pub after_seq: u64,
    pub count: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Level {
    commands: Vec<Command>,
    unlisted: u64,
    room: Room,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Commands {
    levels: [Level; DEPTHS],
    /// The depth of the run's agent, once that has started.
    agent_depth: Option<usize>,
    /// What its model chose.
    chosen: Level,
    pub(super) programs: BTreeMap<String, u64>,
    program_room: Room,
}

impl Level {
    fn add(&mut self, mut line: String, image: &Image) {
        if line.len() > LONGEST_LINE {
            line.truncate(line.floor_char_boundary(LONGEST_LINE));
            line.push('…');
        }
        if let Some(known) = self.commands.iter_mut().find(|known| known.line == line) {
            known.count += 1;
        } else if self.room.take(&line, 48) {
            let (process, after_seq) = (image.process, image.after_seq);
            self.commands.push(Command { line, process, after_seq, count: 1 });
        } else {
            self.unlisted += 1;
        }
    }
}

impl Commands {
    pub(super) fn add(&mut self, image: &Image, run: &About) {
        if let Some(count) = self.programs.get_mut(&image.program) {
            *count += 1;
        } else if self.program_room.take(&image.program, 48) {
            self.programs.insert(image.program.clone(), 1);
        }
        match image.lineage {
            Lineage::Agent if self.agent_depth.is_some() => return,
            Lineage::Agent => self.agent_depth = Some(image.depth as usize),
            Lineage::Chosen => {
                let command = agent::chosen_command(&run.agent, &image.program, &image.arguments);
                if let Some(command) = command {
                    return self.chosen.add(printable(command.as_bytes()).into_owned(), image);
                }
            }
            _ => {}
        }
        // A shell that turns into its last command has run that command.
        let depth = match (image.depth, image.first_exec) {
            (0, false) if self.agent_depth.is_none() => 1,
            (0, _) | (_, false) => return,
            (depth, true) => depth as usize,
        };
        if let Some(level) = self.levels.get_mut(depth - 1) {
            level.add(
                shell_words(&image.arguments[..image.arguments.len().min(LONGEST_LINE)]),
                image,
            );
        }
    }

    /// What the agent's model chose, among what ran beside the agent, and how many are left out.
    pub(super) fn of_agent(&self) -> (Vec<Command>, u64) {
        let (mut commands, unlisted) = self.outermost();
        if self.agent_depth.is_some() {
            commands.extend_from_slice(&self.chosen.commands);
            commands.sort_by_key(|command| command.after_seq);
        }
        (commands, unlisted + self.chosen.unlisted)
    }

    /// The commands down to the first depth that has more than one, and how many are left out.
    fn outermost(&self) -> (Vec<Command>, u64) {
        let mut commands = vec![];
        for level in self.levels.iter().take(self.agent_depth.unwrap_or(DEPTHS)) {
            commands.extend_from_slice(&level.commands);
            if level.commands.iter().map(|command| command.count).sum::<u64>() > 1 {
                return (commands, level.unlisted);
            }
        }
        (commands, 0)
    }
}
