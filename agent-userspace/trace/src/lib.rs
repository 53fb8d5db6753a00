//! Stores and reads what runs did, in SQLite.
//!
//! A [`Recorder`] writes one run, and a [`Trace`] reads any. `docs/trace.md` describes the format.

mod cause;
mod digest;
mod error;
mod event;
mod limit;
mod location;
mod policy;
mod program;
mod prune;
mod read;
mod record;
mod run;
mod store;
mod supervisor;
mod text;
mod time;
mod traces;
mod verify;

pub use cerco_core::Severity;
pub use cerco_core::story::fingerprint;
pub use digest::{Attempt, Digest, Image, Lineage, Summarizer};
pub use error::{Error, Result};
pub use event::{Denial, Detail, Event, Gap, OPTIONAL, Ruling};
pub use limit::Limit;
pub use location::{Location, state_folder};
pub use policy::{PolicyVersion, Rule, StoredPolicy};
pub use program::open_program;
pub use prune::prune;
pub use read::{Cell, Events, Filter, Page, Process, RunFilter, Told, Trace};
pub use record::{Fingerprints, Parts, REDACTED, Recorder, RunStart, Store, holds_key};
pub use run::{About, Mode, Outcome, Run, Status, Totals, Usage, new_run_id};
pub use store::key::Key;
pub use store::signer::{PublicKey, Signer};
pub use text::{escape, printable, shell_words, unescape};
pub use traces::Traces;
pub use verify::{Check, Integrity, KeyOwner, RunCheck, Verification};
