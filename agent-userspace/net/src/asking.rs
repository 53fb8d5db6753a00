//! Holding a connection while a person is asked about it.
//!
//! Resolvers give up in seconds. So a name that only lacks a permit gets a stand-in address at once,
//! with no lookup, and it is the connection to that address that waits.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use cerco_core::event::Decision;
use cerco_enforce::{Asker, Retry};
use cerco_policy::Policy;
use tokio::io::Interest;
use tokio::sync::Semaphore;

use crate::corporate::StandIns;
use crate::{Kernel, lock};

/// Further connections are denied at once, so that those which wait leave room for the permitted.
const MAX_WAITING: usize = 128;
/// A sixteenth of the run's bindings.
const MAX_STAND_INS: usize = 4096;

pub(crate) struct Asking {
    /// There is one while a person is present.
    asker: Mutex<Option<Arc<Asker>>>,
    stand_ins: Mutex<StandIns>,
    waiting: Semaphore,
}

/// What came of a question.
pub(crate) enum Outcome {
    Refused,
    /// The policy has changed.
    Changed,
    /// This policy, with this version, holds for the one connection.
    Once(Arc<Policy>, u32),
}

impl Asking {
    pub(crate) fn new() -> Self {
        let (asker, stand_ins) = Default::default();
        Self { asker, stand_ins, waiting: Semaphore::new(MAX_WAITING) }
    }

    pub(crate) fn set_asker(&self, asker: Option<Asker>) {
        *lock(&self.asker) = asker.map(Arc::new);
    }

    pub(crate) fn has_person(&self) -> bool {
        lock(&self.asker).is_some()
    }

    pub(crate) fn is_stand_in(&self, address: IpAddr) -> bool {
        lock(&self.stand_ins).contains(address)
    }

    pub(crate) fn stand_in(&self, name: &str, in_use: impl Fn(IpAddr) -> bool) -> Option<IpAddr> {
        let mut stand_ins = lock(&self.stand_ins);
        (stand_ins.count() < MAX_STAND_INS).then(|| stand_ins.give(name, in_use))?
    }

    /// Waits for the answer about a denial that has had no effect yet.
    pub(crate) async fn ask(&self, kernel: &dyn Kernel, denial: &Decision) -> Outcome {
        let wait = async {
            let (_place, asker) = (self.waiting.try_acquire().ok()?, lock(&self.asker).clone()?);
            let waiting = asker.ask(denial).ok()?;
            let socket = UnixStream::from(waiting.as_fd().try_clone_to_owned().ok()?);
            socket.set_nonblocking(true).ok()?;
            let socket = tokio::net::UnixStream::from_std(socket).ok()?;
            let wait = || socket.async_io(Interest::READABLE, || waiting.wait());
            if wait().await.ok()?? == Retry::Changed {
                return Some(Outcome::Changed);
            }
            let (policy, version) = kernel.policy();
            waiting.say_done();
            // Until the permit is gone, the client's next connection could use it.
            let _ = wait().await;
            Some(Outcome::Once(policy, version))
        };
        wait.await.unwrap_or(Outcome::Refused)
    }
}
