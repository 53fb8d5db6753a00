//! A shortest real string for each combination of classes that a string can have.

use std::collections::VecDeque;

use cerco_core::{IPC, KEYRING};
use rustc_hash::FxHashSet;

use crate::compile::Space;
use crate::compile::automaton::{Automaton, State};
use crate::compile::diagram::Variable;
use crate::meaning::Field;

const MOST_STATES: usize = 400_000;

pub(super) struct Example {
    pub(super) text: Vec<u8>,
    /// The class that each lane gives it, or gives the part of it that the lane reads.
    pub(super) classes: Vec<(Variable, u32)>,
}

pub(super) struct Examples {
    pub(super) found: Vec<Example>,
    /// Whether no real string has another combination.
    pub(super) complete: bool,
}

/// How far a string has come in the form that its field requires.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Root,
    /// In a part of a path that so far is this many dots and nothing else.
    Dots(u8),
    Part,
    /// Before the first byte of a command.
    Empty,
    Command,
    Free,
}

impl Form {
    fn after(self, field: Field, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::Free, _) if field == Field::Path || field == Field::ProgramPath => Some(self),
            (_, 0) => None,
            (Self::Free, _) => Some(self),
            (Self::Empty | Self::Command, b'/') => None,
            (Self::Empty | Self::Command, _) => Some(Self::Command),
            (Self::Part, b'/') => Some(Self::Dots(0)),
            (_, b'/') => None,
            (Self::Root, b'.') => Some(Self::Dots(1)),
            (Self::Dots(count @ 0..2), b'.') => Some(Self::Dots(count + 1)),
            _ => Some(Self::Part),
        }
    }

    fn may_end(self) -> bool {
        !matches!(self, Self::Dots(_) | Self::Empty)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Position {
    form: Form,
    states: Vec<State>,
}

struct Reader<'a> {
    field: Field,
    /// The lanes of the whole string, then those of its part: a path's name, or a line's command.
    lanes: Vec<(Variable, &'a Automaton)>,
    whole: usize,
}

impl Reader<'_> {
    fn step(&self, from: &Position, form: Form, byte: u8) -> Position {
        let next =
            |(index, ((_, lane), state)): (usize, (&(_, &Automaton), &State))| match self.field {
                _ if index < self.whole => lane.next(*state, byte),
                Field::CommandLine if form == Form::Free => *state,
                Field::Path | Field::ProgramPath if byte == b'/' => 0,
                _ => lane.next(*state, byte),
            };
        Position {
            form,
            states: self.lanes.iter().zip(&from.states).enumerate().map(next).collect(),
        }
    }

    /// One byte for all that no lane singles out, then those that matter here.
    fn bytes(&self, at: &Position) -> Vec<u8> {
        let lanes = self.lanes.iter().zip(&at.states);
        let edges = lanes.flat_map(|((_, lane), state)| lane.edges(*state));
        let mut bytes: Vec<u8> = edges.map(|edge| edge.0).chain(*b"/. ").collect();
        bytes.sort_unstable();
        bytes.dedup();
        let letters = if self.field == Field::Method { b'A'..=b'Z' } else { b'a'..=b'z' };
        let mut spare = letters.chain(b'0'..=b'9').chain(b'!'..=u8::MAX);
        bytes.splice(0..0, spare.find(|byte| !bytes.contains(byte)));
        bytes
    }
}

/// Examples of `field`. Those of a path cover its name, and those of a command line its command,
/// which ends at a NUL in the example's text.
pub(super) fn examples(space: &Space, field: Field, sockets: bool) -> Examples {
    let lanes = |field| {
        let lanes = space.lanes.get(&field).into_iter().flatten().enumerate();
        lanes.map(move |(lane, automaton)| (Variable::lane(field, lane), automaton))
    };
    let path_starts = [("/", Form::Root), ("private:/", Form::Dots(0)), ("private:", Form::Root)];
    let (part, starts) = match field {
        Field::Path | Field::ProgramPath => {
            let name = if field == Field::Path { Field::Name } else { Field::ProgramName };
            let unplaced = if sockets && field == Field::Path { "@" } else { "memfd:" };
            let mut starts = [&path_starts[..], &[(unplaced, Form::Free)]].concat();
            if field == Field::Path && !sockets {
                starts.extend([(KEYRING, Form::Root), (IPC, Form::Root)]);
            }
            (Some(name), starts)
        }
        Field::CommandLine => (Some(Field::Command), vec![("", Form::Empty)]),
        Field::Scheme => (None, vec![("https", Form::Free), ("http", Form::Free)]),
        Field::Method => (None, vec![("GET", Form::Free), ("", Form::Empty)]),
        Field::UrlPath => (None, vec![("/", Form::Free)]),
        Field::Host => (None, vec![("example.com", Form::Free), ("", Form::Free)]),
        _ => (None, vec![("", Form::Free)]),
    };
    let whole = lanes(field).count();
    let reader = Reader {
        field,
        whole,
        lanes: lanes(field).chain(part.into_iter().flat_map(lanes)).collect(),
    };
    let mut queue = VecDeque::new();
    for (text, form) in starts {
        let start = Position { form, states: vec![0; reader.lanes.len()] };
        let position = text.bytes().fold(start, |at, byte| reader.step(&at, form, byte));
        queue.push_back((text.as_bytes().to_vec(), position));
    }
    let (mut seen, mut combinations) = (FxHashSet::default(), FxHashSet::default());
    let (mut found, mut bytes) = (Vec::new(), 0);
    while let Some((text, at)) = queue.pop_front() {
        let lanes = reader.lanes.iter().zip(&at.states);
        let classes: Vec<_> =
            lanes.map(|((variable, lane), state)| (*variable, lane.class(*state))).collect();
        if at.form.may_end() && combinations.insert(classes.clone()) {
            found.push(Example { text: text.clone(), classes });
        }
        if field == Field::Scheme || (at.form == Form::Root && text.ends_with(b":")) {
            continue;
        }
        let plain = reader
            .bytes(&at)
            .into_iter()
            .filter_map(|byte| Some((byte, reader.step(&at, at.form.after(field, byte)?, byte))));
        let ends_command = field == Field::CommandLine && at.form == Form::Command;
        for (byte, next) in
            ends_command.then(|| (0, reader.step(&at, Form::Free, b' '))).into_iter().chain(plain)
        {
            if seen.insert(next.clone()) {
                bytes += text.len();
                queue.push_back(([&text[..], &[byte]].concat(), next));
            }
        }
        if seen.len() > MOST_STATES || bytes > 256 * MOST_STATES {
            return Examples { found, complete: false };
        }
    }
    Examples { found, complete: true }
}
