//! Writes one run.

mod describe;
mod hashing;
mod limit;
mod lineage;
mod processes;
mod redact;
mod rulings;
mod state;

use std::ffi::OsString;
use std::mem;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use cerco_core::event::{Record, Resource};
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use rusqlite::Transaction;

use self::hashing::Hashing;
use self::limit::LONGEST_LINE;
pub use self::limit::Limit;
pub(crate) use self::limit::Loss;
pub(crate) use self::processes::Origin;
use self::redact::Redactor;
pub use self::redact::{Fingerprints, REDACTED};
use self::state::State;
use crate::store::documents::{Document, Head, Start};
use crate::store::key::Key;
use crate::store::ledger::{self, Change};
use crate::store::reserve::{self, Reserve};
use crate::store::{self, PATIENCE};
use crate::supervisor::Supervisor;
use crate::text::hex;
use crate::time::nanoseconds;
use crate::{
    About, Error, Location, Mode, Outcome, PolicyVersion, Result, Status, Trace, Usage, escape,
};

/// About how many bytes of records make a batch.
const BATCH_BYTES: usize = 4 << 20;

/// How long a commit waits for other writers before the caller gets to try again.
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

/// Twelve random hexadecimal digits.
pub fn new_run_id() -> String {
    let mut bytes = [0; 6];
    if SystemRandom::new().fill(&mut bytes).is_err() {
        fastrand::fill(&mut bytes);
    }
    hex(&bytes)
}

#[derive(Clone, Default)]
pub struct RunStart {
    /// From [`new_run_id`].
    pub id: String,
    pub name: Option<String>,
    pub command: Vec<OsString>,
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub agent: String,
    pub user: String,
    pub uid: u32,
    pub backend: String,
    pub audit: bool,
    /// Whether cerco joins a workload that it didn't start.
    pub attached: bool,
    /// Values that must appear nowhere in the trace.
    pub secrets: Vec<Vec<u8>>,
    pub limit: Limit,
}

impl RunStart {
    fn about(self, redactor: &Redactor) -> About {
        let text = |bytes: &[u8]| redactor.text(bytes.to_vec());
        let system = rustix::system::uname();
        About {
            id: text(self.id.as_bytes()),
            name: self.name.map(|name| text(name.as_bytes())),
            command: redactor
                .words(self.command.into_iter().map(OsString::into_vec).collect(), LONGEST_LINE),
            workspace: text(self.workspace.as_os_str().as_bytes()),
            home: text(self.home.as_os_str().as_bytes()),
            agent: text(self.agent.as_bytes()),
            user: text(self.user.as_bytes()),
            uid: self.uid,
            host: escape(system.nodename().to_bytes()).into_owned(),
            kernel: escape(system.release().to_bytes()).into_owned(),
            backend: text(self.backend.as_bytes()),
            mode: if self.audit { Mode::Audit } else { Mode::Enforce },
            attached: self.attached,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: Timestamp::now(),
        }
    }
}

/// Records one run. Its methods block.
pub struct Recorder {
    trace: Trace,
    key: Key,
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
    /// Adds a run to the trace, which is made if need be. A failure leaves nothing behind.
    pub fn start(location: &Location, run: RunStart) -> Result<Self> {
        let missing = location.missing();
        Self::add_run(location, run).inspect_err(|_| location.remove_unused(&missing))
    }

    fn add_run(location: &Location, run: RunStart) -> Result<Self> {
        let key = Key::load(&location.state)?;
        let trace = Trace::over(store::open_to_write(location, &key)?);
        let (reserve, limit) = (Reserve::beside(&location.file), run.limit);
        // With room for its policy, so that a run that can't be recorded isn't listed.
        reserve.cover(&trace.connection, 64 << 10)?;
        let redactor = Redactor(Fingerprints::of(&run.secrets));
        let start = Start { about: run.about(&redactor), supervisor: Supervisor::this_process() };
        let (id, started) = (start.about.id.clone(), nanoseconds(start.about.started));
        let head = Head { run: id.clone(), latest: started, limit, ..Head::default() };

        let transaction = store::begin(&trace.connection, PATIENCE)?;
        let number = ledger::append(&transaction, &key, |number| {
            let hash = start.save(&transaction, &key, number)?;
            let label = "UPDATE run SET label = ?, started = ? WHERE id = ?";
            transaction.execute(label, (&id, started, number))?;
            Ok(Change::Started { run: id, hash })
        })?;
        head.save(&transaction, &key, number)?;
        transaction.commit()?;

        let hashing = Hashing::new(location, start.about.attached);
        let state = Some(State::new(number, start.about, head.clone()));
        Ok(Self {
            trace,
            key,
            reserve,
            number,
            resumed: false,
            redactor,
            hashing,
            head,
            state,
            batch: vec![],
            batch_bytes: 0,
        })
    }

    /// Takes over a run whose supervisor died, and returns the cursor of its last commit.
    pub fn resume(
        location: &Location,
        id: &str,
        secrets: Fingerprints,
    ) -> Result<(Self, Vec<u64>)> {
        // Opening it to write would make a trace that is gone, and a key.
        Trace::open(&location.file)?.run(id)?;
        let key = Key::load(&location.state)?;
        let trace = Trace::over(store::open_to_write(location, &key)?);
        let run = trace.run(id)?;
        let state = State::load(&trace, &key, run.number)?;
        let (head, cursor) = (state.head.clone(), state.head.cursor.clone());
        let recorder = Self {
            trace,
            key,
            reserve: Reserve::beside(&location.file),
            number: run.number,
            resumed: true,
            redactor: Redactor(secrets),
            hashing: Hashing::new(location, run.attached),
            head,
            state: Some(state),
            batch: vec![],
            batch_bytes: 0,
        };
        Ok((recorder, cursor))
    }

    /// Stores a policy at once. Buffered records stay buffered.
    pub fn add_policy(&mut self, policy: PolicyVersion) -> Result<()> {
        self.transact(PATIENCE, |state, _, redactor| state.add_policy(policy, redactor))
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
        self.reserve.settle(&self.trace.connection);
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
        head.save(&transaction, &self.key, self.number)?;
        transaction.commit()?;
        (self.head, self.state) = (head, None);
        self.reserve.settle(&self.trace.connection);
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
            None => State::load(&self.trace, &self.key, self.number)?,
        };
        change(&mut state, &self.trace, &self.redactor)?;
        state.add_hashes(self.hashing.done());
        let digest = state.close_batch()?;

        self.write(&mut state, digest, patience).inspect_err(|error| {
            if let Error::Full = error {
                self.reserve.settle(&self.trace.connection);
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
        state.write(&transaction, &self.key, digest)?;
        let hash = state.head.save(&transaction, &self.key, self.number)?;
        if state.head.ended.is_some() {
            let number = self.number;
            ledger::append(&transaction, &self.key, |_| Ok(Change::Sealed { number, hash }))?;
        }
        Ok(transaction.commit()?)
    }

    fn begin(&self, patience: Duration) -> Result<Transaction<'_>> {
        let transaction = store::begin(&self.trace.connection, patience)?;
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
            Resource::File { path } | Resource::Socket { path, .. } => path.len(),
            Resource::Program { path, arguments, .. } => path.len() + list(arguments),
            Resource::Http { path, query, .. } => path.len() + query.len(),
            _ => 64,
        },
        _ => 0,
    }
}
