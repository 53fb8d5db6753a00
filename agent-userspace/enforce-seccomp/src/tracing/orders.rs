//! What other threads ask of the tracer. Only the thread that traces can make a request of a tracee.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::injection::Injected;
use super::substitute::Substitute;
use crate::wake::wake_signal;

/// How long the tracer may be busy with one stop.
const PATIENCE: Duration = Duration::from_secs(5);
const AGAIN_AFTER: Duration = Duration::from_micros(500);

/// The sender is dropped once it is over.
pub(crate) type Substituting = (Substitute, Sender<()>);

pub(crate) enum Order {
    /// Trace this thread of this process.
    Seize(u32, u32),
    /// Let this thread go, at its next stop.
    Release(u32),
    /// Interrupt this thread, and change the call that it then starts again.
    Substitute(u32, Box<Substituting>),
    /// Have this thread make a call before its next one.
    Inject(u32, Injected),
    Freeze(bool),
    /// End the tracer, and with it all that it traces.
    End,
}

type Given = (Order, Sender<bool>);

pub(crate) struct Orders {
    sender: Sender<Given>,
    receiver: Mutex<Receiver<Given>>,
    tracer: AtomicI32,
    is_waiting: AtomicBool,
}

impl Default for Orders {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver: receiver.into(), tracer: 0.into(), is_waiting: false.into() }
    }
}

impl Orders {
    /// Waits for the tracer, and says whether it did so.
    pub(crate) fn give(&self, order: Order) -> bool {
        let ((sender, answer), deadline) = (mpsc::channel(), Instant::now() + PATIENCE);
        let _ = self.sender.send((order, sender));
        // Once isn't enough, since the tracer may be just about to wait.
        while Instant::now() < deadline {
            if self.is_waiting.load(SeqCst) {
                let (process, tracer) = (std::process::id(), self.tracer.load(SeqCst));
                // SAFETY: the call takes numbers.
                unsafe { libc::syscall(libc::SYS_tgkill, process, tracer, wake_signal()) };
            }
            match answer.recv_timeout(AGAIN_AFTER) {
                Err(RecvTimeoutError::Timeout) => {}
                done => return done.unwrap_or(false),
            }
        }
        false
    }

    /// Makes this thread the one that takes orders.
    pub(super) fn become_tracer(&self) {
        self.tracer.store(rustix::thread::gettid().as_raw_pid(), SeqCst);
    }

    /// The next order. With `wait` it waits for one.
    pub(super) fn next(&self, wait: bool) -> Option<Given> {
        let receiver = self.receiver.lock().unwrap_or_else(PoisonError::into_inner);
        if wait { receiver.recv().ok() } else { receiver.try_recv().ok() }
    }

    /// Makes a blocking call that an order interrupts.
    pub(super) fn interruptibly<T>(&self, call: impl FnOnce() -> T) -> T {
        self.is_waiting.store(true, SeqCst);
        let result = call();
        self.is_waiting.store(false, SeqCst);
        result
    }
}
