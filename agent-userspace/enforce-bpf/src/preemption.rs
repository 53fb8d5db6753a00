//! Proving that the kernel doesn't preempt its own code.
//!
//! It skips a `fmod-ret` program while another task on the same CPU is inside it, and a denial is
//! then missed. No setting shows whether that can happen: a kernel may ignore its boot line, and
//! root can change the model afterwards. So two threads on one CPU try to make it happen.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use cerco_core::kernel::probe;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(20);
const ATTEMPTS: u32 = 50;

/// A real-time thread takes the CPU as soon as it wakes, under lazy preemption too.
const STAY_FOR_REAL_TIME: Duration = Duration::from_micros(100);
/// An ordinary one may have to wait for the end of a time slice, and then for two ticks.
const STAY_FOR_ORDINARY: Duration = Duration::from_nanos(probe::PATIENCE);

/// In an error's chain, it means that the kernel did skip a program.
#[derive(Debug, thiserror::Error)]
#[error("the kernel preempts its own code, and skipped a test program when it did")]
pub(crate) struct Skipped;

/// Whether the kernel can be booted so that it doesn't preempt its own code. From Linux 7.0, one
/// that can preempt always does.
pub(crate) fn can_be_off() -> bool {
    let system = rustix::system::uname();
    allows_off(&system.release().to_string_lossy(), &system.version().to_string_lossy())
}

fn allows_off(release: &str, version: &str) -> bool {
    !version.contains("PREEMPT") || version.contains("PREEMPT_DYNAMIC") && release.starts_with("6.")
}

/// Fails unless a program was seen to keep its CPU from a thread that had a better claim to it.
/// The `fmod-ret` programs must be loaded.
pub(crate) fn prove_off() -> Result<()> {
    // On a thread of its own, whose CPU and priority end with it.
    thread::spawn(provoke).join().map_err(|_| anyhow!("the test of preemption panicked"))?
}

fn provoke() -> Result<()> {
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu());
    sched_setaffinity(None, &cpu)?;
    let stay = if become_real_time(2) { STAY_FOR_REAL_TIME } else { STAY_FOR_ORDINARY };
    let sleeper = File::open("/proc/thread-self")?;
    let mut nap = FIRST_NAP;
    for _ in 0..ATTEMPTS {
        let woke = AtomicBool::new(false);
        let (intruded, stayed) = thread::scope(|scope| {
            let stayer = scope.spawn(|| {
                become_real_time(1);
                (!woke.load(SeqCst)).then(|| call(&sleeper, stay))
            });
            thread::sleep(nap);
            woke.store(true, SeqCst);
            (call(&sleeper, Duration::ZERO), stayer.join().ok().flatten())
        });
        if intruded != probe::RAN {
            bail!(Skipped);
        }
        if stayed == Some(probe::NOT_PREEMPTED) {
            return Ok(());
        }
        // The other thread didn't reach the program in time.
        nap = LONGEST_NAP.min(2 * nap);
    }
    bail!("the machine is too busy to show that the kernel never skips these programs")
}

fn become_real_time(priority: i32) -> bool {
    // SAFETY: the call reads a `struct sched_param`, which is one `int`.
    unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const priority) == 0
    }
}

/// Gives the error number.
fn call(sleeper: &File, stay: Duration) -> u32 {
    let (sleeper, stay) = (sleeper.as_raw_fd() as u64, stay.as_nanos() as u64);
    // SAFETY: the option takes only numbers.
    unsafe { libc::prctl(probe::OPTION as i32, sleeper, stay, 0_u64, 0_u64) };
    io::Error::last_os_error().raw_os_error().unwrap_or(0) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_kernels_can_stop_preempting() {
        for (release, version, expected) in [
            ("6.1.0-40-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", true),
            ("6.8.0-1021-aws", "#23-Ubuntu SMP Mon Dec  9", true),
            ("6.12.48-rt-amd64", "#1 SMP PREEMPT_RT Debian", false),
            ("6.6.51+rpt-rpi-v8", "#1 SMP PREEMPT Debian", false),
            ("7.3.8+deb13-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", false),
        ] {
            assert_eq!(allows_off(release, version), expected, "{release}");
        }
    }
}
