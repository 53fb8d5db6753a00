//! Writes one run.

mod credentials;
mod describe;
mod hashing;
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

use self::hashing::Hashing;
pub(crate) use self::processes::Origin;
pub use self::redact::REDACTED;
use self::redact::Redactor;
use self::state::State;
use crate::store::documents::{Document, Head, Start};
use crate::store::key::Key;
use crate::store::ledger::{self, Change};
use crate::store::{self, PATIENCE};
use crate::supervisor::Supervisor;
use crate::text::hex;
use crate::time::nanoseconds;
use crate::{About, Error, Location, Mode, Outcome, PolicyVersion, Result, Trace, Usage, escape};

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
}

impl RunStart {
    fn about(self, redactor: &Redactor) -> About {
        let text = |bytes: &[u8]| redactor.text(bytes.to_vec());
        let system = rustix::system::uname();
        About {
            id: text(self.id.as_bytes()),
            name: self.name.map(|name| text(name.as_bytes())),
            command: redactor.words(self.command.into_iter().map(OsString::into_vec).collect()),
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
    number: i64,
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
    /// Adds a run to the trace, which is made if need be.
    pub fn start(location: &Location, mut run: RunStart) -> Result<Self> {
        let key = Key::load(&location.state)?;
        let trace = Trace::over(store::open_to_write(location, &key)?);
        let redactor = Redactor::new(mem::take(&mut run.secrets));
        let start = Start { about: run.about(&redactor), supervisor: Supervisor::this_process() };
        let (id, started) = (start.about.id.clone(), nanoseconds(start.about.started));
        let head = Head { run: id.clone(), latest: started, ..Head::default() };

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
            number,
            redactor,
            hashing,
            head,
            state,
            batch: vec![],
            batch_bytes: 0,
        })
    }

    /// Takes over a run whose supervisor died, and returns the cursor of its last commit.
    pub fn resume(location: &Location, id: &str) -> Result<(Self, Vec<u64>)> {
        let key = Key::load(&location.state)?;
        let trace = Trace::over(store::open_to_write(location, &key)?);
        let run = trace.run(id)?;
        let state = State::load(&trace, &key, run.number)?;
        let (head, cursor) = (state.head.clone(), state.head.cursor.clone());
        let recorder = Self {
            trace,
            key,
            number: run.number,
            redactor: Redactor::new(vec![]),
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
        let now = nanoseconds(Timestamp::now());
        if !self.batch.is_empty() {
            self.store_batch(PATIENCE, &self.head.cursor.clone())?;
        }
        self.hashing.wait();
        self.transact(PATIENCE, |state, _, _| {
            let head = &mut state.head;
            (head.status, head.exit_code, head.signal) = outcome.parts();
            head.usage = usage;
            head.ended = Some(if outcome == Outcome::Interrupted { head.latest } else { now });
            Ok(())
        })?;
        store::settle(&self.trace.connection);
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

        let transaction = store::begin(&self.trace.connection, patience)?;
        if Head::load(&transaction, self.number)?.revision != self.head.revision {
            return Err(Error::Superseded(self.head.run.clone()));
        }
        state.write(&transaction, &self.key, digest)?;
        let hash = state.head.save(&transaction, &self.key, self.number)?;
        if state.head.ended.is_some() {
            let number = self.number;
            ledger::append(&transaction, &self.key, |_| Ok(Change::Sealed { number, hash }))?;
        }
        transaction.commit()?;

        self.hashing.advance(mem::take(&mut state.to_hash));
        self.head = state.head.clone();
        self.state = Some(state);
        Ok(())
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
