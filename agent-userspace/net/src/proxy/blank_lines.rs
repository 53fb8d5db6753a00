//! Limits the blank lines that may come before an HTTP/1 request.
//!
//! hyper takes each for the end of a head, and parses all that it has buffered again.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use cerco_core::Builtin;
use tokio::io::{AsyncRead, ReadBuf};

use super::connection::Connection;

const MAX_BYTES: usize = 256;

pub(super) struct FewBlankLines<R> {
    reader: R,
    connection: Arc<Connection>,
    /// Has one holder between requests, and more during one, when anything may come.
    exchanges: Weak<()>,
    blank_bytes: usize,
}

impl<R> FewBlankLines<R> {
    pub(super) fn new(reader: R, connection: Arc<Connection>, exchanges: &Arc<()>) -> Self {
        Self { reader, connection, exchanges: Arc::downgrade(exchanges), blank_bytes: 0 }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for FewBlankLines<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        let new = &buffer.filled()[before..];
        let counts =
            self.exchanges.strong_count() == 1 && new.iter().all(|it| b"\r\n".contains(it));
        self.blank_bytes = if counts { self.blank_bytes + new.len() } else { 0 };
        if self.blank_bytes <= MAX_BYTES {
            return Poll::Ready(Ok(()));
        }
        buffer.set_filled(before);
        self.connection.record_refusal(&self.connection.origin.host, Builtin::Unreadable);
        Poll::Ready(Err(io::ErrorKind::InvalidInput.into()))
    }
}
