//! Writes one run.

mod causes;
mod describe;
mod hashing;
mod processes;
mod redact;
mod rulings;
mod run_start;
mod state;
mod steps;
mod store;
mod tables;

use std::mem;
use std::time::Duration;

use cerco_core::Action;
use cerco_core::event::{Record, Resource};
use jiff::Timestamp;
use rusqlite::Transaction;

use self::hashing::{Hashing, OpenProgram};
use self::redact::Redactor;
pub use self::redact::{Fingerprints, REDACTED, holds_key};
pub use self::run_start::RunStart;
use self::state::State;
pub use self::store::Store;
use crate::store::documents::{Document, Head, Start};
use crate::store::ledger::{self, Change};
use crate::store::reserve::{self, Reserve};
use crate::store::signer::Signer;
use crate::store::{PATIENCE, begin};
use crate::time::nanoseconds;
use crate::{Error, Outcome, PolicyVersion, Result, Status, Summarizer, Trace, Usage};

/// About how many bytes of records make a batch.
const BATCH_BYTES: usize = 4 << 20;

/// How long a commit waits for other writers before the caller gets to try again.
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

/// What a recorder leaves to others.
pub struct Parts {
    pub summarizer: Summarizer,
    /// Gets a program's file for hashing, as [`open_program`](crate::open_program) does. It is
    /// called on a thread of its own.
    pub open_program: OpenProgram,
}

/// Records one run. Its methods block.
pub struct Recorder {
    trace: Trace,
    signer: Box<dyn Signer>,
    summarizer: Summarizer,
    reserve: Reserve,
    number: i64,
    /// Whether it took over from another, so that the run didn't end just now.
    resumed: bool,
    redactor: Redactor,
    hashing: Hashing,
    /// As last committed.
    head: Head,
    /// None after a failed commit, which leaves it ahead of the database. It is then read back.
    state: Option<State>,
    batch: Vec<Record>,
    batch_bytes: usize,
}

impl Recorder {
    /// Adds a run to the trace.
    pub fn start(store: Store, run: RunStart, parts: Parts) -> Result<Self> {
        let (connection, signer, limit) = (&store.trace.connection, &*store.signer, run.limit);
        // With room for its policy, so that a run that can't be recorded isn't listed.
        store.reserve.cover(connection, 64 << 10)?;
        let (redactor, omits_text) = (Redactor(Fingerprints::of(&run.secrets)), run.omits_text);
        let start = Start { about: run.about(&redactor), supervisor: store.process.clone() };
        let (id, started) = (start.about.id.clone(), nanoseconds(start.about.started));
        let head = Head { run: id.clone(), latest: started, limit, omits_text, ..Head::default() };

        let transaction = begin(connection, PATIENCE)?;
        let number = ledger::append(&transaction, signer, |number| {
            let hash = start.save(&transaction, signer, number)?;
            let label = "UPDATE run SET label = ?, started = ? WHERE id = ?";
            transaction.execute(label, (&id, started, number))?;
            Ok(Change::Started { run: id, hash })
        })?;
        head.save(&transaction, signer, number)?;
        transaction.commit()?;

        let state = State::new(number, start.about, head, (parts.summarizer)(None)?);
        Ok(Self::new(store, parts, number, redactor, state))
    }

    /// Takes over a run whose supervisor died, and returns the cursor of its last commit.
    pub fn resume(
        store: Store,
        id: &str,
        secrets: Fingerprints,
        parts: Parts,
    ) -> Result<(Self, Vec<u64>)> {
        let number = store.trace.run(id)?.number;
        let state = State::load(&store.trace, store.signer.public(), number, parts.summarizer)?;
        let cursor = state.head.cursor.clone();
        let recorder = Self::new(store, parts, number, Redactor(secrets), state);
        Ok((Self { resumed: true, ..recorder }, cursor))
    }

    fn new(store: Store, parts: Parts, number: i64, redactor: Redactor, state: State) -> Self {
        Self {
            trace: store.trace,
            signer: store.signer,
            summarizer: parts.summarizer,
            reserve: store.reserve,
            number,
            resumed: false,
            redactor,
            hashing: Hashing::new(store.reader, parts.open_program, state.about.attached),
            head: state.head.clone(),
            state: Some(state),
            batch: vec![],
            batch_bytes: 0,
        }
    }

    /// The trace, on the recorder's own connection. It takes every open run to be running.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Stores a policy at once. Buffered records stay buffered.
    pub fn add_policy(&mut self, policy: PolicyVersion) -> Result<()> {
        self.transact(PATIENCE, |state, _, redactor| state.add_policy(policy, redactor))
    }

    /// Signs the run's head again. A key that has signed one will sign for no other place in the trace.
    pub fn sign_head(&mut self) -> Result<()> {
        self.transact(PATIENCE, |_, _, _| Ok(()))
    }

    /// Whether a denial of this to the process `pid` would be recorded as [`crate::OPTIONAL`].
    pub fn is_optional(&self, pid: u32, action: Action, target: Resource) -> bool {
        self.state.as_ref().is_some_and(|it| it.is_optional(pid, action, target, &self.redactor))
    }

    /// Buffers a record until the next commit.
    pub fn record(&mut self, record: Record) {
        self.batch_bytes += size_of::<Record>() + heap_bytes(&record);
        self.batch.push(record);
    }

    /// Buffers a gap of unknown size, from the last record until now.
    pub fn record_uncounted_gap(&mut self) {
        let (from, to) = (self.head.latest, nanoseconds(Timestamp::now()));
        self.record(Record::Gap { from, to, lost: 0, denials: 0 });
    }

    /// False once a run that refuses what it can't record has reached its limit.
    pub fn wants_more(&self) -> bool {
        !(self.head.limit.refuse && self.head.limit.is_reached(self.head.bytes))
    }

