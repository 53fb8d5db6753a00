//! A server that speaks neither TLS nor HTTP.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::Shared;

/// Sends back what it gets, over TCP and UDP.
pub struct Echo {
    pub address: SocketAddr,
    received: Shared<Vec<u8>>,
    _runtime: Runtime,
}

impl Echo {
    pub fn start(address: &str) -> Self {
        Self::greeting(address, "")
    }

    /// Starts each TCP connection by saying `greeting`.
    pub fn greeting(address: &str, greeting: &'static str) -> Self {
        let (runtime, received) = (crate::runtime(), Shared::<Vec<u8>>::default());
        let (tcp, udp) = crate::bind_both(&runtime, address);
        let address = tcp.local_addr().unwrap();
        let log = received.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = tcp.accept().await {
                tokio::spawn(converse(stream, greeting, log.clone()));
            }
        });
        let log = received.clone();
        runtime.spawn(async move {
            let mut buffer = [0; 2048];
            while let Ok((length, peer)) = udp.recv_from(&mut buffer).await {
                log.lock().unwrap().extend(&buffer[..length]);
                let _ = udp.send_to(&buffer[..length], peer).await;
            }
        });
        Self { address, received, _runtime: runtime }
    }

    /// Everything so far, from all clients.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.received.lock().unwrap()).into_owned()
    }
}

async fn converse(mut stream: TcpStream, greeting: &str, log: Shared<Vec<u8>>) -> io::Result<()> {
    stream.write_all(greeting.as_bytes()).await?;
    let mut chunk = Vec::with_capacity(4096);
    while stream.read_buf(&mut chunk).await? > 0 {
        log.lock().unwrap().extend(&chunk);
        stream.write_all(&chunk).await?;
        chunk.clear();
    }
    Ok(())
}
