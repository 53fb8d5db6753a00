//! Watching a run's folders with inotify, to learn when they go quiet and what others do there.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::notices::{Happening, Log, Notice, key};
use crate::access::child;
use crate::item::{Place, SECOND, is_within};
use crate::snapshot::may_be_rebuilt;

/// Without `MODIFY` between them, the kernel would merge one `CLOSE_WRITE` with the next.
const WATCHED: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);

/// Lets events gather, so that a busy run doesn't wake us for each.
const PAUSE: Duration = Duration::from_millis(10);
/// A file that is found in a new folder, and then stays as it is for this long, was closed.
const SETTLING: i64 = SECOND / 4;
/// The user's editors and the run's own tools need the rest of their watches.
const SHARE_OF_WATCHES: usize = 8;
const MOST_OPEN: usize = 1 << 16;

pub(crate) struct Watcher {
    state: Mutex<State>,
    /// Written to when there is more to watch, or nothing.
    wake: OwnedFd,
}

struct State {
    /// None once it has been stopped.
    inotify: Option<Arc<OwnedFd>>,
    folders: HashMap<i32, PathBuf>,
    most_folders: usize,
    /// Folders that are yet to be watched.
    waiting: VecDeque<PathBuf>,
    roots: Vec<PathBuf>,
    skipped: Vec<Place>,
    found: HashMap<u64, i64>,
    /// Files that have been written to and not closed, and the rename that has just taken one away.
    open: HashSet<u64>,
    open_move: Option<u32>,
    log: Log,
    /// Whether some folder isn't watched, and whether events were lost since the last checkpoint.
    has_holes: bool,
    has_lost: bool,
    last_change: Option<Instant>,
}

impl Watcher {
    /// If the user has no watches left, it works as one that misses everything.
    pub(crate) fn start(log: &Path, skipped: Vec<Place>) -> std::io::Result<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let allowed = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        let state = State {
            has_holes: inotify.is_none(),
            inotify: inotify.map(Arc::new),
            most_folders: allowed.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(8192)
                / SHARE_OF_WATCHES,
            log: Log::create(log)?,
            folders: HashMap::new(),
            waiting: VecDeque::new(),
            found: HashMap::new(),
            open: HashSet::new(),
            open_move: None,
            has_lost: false,
            last_change: None,
            roots: Vec::new(),
            skipped,
        };
        let wake = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let watcher = Arc::new(Self { state: state.into(), wake });
        let shared = Arc::clone(&watcher);
        std::thread::Builder::new().name("watcher".into()).spawn(move || shared.serve())?;
        Ok(watcher)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        // Closing it waits for every CPU, so that is left to this thread.
        let Some(inotify) = self.state().inotify.clone() else { return };
        loop {
            let mut state = self.state();
            if state.inotify.is_none() {
                return;
            }
            let count = state.waiting.len().min(256);
            Vec::from_iter(state.waiting.drain(..count))
                .into_iter()
                .for_each(|it| _ = state.watch(it));
            state.drain();
            let patience =
                (!state.found.is_empty()).then_some(Timespec { tv_sec: 0, tv_nsec: SETTLING / 2 });
            drop(state);
            if count == 0 {
                let pause = Timespec::try_from(PAUSE).ok();
                let mut both = [&self.wake, &*inotify].map(|it| PollFd::new(it, PollFlags::IN));
                let _ = rustix::event::poll(&mut both[..1], pause.as_ref());
                let _ = rustix::event::poll(&mut both, patience.as_ref());
                let _ = rustix::io::read(&self.wake, &mut [0; 8]);
            }
        }
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }

    /// `folders` are those at and beneath `root`. With none, it is watched from its parent.
    pub(crate) fn add_root(&self, root: PathBuf, mut folders: Vec<PathBuf>) {
        folders.extend(root.parent().filter(|_| folders.is_empty()).map(PathBuf::from));
        self.state().roots.push(root);
        self.add(folders);
    }

    /// Watches those of `folders` that it doesn't yet, soon.
    pub(crate) fn add(&self, mut folders: Vec<PathBuf>) {
        let mut state = self.state();
        let known: HashSet<_> = state.folders.values().collect();
        folders.retain(|folder| !known.contains(folder));
        state.waiting.extend(folders);
        self.wake();
    }

    /// Logs all that has happened. False if something since the last call may be missing.
    pub(crate) fn catch_up(&self) -> bool {
        let mut state = self.state();
        state.drain();
        !std::mem::take(&mut state.has_lost) && state.log.flush() && !state.has_holes
    }

    /// Whether something has changed, and then nothing for `quiet`. It says so once.
    pub(crate) fn has_gone_quiet(&self, quiet: Duration) -> bool {
        let mut state = self.state();
        state.drain();
        state.last_change.take_if(|last| last.elapsed() >= quiet).is_some()
    }

    pub(crate) fn has_holes(&self) -> bool {
        self.state().has_holes
    }

    pub(crate) fn stop(&self) {
        let mut state = self.state();
        state.drain();
        state.inotify = None;
        self.wake();
    }
}