    /// Whether it is time to commit, to keep memory in bounds.
    pub fn is_full(&self) -> bool {
        self.batch_bytes >= BATCH_BYTES
    }

    /// Stores the buffered records and `cursor`, all or nothing. Either way the buffer is empty
    /// afterwards, so after an error the same records are to be given again.
    pub fn commit(&mut self, cursor: &[u64]) -> Result<()> {
        if self.batch.is_empty() && self.head.cursor == cursor && self.hashing.done().is_empty() {
            return Ok(());
        }
        self.store_batch(COMMIT_PATIENCE, cursor)
    }

    /// Commits what is buffered, and seals the run. It can be tried again after an error.
    pub fn finish(&mut self, outcome: Outcome, usage: Usage) -> Result<()> {
        let now = (!self.resumed).then(|| nanoseconds(Timestamp::now()));
        if !self.batch.is_empty() {
            self.store_batch(PATIENCE, &self.head.cursor.clone())?;
        }
        self.hashing.wait();
        self.transact(PATIENCE, |state, _, _| {
            state.head.set_outcome(outcome, usage, now);
            state.head.ended = Some(state.head.latest);
            Ok(())
        })?;
        self.reserve.empty_log(&self.trace.connection);
        Ok(())
    }

    /// Stores only how the run ended, in space that was set aside for a full disk. The run stays
    /// open for its last records, and whoever seals it keeps this outcome.
    pub fn keep_outcome(&mut self, outcome: Outcome, usage: Usage) -> Result<()> {
        if self.head.status != Status::Running {
            return Ok(());
        }
        let mut head = self.head.clone();
        head.set_outcome(outcome, usage, Some(nanoseconds(Timestamp::now())));
        head.revision += 1;
        // The other half is for `prune`.
        self.reserve.shrink_to(reserve::SMALLEST / 2);
        let transaction = self.begin(PATIENCE)?;
        head.save(&transaction, &*self.signer, self.number)?;
        transaction.commit()?;
        (self.head, self.state) = (head, None);
        self.reserve.empty_log(&self.trace.connection);
        Ok(())
    }

    fn store_batch(&mut self, patience: Duration, cursor: &[u64]) -> Result<()> {
        let mut batch = mem::take(&mut self.batch);
        self.batch_bytes = 0;
        let stored = self.transact(patience, |state, trace, redactor| {
            state.head.cursor = cursor.to_vec();
            state.add_records(batch.drain(..), trace, redactor)
        });
        batch.clear();
        self.batch = batch;
        stored
    }

    /// Makes `change` to the state and commits it. The lock is held only for the writing.
    fn transact(
        &mut self,
        patience: Duration,
        change: impl FnOnce(&mut State, &Trace, &Redactor) -> Result<()>,
    ) -> Result<()> {
        if self.head.ended.is_some() {
            return Err(Error::Sealed(self.head.run.clone()));
        }
        let mut state = match self.state.take() {
            Some(state) => state,
            None => State::load(&self.trace, self.signer.public(), self.number, self.summarizer)?,
        };
        change(&mut state, &self.trace, &self.redactor)?;
        state.add_hashes(self.hashing.done());
        let digest = state.close_batch()?;

        self.write(&mut state, digest, patience).inspect_err(|error| {
            if let Error::Full = error {
                self.reserve.empty_log(&self.trace.connection);
            }
        })?;
        self.hashing.advance(mem::take(&mut state.to_hash));
        self.head = state.head.clone();
        self.state = Some(state);
        Ok(())
    }

    fn write(&self, state: &mut State, digest: Option<String>, patience: Duration) -> Result<()> {
        // A long row can leave half a page empty.
        let bytes = 2 * (state.head.bytes - self.head.bytes);
        self.reserve
            .cover(&self.trace.connection, bytes + digest.as_ref().map_or(0, String::len) as u64)?;
        let transaction = self.begin(patience)?;
        state.write(&transaction, &*self.signer, digest)?;
        let hash = state.head.save(&transaction, &*self.signer, self.number)?;
        if state.head.ended.is_some() {
            let number = self.number;
            ledger::append(&transaction, &*self.signer, |_| Ok(Change::Sealed { number, hash }))?;
        }
        Ok(transaction.commit()?)
    }

    fn begin(&self, patience: Duration) -> Result<Transaction<'_>> {
        let transaction = begin(&self.trace.connection, patience)?;
        if Head::load(&transaction, self.number)?.revision != self.head.revision {
            return Err(Error::Superseded(self.head.run.clone()));
        }
        Ok(transaction)
    }
}

impl Head {
    /// The first outcome stands. Given no time, the run ended with its latest record.
    fn set_outcome(&mut self, outcome: Outcome, usage: Usage, time: Option<i64>) {
        if self.status == Status::Running {
            (self.status, self.exit_code, self.signal) = outcome.parts();
            self.usage = usage;
            self.latest = time.filter(|_| outcome != Outcome::Interrupted).unwrap_or(self.latest);
        }
    }
}

fn heap_bytes(record: &Record) -> usize {
    let list = |words: &[Vec<u8>]| words.iter().map(|word| word.len() + 40).sum::<usize>();
    match record {
        Record::Exec { program, arguments, folder, .. } => {
            program.len() + folder.len() + list(arguments)
        }
        Record::Decision(decision) => match &decision.resource {
            Resource::File { path, .. } | Resource::Socket { path, .. } => path.len(),
            Resource::Program { path, arguments, .. } => path.len() + list(arguments),
            Resource::Http { path, query, .. } => path.len() + query.len(),
            Resource::Step(_) => 4 << 10,
            _ => 64,
        },
        _ => 0,
    }
}
