//! What cerco says on stderr.

use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Prints a message. Unlike `eprintln!`, it survives a terminal that has gone away.
macro_rules! say {
    ($($text:tt)*) => {
        $crate::messages::show(&format!("cerco: {}\n", format_args!($($text)*)))
    };
}

pub(crate) use say;

/// The exit code for an error, in every command but `run`.
pub(crate) const FAILED: u8 = 2;

/// The most bytes that wait for stderr before diagnostics are left out.
const BACKLOG: usize = 1 << 20;

/// Messages on their way to stderr.
struct Queue {
    is_in_use: bool,
    text: String,
    is_writing: bool,
    left_out: u64,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { is_in_use: false, text: String::new(), is_writing: false, left_out: 0 });
static CHANGED: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn show(text: &str) {
    let mut queue = queue();
    if queue.is_in_use {
        queue.text += text;
        CHANGED.notify_all();
    } else {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

/// From now on no message waits for stderr, which a command can fill or stop.
pub(crate) fn write_in_background() {
    queue().is_in_use = true;
    std::thread::spawn(|| {
        loop {
            let waited = CHANGED.wait_while(queue(), |queue| queue.text.is_empty());
            let mut waiting = waited.unwrap_or_else(PoisonError::into_inner);
            let mut text = std::mem::take(&mut waiting.text);
            if let count @ 1.. = std::mem::take(&mut waiting.left_out) {
                text +=
                    &format!("cerco: {count} diagnostics were left out while stderr was full\n");
            }
            waiting.is_writing = true;
            drop(waiting);
            let _ = std::io::stderr().write_all(text.as_bytes());
            queue().is_writing = false;
            CHANGED.notify_all();
        }
    });
}

/// Waits, for at most `patience`, until all that was said has been written.
pub(crate) fn flush(patience: Duration) {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.text.is_empty();
    drop(CHANGED.wait_timeout_while(queue(), patience, is_busy));
}

fn has_room() -> bool {
    let mut queue = queue();
    let has_room = queue.text.len() < BACKLOG;
    queue.left_out += u64::from(!has_room);
    has_room
}

struct Diagnostics;

impl log::Log for Diagnostics {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("cerco")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) && has_room() {
            record
                .args()
                .to_string()
                .lines()
                .for_each(|line| say!("{}", cerco_trace::printable(line.as_bytes())));
        }
    }

    fn flush(&self) {}
}

/// Warnings are always shown. So what happens during a run is logged as `debug`, since the command
/// may have the whole screen.
pub(crate) fn show_warnings() {
    if log::set_logger(&Diagnostics).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
