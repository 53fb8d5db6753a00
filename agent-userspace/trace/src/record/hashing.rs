//! SHA-256 of executed programs, on a thread of its own.
//!
//! The run controls these paths, and root reads them. So no link is followed, only regular
//! executable files are opened, and a file that changed after it ran gets no hash, not a wrong one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use ring::digest::{Context, SHA256};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::text::hex;
use crate::{Location, Trace};

/// How long the end of a run waits for hashes.
const LAST_WAIT: Duration = Duration::from_secs(5);
const LARGEST: u64 = 2 << 30;
/// From this size on, it pays to look for the hash in earlier runs.
const WORTH_KEEPING: u64 = 256 << 10;
const QUEUE: usize = 4096;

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
    trace: PathBuf,
    attached: bool,
    worker: Option<(Sender<Vec<Job>>, Receiver<Hashed>)>,
    /// How many jobs the worker has yet to take up: [`QUEUE`] at most, however they were batched.
    waiting: Arc<AtomicUsize>,
    /// Results that are yet to be committed.
    done: Vec<Hashed>,
}

impl Hashing {
    pub(super) fn new(location: &Location, attached: bool) -> Self {
        Self {
            trace: location.file.clone(),
            attached,
            worker: None,
            waiting: Arc::default(),
            done: vec![],
        }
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

    fn spawn(&self) -> Option<(Sender<Vec<Job>>, Receiver<Hashed>)> {
        let (queue, batches) = mpsc::channel::<Vec<Job>>();
        let (finished, results) = mpsc::channel();
        let (trace, attached, waiting) =
            (self.trace.clone(), self.attached, Arc::clone(&self.waiting));
        let work = move || {
            let mut worker = Worker { trace, earlier: None, attached, cache: HashMap::default() };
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
    trace: PathBuf,
    earlier: Option<Trace>,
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
        let Some(file) = self.by_path(job) else { return self.hash_file(job, &by_process(job)?) };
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
        let (path, flags) = (OsStr::from_bytes(&job.path), OFlags::PATH | OFlags::CLOEXEC);
        let handle =
            rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        examine(handle.ok()?.into(), job.time)
    }

    fn look_up(&mut self, identity: &str) -> Option<String> {
        if self.earlier.is_none() {
            self.earlier = Trace::open(&self.trace).ok();
        }
        let sql = "SELECT sha256 FROM program_hash WHERE identity = ?";
        self.earlier.as_ref()?.connection.query_row(sql, [identity], |row| row.get(0)).ok()
    }
}

/// The program that the process still runs, which may have no path any more.
fn by_process(job: &Job) -> Option<(File, Metadata)> {
    let link = format!("/proc/{}/exe", job.pid);
    let handle =
        File::from(rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
    let target = fs::read_link(reopening(&handle)).ok()?;
    let target = target.as_os_str().as_bytes();
    match target.strip_suffix(b" (deleted)") {
        // Deleting changes the file's time, but nothing can write a program while it runs.
        Some(path) if path.ends_with(&job.path) => examine(handle, i64::MAX),
        None if target == job.path => examine(handle, job.time),
        _ => None,
    }
}

fn examine(handle: File, ran: i64) -> Option<(File, Metadata)> {
    let metadata = handle.metadata().ok()?;
    let fit = metadata.is_file() && metadata.mode() & 0o111 != 0 && metadata.len() <= LARGEST;
    (fit && changed(&metadata) <= ran).then_some((handle, metadata))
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

fn reopening(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn read(handle: &File, before: &Metadata) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(reopening(handle), flags, Mode::empty()).ok()?);
    let (mut contents, mut context) = (file.take(before.len()), Context::new(&SHA256));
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
