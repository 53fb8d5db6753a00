//! What a recorder knows of its run, and how records become rows.

use std::mem;
use std::sync::Arc;

use cerco_core::Action;
use cerco_core::event::{Decision, ProcessId, Record, Resource, Verdict};
use cerco_core::story::Step;
use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite::types::ValueRef::{self, Blob, Integer};

use super::causes::Causes;
use super::describe::describe;
use super::hashing::{Hashed, Job};
use super::processes::Processes;
use super::redact::Redactor;
use super::rulings::Rulings;
use super::steps;
use super::tables::Tables;
use crate::cause::{Cause, Owner};
use crate::limit::{LONGEST_COPY, Loss};
use crate::store::Ids;
use crate::store::block::{BLOCK, Block};
use crate::store::chain::{Table, number, text};
use crate::store::documents::{Document, Head, Start, hash};
use crate::store::pack::Stored;
use crate::store::signer::{PublicKey, Signer};
use crate::time::{nanoseconds, timestamp};
use crate::{
    About, Attempt, Digest, Error, Event, Filter, Lineage, PolicyVersion, Result, Run, Summarizer,
    Trace, escape,
};

/// A reader brings the stored digest up to date by itself, over at most about this many rows.
const DIGEST_EVERY: u64 = 32_768;
/// The same, for a finished run.
const DIGEST_AT_END: u64 = 4096;
/// The same, in bytes, for when the rows are long.
const DIGEST_BYTES: u64 = 16 << 20;

pub(super) struct State {
    pub(super) head: Head,
    /// Programs to hash once their rows are committed.
    pub(super) to_hash: Vec<Job>,
    pub(super) about: About,
    run: Arc<str>,
    tables: Tables,
    processes: Processes,
    rulings: Rulings,
    causes: Causes,
    digest: Box<dyn Digest>,
    /// How many rows the stored digest covers, and how many bytes.
    digest_stored: u64,
    digest_bytes: u64,
    block: Block,
    /// The pid and long arguments of an exec under way. A script's interpreter gets them too.
    long_exec: Option<(u32, Vec<Vec<u8>>)>,
}

impl State {
    pub(super) fn new(number: i64, about: About, head: Head, digest: Box<dyn Digest>) -> Self {
        let tables = Tables::new(Ids(number), &about, head.bytes, head.totals.events);
        Self {
            digest_bytes: head.bytes,
            head,
            to_hash: vec![],
            run: about.id.as_str().into(),
            about,
            tables,
            processes: Processes::default(),
            rulings: Rulings::default(),
            causes: Causes::default(),
            digest_stored: rows(&*digest),
            digest,
            block: Block::default(),
            long_exec: None,
        }
    }

    /// Reads the state back. It checks what it will sign again, so as not to vouch for an edit.
    pub(super) fn load(
        trace: &Trace,
        key: PublicKey,
        number: i64,
        summarizer: Summarizer,
    ) -> Result<Self> {
        let connection = &trace.connection;
        let _snapshot = connection.unchecked_transaction()?;
        let (start, _) = Start::load_signed(connection, &key, number)?;
        let (head, _) = Head::load_signed(connection, &key, number)?;
        let run = Run::assemble(number, start, &head, false);
        if run.sealed {
            return Err(Error::Sealed(head.run));
        }
        let stored = trace.stored_digest(&run)?;
        if stored.as_deref().map(hash) != head.digest {
            return Err(Error::Damaged("the run's summary was altered".into()));
        }
        let mut state = Self::new(number, run.about.clone(), head, summarizer(stored.as_deref())?);
        for (table, chain) in Table::ALL.into_iter().zip(&mut state.tables.chains) {
            let tip = state.head.tips.get(table.name());
            chain.skip(connection, &key, tip.map_or(0, |tip| tip.rows))?;
            chain.follow(connection, &key, tip, &mut |_| {})?;
        }
        trace.catch_up(&run, &mut *state.digest)?;
        for event in trace.events(&run, &Filter::default()).after(run.totals.events / BLOCK * BLOCK)
        {
            let event = event?;
            state.block.add(&event, nanoseconds(event.time).saturating_sub(state.tables.origin));
        }
        trace.policies(&run)?.into_iter().for_each(|stored| state.rulings.add(stored.policy));
        for told in trace.steps(&run)? {
            state.causes.add(
                &told.step,
                told.call.map_or(Owner::Agent, Owner::Call),
                &run.workspace,
            );
        }
        if run.totals.has_gaps() {
            state.causes.note_gap();
        }
        state.processes.forget();
        Ok(state)
    }

