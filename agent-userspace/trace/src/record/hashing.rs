//! SHA-256 of executed programs, on a thread of its own.
//!
//! A file that changed after it ran gets no hash, not a wrong one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use ring::digest::{Context, SHA256};

use crate::text::hex;
use crate::{Trace, program};

/// How long the end of a run waits for hashes.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// From this size on, it pays to look for the hash in earlier runs.
const WORTH_KEEPING: u64 = 256 << 10;
const QUEUE: usize = 4096;

/// Gets the file of a program, as [`open_program`](crate::open_program) does.
pub(super) type OpenProgram = Box<dyn Fn(&Path) -> Option<File> + Send>;

pub(super) struct Job {
    pub(super) subject: i64,
    pub(super) time: i64,
    pub(super) pid: u32,
    pub(super) path: Vec<u8>,
}

pub(super) struct Hashed {
    pub(super) subject: i64,
    pub(super) sha256: String,
    /// What later runs know the file by.
    pub(super) identity: Option<String>,
}

pub(super) struct Hashing {
    /// The worker, until there is something to start its thread for.
    unstarted: Option<Worker>,
    worker: Option<(Sender<Vec<Job>>, Receiver<Hashed>)>,
    /// How many jobs the worker has yet to take up: [`QUEUE`] at most, however they were batched.
    waiting: Arc<AtomicUsize>,
    /// Results that are yet to be committed.
    done: Vec<Hashed>,
}

impl Hashing {
    pub(super) fn new(earlier: Trace, open: OpenProgram, attached: bool) -> Self {
        let unstarted = Some(Worker { earlier, open, attached, cache: HashMap::default() });
        Self { unstarted, worker: None, waiting: Arc::default(), done: vec![] }
    }

    pub(super) fn done(&mut self) -> &[Hashed] {
        self.done.extend(self.worker.iter().flat_map(|(_, results)| results.try_iter()));
        &self.done
    }

    /// After a commit: drops the results that it stored, and starts on its programs.
    pub(super) fn advance(&mut self, mut jobs: Vec<Job>) {
        self.done.clear();
        jobs.truncate(QUEUE - self.waiting.load(Relaxed));
        if self.worker.is_none() && !jobs.is_empty() {
            self.worker = self.spawn();
        }
        if let Some((queue, _)) = self.worker.as_ref().filter(|_| !jobs.is_empty()) {
            self.waiting.fetch_add(jobs.len(), Relaxed);
            drop(queue.send(jobs));
        }
    }

    pub(super) fn wait(&mut self) {
        let Some((queue, results)) = self.worker.take() else { return };
        drop(queue);
        let start = Instant::now();
        while let Ok(result) = results.recv_timeout(LAST_WAIT.saturating_sub(start.elapsed())) {
            self.done.push(result);
        }
    }

    fn spawn(&mut self) -> Option<(Sender<Vec<Job>>, Receiver<Hashed>)> {
        let (queue, batches) = mpsc::channel::<Vec<Job>>();
        let (finished, results) = mpsc::channel();
        let (mut worker, waiting) = (self.unstarted.take()?, Arc::clone(&self.waiting));
        let work = move || {
            let _ = batches.iter().try_for_each(|jobs| {
                waiting.fetch_sub(jobs.len(), Relaxed);
                let mut seen = Seen::default();
                let mut hashes = jobs.iter().filter_map(|job| worker.hash(job, &mut seen));
                hashes.try_for_each(|it| finished.send(it))
            });
        };
        std::thread::Builder::new().name("hash".into()).spawn(work).ok()?;
        Some((queue, results))
    }
}

struct Worker {
    earlier: Trace,
    open: OpenProgram,
    /// A container's paths may mean other files here, so only its running programs are hashed.
    attached: bool,
    cache: HashMap<String, String>,
}

/// By path, when a file last changed and its hash. All the programs of one commit ran before the
/// first is looked at, so one look serves them all.
type Seen<'a> = HashMap<&'a [u8], (i64, String)>;

impl Worker {
    fn hash<'a>(&mut self, job: &'a Job, seen: &mut Seen<'a>) -> Option<Hashed> {
        if let Some((_, sha256)) = seen.get(&job.path[..]).filter(|seen| seen.0 <= job.time) {
            return Some(Hashed { subject: job.subject, sha256: sha256.clone(), identity: None });
        }
        let Some(file) = self.by_path(job) else {
            return self.hash_file(job, &self.by_process(job)?);
        };
        let hashed = self.hash_file(job, &file)?;
        seen.insert(&job.path, (changed(&file.1), hashed.sha256.clone()));
        Some(hashed)
    }

    fn hash_file(&mut self, job: &Job, (handle, metadata): &(File, Metadata)) -> Option<Hashed> {
        let identity = identity(metadata);
        if let Some(sha256) = self.cache.get(&identity) {
            return Some(Hashed { subject: job.subject, sha256: sha256.clone(), identity: None });
        }
        let keep = metadata.len() >= WORTH_KEEPING;
        let known = keep.then(|| self.look_up(&identity)).flatten();
        let sha256 = known.or_else(|| read(handle, metadata))?;
        if self.cache.len() >= QUEUE {
            self.cache.clear();
        }
        self.cache.insert(identity.clone(), sha256.clone());
        Some(Hashed { subject: job.subject, sha256, identity: keep.then_some(identity) })
    }

    fn by_path(&self, job: &Job) -> Option<(File, Metadata)> {
        if self.attached || !job.path.starts_with(b"/") {
            return None;
        }
        unchanged((self.open)(OsStr::from_bytes(&job.path).as_ref())?, |_| job.time)
    }

    /// The program that the process still runs, which may have no path any more.
    fn by_process(&self, job: &Job) -> Option<(File, Metadata)> {
        // Deleting changes the file's time, but nothing can write a program while it runs.
        let since = |file: &Metadata| if file.nlink() == 0 { i64::MAX } else { job.time };
        unchanged((self.open)(&program::running(job.pid, &job.path))?, since)
    }

    fn look_up(&self, identity: &str) -> Option<String> {
        let sql = "SELECT sha256 FROM program_hash WHERE identity = ?";
        self.earlier.connection.query_row(sql, [identity], |row| row.get(0)).ok()
    }
}

fn unchanged(file: File, since: impl Fn(&Metadata) -> i64) -> Option<(File, Metadata)> {
    let metadata = file.metadata().ok()?;
    (changed(&metadata) <= since(&metadata)).then_some((file, metadata))
}

fn changed(file: &Metadata) -> i64 {
    file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec())
}

fn identity(file: &Metadata) -> String {
    format!(
        "{:x}:{:x}:{:x}:{:x}.{:x}",
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec()
    )
}

fn read(handle: &File, before: &Metadata) -> Option<String> {
    let (mut contents, mut context) = (handle.take(before.len()), Context::new(&SHA256));
    let mut buffer = vec![0; 1 << 16];
    loop {
        match contents.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => context.update(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => return None,
        }
    }
    (identity(&handle.metadata().ok()?) == identity(before)).then(|| hex(context.finish().as_ref()))
}
