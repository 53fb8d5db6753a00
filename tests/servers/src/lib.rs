//! Local servers for tests. Each keeps what it received, and stops when it is dropped.
#![expect(clippy::unwrap_used, reason = "panicking is how a test fails")]

mod echo;
mod gateway;
mod model;
mod model_socket;
mod pages;
mod resolver;
mod state;
mod tls;
mod web;

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::{Builder, Runtime};

pub use echo::Echo;
pub use gateway::Gateway;
pub use model::{Api, Model, Question, Step, Usage};
pub use resolver::Resolver;
pub use state::Seen;
pub use tls::trusting;
pub use web::Web;

type Shared<T> = Arc<Mutex<T>>;

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// TCP and UDP on one port. Port 0 picks one that is free for both.
fn bind_both(runtime: &Runtime, address: &str) -> (TcpListener, UdpSocket) {
    let attempt = || async {
        let tcp = TcpListener::bind(address).await.unwrap();
        let udp = UdpSocket::bind(tcp.local_addr().unwrap()).await.ok()?;
        Some((tcp, udp))
    };
    (0..32).find_map(|_| runtime.block_on(attempt())).unwrap()
}
