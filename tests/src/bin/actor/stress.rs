//! Operations that repeat, for races and floods.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::process::Command;
use std::time::Duration;

use crate::equivalents;
use crate::{arguments, names, raw};

/// Starts a process that does `work` over and over until we exit.
fn keep_doing(work: impl Fn()) -> i64 {
    raw::fork(|| {
        raw::call(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG.into(), libc::SIGKILL.into()]).unwrap();
        raw::call(libc::SYS_prctl, &[libc::PR_SET_TIMERSLACK.into(), 1]).unwrap();
        loop {
            work();
        }
    })
}

/// Starts a process that wakes this often, and so preempts whatever can be preempted.
pub(crate) fn wake(microseconds: i64) -> i64 {
    keep_doing(|| std::thread::sleep(Duration::from_micros(microseconds as u64)))
}

/// Runs `program`, `times` times, through `vfork`. Answers with how often it succeeded.
pub(crate) fn launch(times: i64, program: &OsStr) -> Vec<u8> {
    let succeeds = |_: &i64| Command::new(program).status().is_ok_and(|status| status.success());
    (0..times).filter(succeeds).count().to_string().into_bytes()
}

/// Starts a process that makes these calls, separated by `,`, over and over until we exit.
pub(crate) fn churn(words: &[Vec<u8>]) -> i64 {
    let calls: Vec<_> = words
        .split(|word| word == b",")
        .map(|call| (names::call(&String::from_utf8_lossy(&call[0])), arguments::all(&call[1..])))
        .collect();
    keep_doing(|| {
        for (number, arguments) in &calls {
            // Losing a race is expected.
            let _ = raw::call(*number, arguments);
        }
    })
}

/// Reads each path in turn, `rounds` times. Answers like `0:text=7 0:EACCES=3 1:text=10`.
pub(crate) fn tally(rounds: i64, paths: &[Vec<u8>]) -> Vec<u8> {
    let paths: Vec<_> = paths.iter().map(|path| raw::keep(path)).collect();
    // A few distinct results at most, and this loop must be quick when unoptimised and emulated.
    let mut seen: Vec<(usize, i32, [u8; 32], u64)> = Vec::new();
    for _ in 0..rounds {
        for (index, &path) in paths.iter().enumerate() {
            let mut content = [0u8; 32];
            let outcome = equivalents::call("open", &[path]).and_then(|file| {
                let read = raw::call(libc::SYS_read, &[file, content.as_mut_ptr() as i64, 32]);
                raw::call(libc::SYS_close, &[file]).and(read)
            });
            let errno = outcome.map_or_else(|error| error.raw_os_error().unwrap(), |_| 0);
            match seen.iter_mut().find(|s| s.0 == index && s.1 == errno && s.2 == content) {
                Some(known) => known.3 += 1,
                None => seen.push((index, errno, content, 1)),
            }
        }
    }
    let mut counts = BTreeMap::new();
    for (index, errno, content, count) in seen {
        let result = match errno {
            0 => String::from_utf8_lossy(&content).trim_end_matches(['\0', '\n']).to_owned(),
            _ => names::errno(&io::Error::from_raw_os_error(errno)),
        };
        counts.insert(format!("{index}:{result}"), count);
    }
    let counts: Vec<_> = counts.iter().map(|(result, count)| format!("{result}={count}")).collect();
    counts.join(" ").into_bytes()
}

/// Opens and closes `path`, `times` times. Answers with how often that worked.
pub(crate) fn flood(times: i64, path: &[u8]) -> Vec<u8> {
    let path = raw::keep(path);
    let mut opened = 0;
    for _ in 0..times {
        // SAFETY: `path` is a string that lives for good, and the descriptor is ours alone.
        opened += unsafe {
            let file = libc::open(path as *const _, libc::O_RDONLY);
            u64::from(file >= 0 && libc::close(file) == 0)
        };
    }
    opened.to_string().into_bytes()
}
