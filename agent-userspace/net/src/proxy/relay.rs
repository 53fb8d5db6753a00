//! Copies bytes between a client and its server.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Pages of it that no read has filled take no memory.
const BUFFER: usize = 128 << 10;

/// The filter that changes nothing.
pub(super) const UNTOUCHED: fn(&mut Vec<u8>) -> io::Result<()> = |_| Ok(());

/// Runs until both sides have finished sending, or one fails. A filter sees each chunk on its way,
/// and may change it or end the connection.
pub(super) async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    outward: impl FnMut(&mut Vec<u8>) -> io::Result<()>,
    inward: impl FnMut(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let mut sending = std::pin::pin!(copy(from_client, to_server, outward));
    let mut receiving = std::pin::pin!(copy(from_server, to_client, inward));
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

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut filter: impl FnMut(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut chunk).await? > 0 {
        filter(&mut chunk)?;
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
