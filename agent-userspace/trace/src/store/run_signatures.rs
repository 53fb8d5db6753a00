//! What the recorder of one run may have signed.
//!
//! Checkpoints, seals and anchors don't name their run. They are tied to it by its number, and by
//! the hashes of what was signed before them.

use super::documents::{Checkpoint, Document, Head, Start, hash, split_message};
use super::ids::Ids;
use super::ledger::{Anchor, Change, Entry};
use super::signer::PublicKey;

/// What has been signed for a run so far.
#[derive(Default)]
pub(super) struct RunSignatures {
    /// The run's number. The first document that has one fixes it.
    number: Option<i64>,
    /// The hash of its description, until the ledger has it.
    start: Option<String>,
    /// The hash of the latest head, if that ends the run.
    last_head: Option<String>,
    /// The number and hash of the latest ledger entry, until an anchor has them.
    entry: Option<(i64, String)>,
}

impl RunSignatures {
    /// Notes that `message` is to be signed. None if it must not be.
    pub(super) fn admit(&mut self, run: &str, key: PublicKey, message: &[u8]) -> Option<()> {
        let (table, id, body) = split_message(message)?;
        match table {
            Start::TABLE => {
                require(parse::<Start>(body)?.about.id == run && self.number.is_none())?;
                self.require_number(id)?;
                self.start = Some(hash(body));
            }
            Head::TABLE => {
                let head = parse::<Head>(body).filter(|head| head.run == run)?;
                self.require_number(id)?;
                self.last_head = head.ended.map(|_| hash(body));
            }
            Checkpoint::TABLE => {
                parse::<Checkpoint>(body)?;
                self.require_number(id >> Ids::BITS)?;
            }
            Entry::TABLE => {
                match parse::<Entry>(body)?.change {
                    Change::Started { run: named, hash } if named == run => {
                        require(self.number == Some(id))?;
                        self.start.take_if(|start| *start == hash)?
                    }
                    Change::Sealed { number, hash } => {
                        require(self.number == Some(number) && id > number)?;
                        self.last_head.take_if(|head| *head == hash)?
                    }
                    _ => return None,
                };
                self.entry = Some((id, hash(body)));
            }
            Anchor::TABLE => {
                let anchor = parse::<Anchor>(body).filter(|anchor| anchor.key == key && id == 0)?;
                let is_empty = anchor.entries == 0
                    && anchor.hash == hash(&anchor.trace)
                    && anchor.removing.is_empty();
                // A new trace is made before its first run.
                if !(is_empty && self.number.is_none()) {
                    self.entry.take_if(|it| (it.0, &it.1) == (anchor.entries, &anchor.hash))?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn require_number(&mut self, number: i64) -> Option<()> {
        require(number > 0 && *self.number.get_or_insert(number) == number)
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// The document that is written exactly as `body`, so that SQLite can't read it another way.
fn parse<T: Document>(body: &str) -> Option<T> {
    let document = serde_json::from_str(body).ok()?;
    (serde_json::to_string(&document).ok()? == body).then_some(document)
}
