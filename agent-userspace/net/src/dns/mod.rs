//! The run's resolver, over UDP and TCP.

mod answer;
mod find;
mod framing;
mod resolv_conf;
mod searches;
mod upstream;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cerco_core::Protocol;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub(crate) use answer::addresses_for;
pub use resolv_conf::ResolvConf;
pub(crate) use searches::Searches;
pub(crate) use upstream::Upstream;

use crate::kernel::Origin;
use crate::listen;
use crate::run::Run;
use framing::{MAX_DATAGRAM, read_framed, write_framed};

/// For each socket. Further queries wait in the kernel's queue.
const MAX_LOOKUPS: usize = 128;
const MAX_CONNECTIONS: usize = 64;
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT_WHEN_FULL: Duration = Duration::from_millis(500);

pub(crate) async fn serve_udp(run: Arc<Run>, socket: UdpSocket) {
    let (socket, slots) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_LOOKUPS)));
    let mut buffer = vec![0; MAX_DATAGRAM];
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
        let Some(origin) = run.kernel.origin(Protocol::Udp, peer) else { continue };
        let (run, socket, query) = (run.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = answer::answer(&run, &origin, &query, Protocol::Udp).await {
                // A client that misses the reply asks again.
                let _ = socket.send_to(&reply, peer).await;
            }
            drop(slot);
        });
    }
}

pub(crate) async fn serve_tcp(run: Arc<Run>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let handle = |run, stream, origin| serve_connection(run, stream, origin, slots.clone());
    listen::serve(run, listener, slots.clone(), handle).await;
}

async fn serve_connection(
    run: Arc<Run>,
    mut stream: TcpStream,
    origin: Origin,
    slots: Arc<Semaphore>,
) -> io::Result<()> {
    loop {
        let query = with_idle_limit(&slots, read_framed(&mut stream, MAX_DATAGRAM)).await;
        if query.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
            answer::record_unreadable(&run, &origin, None);
        }
        let Some(reply) = answer::answer(&run, &origin, &query?, Protocol::Tcp).await else {
            return Ok(());
        };
        with_idle_limit(&slots, write_framed(&mut stream, &reply)).await?;
        // A client can send thousands of queries at once, and each is judged on this thread.
        tokio::task::yield_now().await;
    }
}

/// Waits for a client, but not for long while other connections have no room.
async fn with_idle_limit<T>(
    slots: &Semaphore,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let all_slots_taken = async {
        sleep(IDLE_LIMIT_WHEN_FULL).await;
        while slots.available_permits() > 0 {
            sleep(IDLE_LIMIT_WHEN_FULL).await;
        }
        // Lets the others that are due now see that too, before this one frees its slot.
        tokio::task::yield_now().await;
    };
    tokio::select! {
        biased;
        result = timeout(IDLE_LIMIT, work) => result?,
        () = all_slots_taken => Err(io::ErrorKind::TimedOut.into()),
    }
}