    pub(super) fn add_policy(&mut self, policy: PolicyVersion, redactor: &Redactor) -> Result<()> {
        let policy = redactor.policy(policy);
        let rules = serde_json::to_string(&policy.rules)?;
        let rule_sets = serde_json::to_string(&policy.rule_sets)?;
        let marks = serde_json::to_string(&policy.marks)?;
        let row = [
            number(policy.version),
            self.tables.time(nanoseconds(Timestamp::now())),
            text(&policy.author),
            text(&policy.change),
            text(&policy.text),
            text(&rules),
            text(&rule_sets),
            text(&marks),
        ];
        self.tables.push(Table::Policy, &row);
        self.rulings.add(policy);
        Ok(())
    }

    pub(super) fn add_records(
        &mut self,
        records: impl Iterator<Item = Record>,
        trace: &Trace,
        redactor: &Redactor,
    ) -> Result<()> {
        self.processes.trim();
        let mut records = records.peekable();
        while let Some(record) = records.next() {
            if !self.head.limit.admits(&record, self.tables.bytes) {
                self.count_past_limit(&record);
                continue;
            }
            let (processes, tables) = (&mut self.processes, &mut self.tables);
            let time = match record {
                Record::Decision(Decision {
                    time,
                    process,
                    resource: Resource::Step(step),
                    ..
                }) => {
                    self.add_step(time, process, *step, trace, redactor)?;
                    time
                }
                Record::Decision(decision) => {
                    let mut count = 1;
                    while records.next_if(|next| repeats(&decision, next)).is_some() {
                        count += 1;
                    }
                    let time = decision.time;
                    self.add_event(decision, count, trace, redactor)?;
                    time
                }
                Record::Fork { time, parent, child } => {
                    processes.fork(trace, tables, time, parent, child)?;
                    time
                }
                Record::Exec { time, process, program, arguments, folder } => {
                    let (name, folder) = (redactor.text(program.clone()), redactor.text(folder));
                    let longest = self.head.limit.longest_line(tables.bytes).min(LONGEST_COPY);
                    let arguments = redactor.words(arguments, longest);
                    self.long_exec.take_if(|(pid, _)| *pid == process.pid);
                    let Some(known) = processes.find(trace, tables, time, process)? else {
                        continue;
                    };
                    let digest = (&*self.digest, &self.about);
                    let image = known.exec(tables, digest, time, name, arguments, folder)?;
                    let subject = -tables.ids.of(image.number);
                    self.to_hash.push(Job { subject, time, pid: process.pid, path: program });
                    self.digest.add_image(&image, &self.about);
                    time
                }
                Record::Exit { time, process, status } => {
                    if let Some(known) = processes.find(trace, tables, time, process)? {
                        let row = [number(known.number), tables.time(time), Integer(status.into())];
                        tables.push(Table::Exit, &row);
                    }
                    time
                }
                Record::Gap { from, to, lost, .. } => {
                    tables.push_gap(Loss::of(&record, tables.events()));
                    self.causes.note_gap();
                    let totals = &mut self.head.totals;
                    totals.lost = totals.lost.saturating_add(lost);
                    totals.uncounted_gaps += u64::from(lost == 0);
                    // Nobody knows when in an uncounted gap the last record was made.
                    if lost == 0 { from } else { to }
                }
            };
            self.head.latest = self.head.latest.max(time);
        }
        Ok(())
    }

    fn add_step(
        &mut self,
        time: i64,
        process: ProcessId,
        step: Step,
        trace: &Trace,
        redactor: &Redactor,
    ) -> Result<()> {
        let tables = &mut self.tables;
        let (process, owner) = self.processes.find(trace, tables, time, process)?.map_or_else(
            Default::default,
            |known| {
                known.speak(tables);
                (known.number, known.owner)
            },
        );
        self.causes.add(&step, owner, &self.about.workspace);
        if let Step::Turn(turn) = &step {
            self.head.totals.model.add(turn);
        }
        let ((kind, place), call) = (steps::key(&step), owner.cause().call().unwrap_or(0));
        let body = serde_json::to_string(&steps::stored(step, redactor, self.head.omits_text))?;
        let row = [
            tables.time(time),
            text(kind),
            number(place),
            number(process),
            number(call),
            text(&body),
        ];
        tables.push(Table::Step, &row);
        Ok(())
    }

