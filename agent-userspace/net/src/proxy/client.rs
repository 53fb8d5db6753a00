//! The run's end of a proxied connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connection::Connection;

const PEEK_STEP: usize = 4096;

/// A stream that can be peeked at, and that carries nothing once the run's marks forbid it.
pub(super) struct Client {
    stream: TcpStream,
    connection: Arc<Connection>,
    peeked: BytesMut,
    /// Held until the client has finished sending.
    sender: Option<Arc<()>>,
    denied: bool,
}

impl Client {
    pub(super) fn new(stream: TcpStream, connection: Arc<Connection>) -> Self {
        let sender = Some(connection.run.blind_senders.clone());
        Self { stream, connection, peeked: BytesMut::new(), sender, denied: false }
    }

    /// Notes that it speaks TLS or HTTP, and so waits for its server before it counts anything as sent.
    pub(super) fn expect_it_to_wait(&mut self) {
        self.sender = Some(self.connection.run.senders.clone());
    }

    /// Makes it the client of the connection that it asked a proxy for.
    pub(super) fn hand_to(&mut self, connection: Arc<Connection>) {
        self.connection = connection;
    }

    /// Drops the first `length` of the bytes that were peeked at.
    pub(super) fn skip(&mut self, length: usize) {
        self.peeked.advance(length);
    }

    /// Whether it sends something, or closes, within `patience`.
    pub(super) async fn speaks_within(&self, patience: Duration) -> bool {
        !self.peeked.is_empty() || timeout(patience, self.stream.peek(&mut [0])).await.is_ok()
    }

    pub(super) fn peeked(&self) -> &[u8] {
        &self.peeked
    }

    /// False at the end of the stream.
    pub(super) async fn peek_more(&mut self) -> io::Result<bool> {
        self.peeked.reserve(PEEK_STEP);
        Ok(self.stream.read_buf(&mut self.peeked).await? > 0)
    }

    /// Makes the client see a failure rather than an orderly end.
    pub(super) fn reset_on_close(&self) {
        let _ = self.stream.set_zero_linger();
    }

    fn check_marks(&mut self) -> io::Result<()> {
        if !self.denied && self.connection.check_marks().is_ok() {
            return Ok(());
        }
        self.denied = true;
        self.reset_on_close();
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.peeked.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let length = self.peeked.len().min(buffer.remaining());
            buffer.put_slice(&self.peeked[..length]);
            self.peeked.advance(length);
        }
        if buffer.filled().len() == before {
            self.sender = None;
            return Poll::Ready(Ok(()));
        }
        // Checked after the read: bytes that were sent after a mark then always meet it.
        Poll::Ready(self.check_marks().inspect_err(|_| buffer.set_filled(before)))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_marks()?;
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
