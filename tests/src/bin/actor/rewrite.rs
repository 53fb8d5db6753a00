//! A race between a system call and a thread that rewrites its argument.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::equivalents;
use crate::{names, raw};

/// Makes `attempts` calls on a path that another thread keeps changing between two names, of at
/// most seven bytes each. Answers like `EACCES=3 ok=7`; `read` gives the text for `ok`, and `exec`,
/// which runs `./tool -e NAME`, gives the status as `wait` does.
pub(crate) fn race(attempts: i64, operation: &[u8], names: [&[u8]; 2]) -> Vec<u8> {
    let words = names.map(|name| {
        assert!(name.len() < 8, "a name must fit in a word");
        u64::from_ne_bytes(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
    });
    let (buffer, done) = (AtomicU64::new(words[0]), AtomicBool::new(false));
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                words.iter().for_each(|&word| buffer.store(word, Ordering::SeqCst));
            }
        });
        for _ in 0..attempts {
            let outcome = attempt(operation, buffer.as_ptr() as i64);
            *counts.entry(outcome.unwrap_or_else(|error| names::errno(&error))).or_default() += 1;
        }
        done.store(true, Ordering::Relaxed);
    });
    let counts: Vec<_> = counts.iter().map(|(result, count)| format!("{result}={count}")).collect();
    counts.join(" ").into_bytes()
}

fn attempt(operation: &[u8], path: i64) -> io::Result<String> {
    let close = |file| raw::call(libc::SYS_close, &[file]);
    match operation {
        b"read" => {
            let mut content = [0u8; 32];
            let file = equivalents::call("open", &[path])?;
            let length = raw::call(libc::SYS_read, &[file, content.as_mut_ptr() as i64, 32]);
            close(file)?;
            return Ok(String::from_utf8_lossy(&content[..length? as usize]).into_owned());
        }
        b"exec" => {
            let list = [c"./tool".as_ptr(), c"-e".as_ptr(), path as _, std::ptr::null()];
            let (mut child, none) = (0, std::ptr::null());
            // SAFETY: the list and its strings end properly. The child shares our memory until it execs.
            let error = unsafe {
                libc::posix_spawn(
                    &mut child,
                    list[0],
                    none,
                    none.cast(),
                    list.as_ptr().cast(),
                    none.cast(),
                )
            };
            return match error {
                0 => Ok(raw::wait(child.into()).to_string()),
                error => Err(io::Error::from_raw_os_error(error)),
            };
        }
        b"overwrite" => equivalents::call("open", &[path, (libc::O_WRONLY | libc::O_TRUNC).into()])
            .and_then(close),
        b"truncate" => raw::call(libc::SYS_truncate, &[path, 0]),
        b"unlink" => equivalents::call("unlink", &[path]),
        _ => panic!("no such operation"),
    }?;
    Ok("ok".to_owned())
}
