//! The commands that a run executed.

use std::collections::BTreeMap;

use cerco_trace::{Image, shell_words};
use serde::{Deserialize, Serialize};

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
pub(super) struct Commands {
    levels: [Level; DEPTHS],
    pub(super) programs: BTreeMap<String, u64>,
    program_room: Room,
}

impl Commands {
    pub(super) fn add(&mut self, image: &Image) {
        if let Some(count) = self.programs.get_mut(&image.program) {
            *count += 1;
        } else if self.program_room.take(&image.program, 48) {
            self.programs.insert(image.program.clone(), 1);
        }
        // A shell that turns into its last command has run that command.
        let depth = match (image.depth, image.first_exec) {
            (0, false) => 1,
            (0, true) | (_, false) => return,
            (depth, true) => depth as usize,
        };
        let Some(level) = self.levels.get_mut(depth - 1) else { return };
        let mut line = shell_words(&image.arguments[..image.arguments.len().min(LONGEST_LINE)]);
        if line.len() > LONGEST_LINE {
            line.truncate(line.floor_char_boundary(LONGEST_LINE));
            line.push('…');
        }
        if let Some(known) = level.commands.iter_mut().find(|known| known.line == line) {
            known.count += 1;
        } else if level.room.take(&line, 48) {
            let (process, after_seq) = (image.process, image.after_seq);
            level.commands.push(Command { line, process, after_seq, count: 1 });
        } else {
            level.unlisted += 1;
        }
    }

    /// The commands down to the first depth that has more than one, and how many are left out.
    pub(super) fn of_agent(&self) -> (Vec<Command>, u64) {
        let mut commands = vec![];
        for level in &self.levels {
            commands.extend_from_slice(&level.commands);
            if level.commands.iter().map(|command| command.count).sum::<u64>() > 1 {
                return (commands, level.unlisted);
            }
        }
        (commands, 0)
    }
}
