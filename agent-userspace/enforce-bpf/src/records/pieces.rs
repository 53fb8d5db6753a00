//! Any record, in the pieces that the eBPF programs would have written for it.

use cerco_core::event::{ProcessId, Record, Resource};
use cerco_core::kernel::{Kind, Tail};
use cerco_core::{Address, MAX_ARGUMENT_BYTES};

use super::encoded::{encode, tail_of};

/// The most arguments in one piece, in bytes.
const PIECE: usize = 16 << 10;

fn tail(kind: Kind, ProcessId { pid, started }: ProcessId) -> Tail {
    Tail {
        time: cerco_linux::time::since_boot(),
        started,
        pid,
        kind: kind as u8,
        ..Tail::default()
    }
}

fn piece(text: &[u8], tail: Tail) -> Vec<u8> {
    [text, bytemuck::bytes_of(&tail)].concat()
}

/// What the next record of an exec refers to.
fn opening(process: ProcessId, folder: &[u8], arguments: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let joined = arguments.iter().flat_map(|argument| argument.iter().chain(&[0]));
    let joined = Vec::from_iter(joined.take(MAX_ARGUMENT_BYTES).copied());
    let arguments = joined.chunks(PIECE).map(|text| piece(text, tail(Kind::Arguments, process)));
    [piece(folder, tail(Kind::Folder, process))].into_iter().chain(arguments).collect()
}

pub(super) fn pieces(record: &Record) -> Vec<Vec<u8>> {
    match record {
        Record::Fork { parent, child, .. } => {
            let address = Address([parent.started as u32, (parent.started >> 32) as u32, 0, 0]);
            vec![piece(b"", Tail { numbers: [parent.pid, 0], address, ..tail(Kind::Fork, *child) })]
        }
        Record::Exec { process, program, arguments, folder, .. } => {
            let mut all = opening(*process, folder, arguments);
            all.push(piece(program, tail(Kind::Exec, *process)));
            all
        }
        Record::Exit { process, status, .. } => {
            vec![piece(b"", Tail { numbers: [*status as u32, 0], ..tail(Kind::Exit, *process) })]
        }
        Record::Decision(decision) => {
            let Resource::Program { path, command, arguments, context } = &decision.resource else {
                return vec![encode(decision)];
            };
            let mut all = opening(decision.process, b"", arguments);
            all.push(piece(command, tail(Kind::Command, decision.process)));
            all.push(piece(
                path,
                Tail { kind: Kind::Decision as u8, context: context.bits(), ..tail_of(decision) },
            ));
            all
        }
        // The reader makes these, from the count of losses.
        Record::Gap { .. } => Vec::new(),
    }
}
