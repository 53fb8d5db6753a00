//! Decoding the kernel's records, and joining the pieces of an exec.

use std::collections::HashMap;

use cerco_core::event::{Decision, ProcessId, Record, Resource, Rules, Verdict};
use cerco_core::kernel::{Kind, Tail};
use cerco_core::{Action, Builtin, Protocol};

/// What has arrived of a process's exec.
#[derive(Clone, Default)]
struct Pieces {
    folder: Vec<u8>,
    arguments: Vec<u8>,
    command: Vec<u8>,
}

#[derive(Clone, Default)]
pub(super) struct Decoder {
    execs: HashMap<u32, Pieces>,
}

/// The strings in `bytes`, each of which ends in a NUL.
pub(crate) fn split_arguments(bytes: &[u8]) -> Vec<Vec<u8>> {
    bytes
        .split_inclusive(|&byte| byte == 0)
        .map(|argument| argument.strip_suffix(b"\0").unwrap_or(argument).to_vec())
        .collect()
}

impl Decoder {
    /// `boot` is when the machine started. `None` for a piece of a later record.
    pub(super) fn decode(&mut self, bytes: &[u8], boot: i64) -> Option<Record> {
        let (text, tail) = bytes.split_at_checked(bytes.len().checked_sub(size_of::<Tail>())?)?;
        let tail: Tail = bytemuck::pod_read_unaligned(tail);
        let (time, process) =
            (boot + tail.time as i64, ProcessId { pid: tail.pid, started: tail.started });
        let decision = |(resource, named): (Resource, Option<Vec<String>>)| {
            let builtin = || {
                Builtin::ALL
                    .iter()
                    .copied()
                    .find(|&builtin| builtin as u8 == tail.builtin)
                    .map(Rules::Builtin)
            };
            Some(Record::Decision(Decision {
                time,
                process,
                action: *Action::ALL.get(usize::from(tail.action))?,
                resource,
                verdict: *Verdict::ALL.get(usize::from(tail.verdict))?,
                rules: named
                    .map(Rules::Named)
                    .or_else(builtin)
                    .unwrap_or(Rules::Sets(tail.rule_sets)),
                policy_version: tail.version.into(),
                marks: tail.marks,
                gained: tail.gained,
            }))
        };
        match Kind::ALL.get(usize::from(tail.kind))? {
            Kind::Decision => return decision((self.resource(&tail, text)?, None)),
            Kind::Encoded => return decision(super::encoded::decode(text)?),
            Kind::Fork => {
                let started = u64::from(tail.address.0[1]) << 32 | u64::from(tail.address.0[0]);
                return Some(Record::Fork {
                    time,
                    parent: ProcessId { pid: tail.numbers[0], started },
                    child: process,
                });
            }
            Kind::Exec => {
                let Pieces { folder, arguments, .. } =
                    self.execs.remove(&tail.pid).unwrap_or_default();
                return Some(Record::Exec {
                    time,
                    process,
                    program: text.to_vec(),
                    arguments: split_arguments(&arguments),
                    folder,
                });
            }
            Kind::Exit => {
                self.execs.remove(&tail.pid);
                return Some(Record::Exit { time, process, status: tail.numbers[0] as i32 });
            }
            Kind::Folder => drop(
                self.execs.insert(tail.pid, Pieces { folder: text.to_vec(), ..Pieces::default() }),
            ),
            Kind::Arguments => self.execs.get_mut(&tail.pid)?.arguments.extend(text),
            Kind::Command => self.execs.get_mut(&tail.pid)?.command = text.to_vec(),
        }
        None
    }

    fn resource(&self, tail: &Tail, text: &[u8]) -> Option<Resource> {
        let (path, same_run) = (text.to_vec(), tail.same_run != 0);
        Some(match Action::ALL.get(usize::from(tail.action))? {
            Action::Exec => {
                let none = Pieces::default();
                let pieces = self.execs.get(&tail.pid).unwrap_or(&none);
                let mut arguments = split_arguments(&pieces.arguments);
                arguments.drain(..arguments.len().min(tail.numbers[0] as usize));
                Resource::Program { path, command: pieces.command.clone(), arguments }
            }
            Action::Connect | Action::Listen => Resource::Endpoint {
                host: String::from_utf8_lossy(text).into_owned(),
                ip: tail.address.into(),
                port: tail.numbers[0] as u16,
                protocol: *Protocol::ALL.get(tail.numbers[1] as usize)?,
                same_run,
            },
            Action::ConnectUnix => Resource::Socket { path, same_run },
            Action::System => Resource::Other { text: super::system::describe(tail) },
            _ => Resource::File { path },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: Kind, text: &[u8], skipped: u32) -> Vec<u8> {
        let tail = Tail {
            kind: kind as u8,
            action: Action::Exec as u8,
            pid: 7,
            numbers: [skipped, 0],
            ..Tail::default()
        };
        [text, bytemuck::bytes_of(&tail)].concat()
    }

    #[test]
    fn a_script_gets_its_own_arguments_from_pieces_cut_anywhere() {
        let mut decoder = Decoder::default();
        let pieces: [(_, &[u8]); 4] = [
            (Kind::Folder, b"/w"),
            (Kind::Arguments, b"sh\0./go\0fa"),
            (Kind::Arguments, b"st\0\0"),
            (Kind::Command, b"go"),
        ];
        for (kind, text) in pieces {
            assert_eq!(decoder.decode(&record(kind, text, 0), 0), None);
        }
        let Some(Record::Decision(script)) =
            decoder.decode(&record(Kind::Decision, b"/w/go", 2), 0)
        else {
            panic!()
        };
        let arguments = vec![b"fast".to_vec(), Vec::new()];
        assert_eq!(
            script.resource,
            Resource::Program { path: b"/w/go".into(), command: b"go".into(), arguments }
        );
        let Some(Record::Exec { arguments, folder, .. }) =
            decoder.decode(&record(Kind::Exec, b"/bin/sh", 0), 0)
        else {
            panic!()
        };
        assert_eq!((arguments.len(), folder.as_slice()), (4, &b"/w"[..]));
    }
}