impl State {
    fn watch(&mut self, folder: PathBuf) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let has_room = self.folders.len() < self.most_folders;
        match if has_room {
            inotify::add_watch(inotify, &folder, WATCHED)
        } else {
            Err(Errno::NOSPC)
        } {
            Ok(number) => return (self.folders.insert(number, folder), true).1,
            Err(errno) => self.has_holes |= errno == Errno::NOSPC || errno == Errno::NOMEM,
        }
        false
    }

    fn watch_new(&mut self, folder: PathBuf, now: i64) {
        let mut pending = vec![folder];
        while let Some(folder) = pending.pop() {
            // The next checkpoint finds out whether it really is one to rebuild.
            let is_left =
                folder.file_name().is_some_and(|it| may_be_rebuilt(it.as_encoded_bytes()));
            if is_left
                || self.skipped.iter().any(|it| it.0 == folder)
                || !self.watch(folder.clone())
            {
                continue;
            }
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(about) if about.is_dir() => pending.push(entry.path()),
                    // An empty one may be open still, for output that is yet to come.
                    Ok(about) if about.len() > 0 => _ = self.found.insert(key(&entry.path()), now),
                    _ => {}
                }
            }
        }
    }

    fn drain(&mut self) {
        let Some(inotify) = self.inotify.clone() else { return };
        let mut buffer = Vec::with_capacity(1 << 15);
        let mut events = inotify::Reader::new(&*inotify, buffer.spare_capacity_mut());
        // The kernel keeps no more than this, so all that was there at the start is read.
        for _ in 0..1 << 16 {
            let Ok(event) = events.next() else { break };
            self.take(&event);
        }
        let due = cerco_linux::time::now() - SETTLING;
        for (path, time) in self.found.extract_if(|_, time| *time < due) {
            self.has_lost |= !self.log.add(Notice { time, path, what: Happening::Found });
        }
    }

    fn take(&mut self, event: &inotify::Event<'_>) {
        let (number, flags) = (event.wd(), event.events());
        let name = event.file_name().map_or(&[][..], |it| it.to_bytes());
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            (self.has_lost, self.last_change) = (true, Some(Instant::now()));
        } else if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&number);
        }
        let Some(folder) = self.folders.get(&number) else { return };
        let (path, time) = (child(folder, name), cerco_linux::time::now());
        let is_skipped =
            self.skipped.iter().any(|it| it.bytes() == path.as_os_str().as_encoded_bytes());
        if is_skipped || !self.roots.iter().any(|root| is_within(&path, root)) {
            return;
        }
        let key = key(&path);
        self.found.remove(&key);
        // A log that is written all the time mustn't put off every checkpoint.
        if flags == ReadFlags::MODIFY {
            return self.open.extend((self.open.len() < MOST_OPEN).then_some(key));
        }
        self.last_change = Some(Instant::now());
        if flags != ReadFlags::ATTRIB && self.open.remove(&key) && flags == ReadFlags::MOVED_FROM {
            self.open_move = Some(event.cookie());
        }
        let what = match flags - ReadFlags::ISDIR {
            ReadFlags::CLOSE_WRITE => Happening::Written,
            ReadFlags::CREATE => Happening::Made,
            ReadFlags::MOVED_TO => Happening::Arrived,
            ReadFlags::DELETE | ReadFlags::MOVED_FROM => Happening::Removed,
            _ => return,
        };
        if !flags.contains(ReadFlags::ISDIR) {
            self.has_lost |= !self.log.add(Notice { time, path: key, what });
            if flags == ReadFlags::MOVED_TO && self.open_move == Some(event.cookie()) {
                self.has_lost |=
                    !self.log.add(Notice { time, path: key, what: Happening::ArrivedOpen });
            }
        } else if matches!(what, Happening::Made | Happening::Arrived) {
            self.watch_new(path, time);
        } else if flags.contains(ReadFlags::MOVED_FROM) {
            self.folders.retain(|_, folder| !is_within(folder, &path));
        }
    }
}
