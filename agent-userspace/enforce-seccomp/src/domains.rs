//! Which Landlock domain each thread of the run is in.
//!
//! A domain belongs to a thread, and a tag to a process. So a process is tagged with every ruleset
//! that any of its threads took on, and threads that were there already are noted apart.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cerco_linux::procfs::processes;
use rustix::io::Errno;

use crate::domain::Domain;
use crate::errno::Result;
use crate::procfs;
use crate::tags::Tags;

/// Unused domains are looked for after this many new ones.
const SWEEP_EVERY: u64 = 32;

/// `None` is no domain but the run's own.
pub(crate) type Inner = Option<Arc<Domain>>;

#[derive(Default)]
pub(crate) struct Domains {
    any: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last_number: u64,
    by_number: HashMap<u64, Arc<Domain>>,
    /// Threads whose domain isn't their process's, each with the time at which it started.
    apart: HashMap<u32, (u64, Inner)>,
    /// Those that the last sweep found no process in. It can miss one that forks and ends.
    unused: HashSet<u64>,
}

impl Domains {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn of(&self, tags: &Tags, tid: u32) -> Result<Inner> {
        if self.any.load(SeqCst) { self.table().of_thread(tags, tid) } else { Ok(None) }
    }

    /// Puts thread `tid` under `ruleset` too, and with `whole` all its process's threads with it.
    pub(crate) fn restrict(
        &self,
        tags: &Tags,
        tid: u32,
        ruleset: OwnedFd,
        whole: bool,
    ) -> Result<()> {
        self.any.store(true, SeqCst);
        let (mut table, ruleset) = (self.table(), Arc::new(ruleset));
        let (own, shared) = (table.of_thread(tags, tid)?, table.of_process(tags, tid)?);
        // Some runtimes have each thread in turn take on one ruleset.
        let is_repeat = shared.as_ref().is_some_and(|it| it.is_made_of(own.as_deref(), &ruleset));
        let (new_own, new_shared) = if is_repeat {
            (shared.clone(), shared)
        } else if whole || number(&own) == number(&shared) {
            let new = table.add(tags, own, &ruleset)?;
            (new.clone(), new)
        } else {
            (table.add(tags, own, &ruleset)?, table.add(tags, shared, &ruleset)?)
        };
        let mut threads = Vec::new();
        for thread in procfs::threads(tid) {
            let domain = if whole || thread == tid {
                Ok(new_own.clone())
            } else {
                table.of_thread(tags, thread)
            };
            threads.extend(start_of(thread).and_then(|start| Ok((thread, start, domain?))));
        }
        tags.set_domain(tid, number(&new_shared))?;
        for (thread, start, domain) in threads {
            if number(&domain) == number(&new_shared) {
                table.apart.remove(&thread);
            } else {
                table.apart.insert(thread, (start, domain));
            }
        }
        Ok(())
    }

    /// A thread that starts a program takes over its process's id, and must not gain by that.
    pub(crate) fn before_exec(&self, process: u32, tid: u32) {
        if tid != process && self.any.load(SeqCst) {
            self.table().apart.remove(&process);
        }
    }
}

fn number(domain: &Inner) -> u64 {
    domain.as_ref().map_or(0, |domain| domain.number)
}

fn start_of(tid: u32) -> Result<u64> {
    Ok(procfs::stat(tid)?.starttime)
}

impl Table {
    fn of_thread(&self, tags: &Tags, tid: u32) -> Result<Inner> {
        match self.apart.get(&tid) {
            Some((start, domain)) if start_of(tid) == Ok(*start) => Ok(domain.clone()),
            _ => self.of_process(tags, tid),
        }
    }

    fn of_process(&self, tags: &Tags, tid: u32) -> Result<Inner> {
        match tags.domain(tid)? {
            0 => Ok(None),
            number => self.by_number.get(&number).cloned().map(Some).ok_or(Errno::ACCESS),
        }
    }

    fn add(&mut self, tags: &Tags, outer: Inner, ruleset: &Arc<OwnedFd>) -> Result<Inner> {
        let number = self.last_number + 1;
        let domain = Arc::new(Domain::new(number, outer, Arc::clone(ruleset))?);
        if number.is_multiple_of(SWEEP_EVERY) {
            self.sweep(tags);
        }
        self.last_number = number;
        self.by_number.insert(number, Arc::clone(&domain));
        Ok(Some(domain))
    }

    fn sweep(&mut self, tags: &Tags) {
        let Ok(all) = processes() else { return };
        let used: HashSet<_> = all.filter_map(|pid| tags.domain(pid).ok()).collect();
        let Self { by_number, unused, apart, .. } = self;
        by_number.retain(|number, _| used.contains(number) || !unused.contains(number));
        *unused = by_number.keys().copied().filter(|number| !used.contains(number)).collect();
        apart.retain(|&tid, (start, _)| start_of(tid) == Ok(*start));
    }
}
