//! A run's resolver and proxy, its secrets and its environment.
//!
//! The kernel steers the run's lookups, and some of its connections, to the two loopback ports of
//! a [`Network`]. All of it runs on one thread.
#![forbid(unsafe_code)]

mod asking;
mod authority;
mod corporate;
mod credentials;
mod dns;
mod environment;
#[cfg(test)]
mod fuzz;
mod host;
mod kernel;
mod listen;
mod models;
mod network;
mod proxy;
mod roots;
mod run;
mod secrets;
mod stream;
mod variables;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ring::rand::{SecureRandom, SystemRandom};

pub use corporate::{Proxies, Proxy, Scheme};
pub use credentials::is_credential;
pub use dns::ResolvConf;
pub use environment::{EnvSpec, Environment, child_environment};
pub use kernel::{Kernel, Origin};
pub use models::{Accounts, ModelServer, ModelSettings};
pub use network::{Config, Network};
pub use proxy::normalise_target;
pub use roots::Roots;
pub use secrets::{SecretSpec, Secrets, login};
pub use variables::Variables;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    SystemRandom::new().fill(bytes).map_err(|_| io::Error::other("the system gave no randomness"))
}

/// Whether `byte` means the same in a URL with and without an escape.
fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}