    fn count_past_limit(&mut self, record: &Record) {
        let (head, loss) = (&mut self.head, Loss::of(record, self.tables.events()));
        head.past_limit = Some(head.past_limit.map_or(loss, |earlier| earlier.and(loss)));
        head.totals.lost = head.totals.lost.saturating_add(loss.lost);
        head.totals.lost_past_limit = head.totals.lost_past_limit.saturating_add(loss.lost);
        head.latest = head.latest.max(loss.to);
    }

    /// How much of the command line in `decision` is stored.
    fn longest_line(&mut self, decision: &Decision) -> usize {
        let (pid, longest) =
            (decision.process.pid, self.head.limit.longest_line(self.tables.bytes));
        let Resource::Program { arguments, .. } = &decision.resource else { return longest };
        if self.long_exec.as_ref().is_some_and(|it| it.0 == pid && arguments.ends_with(&it.1)) {
            return longest.min(LONGEST_COPY);
        }
        let bytes: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
        if bytes > LONGEST_COPY && decision.verdict != Verdict::Deny {
            self.long_exec = Some((pid, arguments.clone()));
        }
        longest
    }

    pub(super) fn is_optional(
        &self,
        pid: u32,
        action: Action,
        target: Resource,
        redactor: &Redactor,
    ) -> bool {
        let ((resource, detail), caller) =
            (describe(target, redactor, LONGEST_COPY), self.processes.latest(pid));
        let (program, lineage) = caller.unwrap_or_default();
        let attempt =
            Attempt { action, resource: &resource, detail: detail.as_ref(), program, lineage };
        self.digest.is_optional(&attempt, &self.about)
    }

    fn add_event(
        &mut self,
        mut decision: Decision,
        count: u64,
        trace: &Trace,
        redactor: &Redactor,
    ) -> Result<()> {
        let longest = self.longest_line(&decision);
        let (tables, time, pid) = (&mut self.tables, decision.time, decision.process.pid);
        let mut caller = match self.head.limit.follows_processes(tables.bytes) {
            true => self.processes.find(trace, tables, time, decision.process)?,
            false => None,
        };
        let lineage = caller.as_ref().map(|caller| caller.lineage).unwrap_or_default();
        let (process, (program, program_number)) = match &mut caller {
            Some(caller) => (caller.number, caller.program(tables)),
            None => Default::default(),
        };
        let target = mem::replace(&mut decision.resource, Resource::file([]));
        let mut owner = caller.as_ref().map(|caller| caller.owner).unwrap_or_default();
        if let Resource::Program { path, command, arguments, .. } = &target {
            let chosen = || {
                let words = [command].into_iter().chain(arguments);
                let words = Vec::from_iter(words.map(|it| escape(it).into_owned()));
                self.digest.chosen_command(&escape(path), &words, &self.about)
            };
            owner = self.causes.owner_after(owner, (command, arguments), chosen);
        }
        let (resource, detail) = describe(target, redactor, longest);
        let attempt = Attempt {
            action: decision.action,
            resource: &resource,
            detail: detail.as_ref(),
            program: &program,
            lineage,
        };
        let is_optional =
            decision.verdict != Verdict::Allow && self.digest.is_optional(&attempt, &self.about);
        let mut cause = Cause::None;
        if let Some(caller) = caller.filter(|_| self.causes.is_in_use()) {
            cause = self.causes.of(owner, &attempt, || {
                !is_optional && self.digest.needs_a_call(&attempt, &self.about)
            });
            caller.owner = owner;
            caller.attribute(tables, cause);
        }
        let ruling =
            self.rulings.find(tables, &decision, lineage == Lineage::InstallScript, is_optional)?;
        let detail = detail.map(|detail| tables.intern_detail(detail)).transpose()?;
        let detail_number = detail.as_ref().map_or(0, |detail| detail.1);
        let cut = memchr::memrchr(b'/', resource.as_bytes()).map_or(0, |slash| slash + 1);
        let (prefix, name) = resource.split_at(cut);
        let (prefix, offset) = (tables.intern_prefix(prefix), time.saturating_sub(tables.origin));
        let seq = tables.push_event(Stored {
            time: offset,
            ruling: ruling.number,
            pid,
            process,
            program: program_number,
            prefix,
            name,
            detail: detail_number,
            count,
        })?;
        if ruling.action == Action::Exec && ruling.went_ahead() {
            let path = crate::unescape(&resource).into_owned();
            self.to_hash.push(Job { subject: tables.ids.of(seq), time, pid, path });
        }

        let totals = &mut self.head.totals;
        totals.operations += count;
        match ruling.decision {
            _ if !ruling.is_denial() => {}
            Verdict::Deny => totals.denied += count,
            _ => totals.would_deny += count,
        }
        let (run, detail) = (self.run.clone(), detail.map(|detail| detail.0));
        let time = timestamp(time);
        let (call, unexplained) = (cause.call(), cause == Cause::Unexplained);
        let event = Event {
            run,
            seq,
            time,
            ruling,
            resource,
            detail,
            pid,
            process,
            program,
            count,
            call,
            unexplained,
        };
        self.digest.add_event(&event, offset, &self.about);
        self.block.add(&event, offset);
        if seq.is_multiple_of(BLOCK) {
            let Block { first, last, kinds, bits, .. } = mem::take(&mut self.block);
            tables.push(
                Table::Block,
                &[Integer(first), Integer(last), Integer(kinds), Blob(&bits[..])],
            );
        }
        Ok(())
    }

