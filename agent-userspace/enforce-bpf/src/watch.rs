//! Watching the shared programs while a run lasts.

use std::fs::File;

use anyhow::Result;
use aya_log::EbpfLogger;

use crate::bpf::Program;
use crate::programs::Programs;

/// Counts the hooks that the kernel skips, and reads the programs' log.
pub struct Watch {
    hooks: Vec<Program>,
    skipped_before: u64,
    /// The programs have one log, so one helper at a time reads it.
    log: Option<(File, EbpfLogger<&'static dyn log::Log>)>,
}

impl Watch {
    pub(crate) fn new(programs: &Programs) -> Result<Self> {
        let mut watch = Self { hooks: programs.hooks()?, skipped_before: 0, log: None };
        watch.skipped_before = watch.skipped();
        if let Some(claim) =
            log::log_enabled!(log::Level::Debug).then(|| programs.claim_log()).flatten()
        {
            watch.log =
                Some((claim, EbpfLogger::init_from_id(programs.program("connect4")?.info()?.id)?));
        }
        Ok(watch)
    }

    fn skipped(&self) -> u64 {
        self.hooks
            .iter()
            .filter_map(|hook| hook.info().ok())
            .map(|info| info.recursion_misses)
            .sum()
    }

    /// How often the kernel has skipped a hook since the last call, as it does to `fmod-ret`'s if
    /// root turns preemption on during the run. So many operations may have gone unjudged.
    pub fn new_skips(&mut self) -> u64 {
        let skipped = self.skipped();
        skipped.saturating_sub(std::mem::replace(&mut self.skipped_before, skipped))
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        if let Some((_, log)) = &mut self.log {
            log.flush();
        }
    }
}
