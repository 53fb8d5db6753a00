//! Notices the HTTP/2 streams that are reset for being malformed, which hyper does in silence.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

const HEADER: usize = 9;
const RST_STREAM: u8 = 3;
/// `PROTOCOL_ERROR`, `FLOW_CONTROL_ERROR` and `FRAME_SIZE_ERROR`.
const MALFORMED: [u8; 3] = [1, 3, 6];

/// Reads the frames that are written to a client, and calls `on_reset` for each such reset.
pub(super) struct Resets<W, F> {
    writer: W,
    on_reset: F,
    /// The header of the frame that is being written, and in a reset its code.
    start: Vec<u8>,
    /// What is left of any other frame.
    skip: usize,
}

impl<W, F: Fn()> Resets<W, F> {
    pub(super) fn new(writer: W, on_reset: F) -> Self {
        Self { writer, on_reset, start: Vec::new(), skip: 0 }
    }

    fn read(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.get(self.skip..).and_then(<[u8]>::split_first) {
            (bytes, self.skip) = (rest, 0);
            self.start.push(byte);
            match self.start[..] {
                [a, b, c, kind, ..] if self.start.len() == HEADER && kind != RST_STREAM => {
                    self.skip = u32::from_be_bytes([0, a, b, c]) as usize;
                }
                [.., code] if self.start.len() == HEADER + size_of::<u32>() => {
                    if MALFORMED.contains(&code) {
                        (self.on_reset)();
                    }
                }
                _ => continue,
            }
            self.start.clear();
        }
        self.skip -= bytes.len();
    }
}

impl<W: AsyncWrite + Unpin, F: Fn() + Unpin> AsyncWrite for Resets<W, F> {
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
        let written = ready!(Pin::new(&mut self.writer).poll_write_vectored(context, pieces))?;
        let mut left = written;
        for piece in pieces {
            let length = piece.len().min(left);
            self.read(&piece[..length]);
            left -= length;
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.writer.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}
