//! Copies bytes between a client and its server.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Pages of it that no read has filled take no memory.
const BUFFER: usize = 128 << 10;

/// Sees each chunk on its way, and may change it or end the connection.
pub(super) trait Filter {
    fn apply(&mut self, chunk: &mut Vec<u8>) -> io::Result<()>;
}

pub(super) struct Untouched;

impl Filter for Untouched {
    fn apply(&mut self, _: &mut Vec<u8>) -> io::Result<()> {
        Ok(())
    }
}

/// Runs until both sides have finished sending, or one fails.
pub(super) async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    outward: impl Filter,
    inward: impl Filter,
) -> io::Result<()> {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let mut sending = std::pin::pin!(pump(from_client, to_server, outward));
    let mut receiving = std::pin::pin!(pump(from_server, to_client, inward));
    tokio::select! {
        // What a server said before it hung up must reach the client, so that side goes first.
        biased;
        received = &mut receiving => {
            received?;
            sending.await
        }
        sent = &mut sending => {
            sent?;
            receiving.await
        }
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut filter: impl Filter,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut chunk).await? > 0 {
        filter.apply(&mut chunk)?;
        to.write_all(&chunk).await?;
        to.flush().await?;
        // The runtime counts reads, not bytes, so a fast stream would keep the thread for long.
        if chunk.len() > BUFFER / 2 {
            tokio::task::yield_now().await;
        }
        chunk.clear();
    }
    to.shutdown().await
}
