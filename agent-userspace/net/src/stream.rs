//! A connection towards a server, whatever carries it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Only for reading lines and for peeking. Longer reads pass it by.
const BUFFER: usize = 1024;
/// For each address but the last.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(3);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub(crate) type Stream = BufReader<Box<dyn Duplex>>;

pub(crate) fn boxed(stream: impl Duplex + 'static) -> Stream {
    BufReader::with_capacity(BUFFER, Box::new(stream))
}

pub(crate) async fn connect(to: SocketAddr) -> io::Result<Stream> {
    let stream = TcpStream::connect(to).await?;
    stream.set_nodelay(true)?;
    Ok(boxed(stream))
}

pub(crate) async fn connect_to_any(addresses: &[IpAddr], port: u16) -> io::Result<Stream> {
    let (&last, others) =
        addresses.split_last().ok_or_else(|| io::Error::other("its name has no address"))?;
    for &address in others {
        if let Ok(Ok(stream)) = timeout(ATTEMPT_LIMIT, connect((address, port).into())).await {
            return Ok(stream);
        }
    }
    connect((last, port).into()).await
}
