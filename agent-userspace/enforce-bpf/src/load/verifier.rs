//! Running the kernel's verifier on many programs, and reporting its refusals.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow};

use crate::bpf::Program;

/// `cargo xtask test` compares the branches between kernels.
pub(super) fn log_verified(name: &str, program: &Program, started: Instant) -> Result<()> {
    log::debug!(
        "verified {name}: {} branches kept, {} steps in {:.0?}",
        program.branches()?,
        program.info()?.verified_insns,
        started.elapsed()
    );
    Ok(())
}

/// The verifier gives its reason at the end of its log.
pub(super) fn refusal(program: &str, error: &std::io::Error, log: &str) -> anyhow::Error {
    // Past the first NUL lie parts of the log that it took back.
    let lines: Vec<_> = log.split('\0').next().unwrap_or(log).lines().collect();
    let last = |count: usize| lines[lines.len().saturating_sub(count)..].join("\n");
    log::debug!("the verifier's log for {program} ends:\n{}", last(60));
    anyhow!(
        "the kernel refused the eBPF program {program} ({error}); please report this, with the output of -v\n{}",
        last(3)
    )
}

/// Verifying is most of the time that loading takes, and programs are verified independently.
pub(super) fn in_parallel<T: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let queue = Mutex::new(items);
    let worker =
        || std::iter::from_fn(|| queue.lock().ok()?.pop()).map(&work).fold(Ok(()), Result::and);
    std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(worker)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| anyhow!("loading panicked"))?)
    })
}