    pub(super) fn add_hashes(&mut self, hashes: &[Hashed]) {
        for Hashed { subject, sha256, identity } in hashes {
            let identity = identity.as_deref().map_or(ValueRef::Null, text);
            self.tables.push(Table::ProgramHash, &[Integer(*subject), text(sha256), identity]);
        }
    }

    /// Brings the head up to date, and returns the digest if it is time to store it.
    pub(super) fn close_batch(&mut self) -> Result<Option<String>> {
        let head = &mut self.head;
        if let Some(loss) = head.past_limit.take_if(|_| head.ended.is_some()) {
            self.tables.push_gap(loss);
        }
        self.tables.close_pack();
        head.revision += 1;
        head.bytes = self.tables.bytes;
        head.totals.events = self.tables.events();
        head.totals.processes = self.tables.rows(Table::Process);
        head.totals.worst_finding = self.digest.worst_finding();
        for (table, chain) in Table::ALL.into_iter().zip(&mut self.tables.chains) {
            if chain.has_new_rows() {
                head.tips.extend(chain.tip().map(|tip| (table.name().to_owned(), tip)));
            }
        }
        let due = if head.ended.is_some() { DIGEST_AT_END } else { DIGEST_EVERY };
        if rows(&*self.digest) < self.digest_stored + due
            && head.bytes < self.digest_bytes + DIGEST_BYTES
        {
            return Ok(None);
        }
        (self.digest_stored, self.digest_bytes) = (rows(&*self.digest), head.bytes);
        let digest = self.digest.text()?;
        head.digest = Some(hash(&digest));
        Ok(Some(digest))
    }

    pub(super) fn write(
        &mut self,
        connection: &Connection,
        key: &dyn Signer,
        digest: Option<String>,
    ) -> Result<()> {
        for chain in self.tables.chains.iter_mut().filter(|chain| chain.has_new_rows()) {
            chain.write(connection, key)?;
        }
        if let Some(digest) = digest {
            connection.execute("REPLACE INTO digest VALUES (?, ?)", (self.tables.ids.0, digest))?;
        }
        Ok(())
    }
}

fn rows(digest: &dyn Digest) -> u64 {
    let (events, images) = digest.covers();
    events + images
}

/// Whether `next` differs from `first` only in being up to a second later.
fn repeats(first: &Decision, next: &Record) -> bool {
    let Record::Decision(next) = next else { return false };
    let rest =
        |it: &Decision| (it.action, it.process, it.verdict, it.policy_version, it.marks, it.gained);
    rest(first) == rest(next)
        && first.resource == next.resource
        && first.rules == next.rules
        && next.time.abs_diff(first.time) < 1_000_000_000
}
