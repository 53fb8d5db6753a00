//! HTTP clients that send exactly what a test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use bytes::Bytes;
use cerco_test_servers::trusting;
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::fixture::Fixture;

pub(crate) type Tls = StreamOwned<ClientConnection, TcpStream>;

pub(crate) fn handshake(
    config: ClientConfig,
    name: &str,
    stream: TcpStream,
) -> io::Result<Http<Tls>> {
    let connection = ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap());
    let mut tls = StreamOwned::new(connection.unwrap(), stream);
    while tls.conn.is_handshaking() {
        tls.conn.complete_io(&mut tls.sock)?;
    }
    Ok(Http::new(tls))
}

impl Fixture {
    /// What the run's clients trust.
    pub(crate) fn trust(&self) -> ClientConfig {
        trusting(self.network.ca_bundle().unwrap_or(self.web.root.as_bytes()))
    }

    pub(crate) fn https(&self, name: &str) -> Http<Tls> {
        handshake(self.trust(), name, self.connect(name)).unwrap()
    }

    pub(crate) fn http(&self, name: &str) -> Http<TcpStream> {
        Http::new(self.connect(name))
    }

    pub(crate) async fn http2(&self, name: &str) -> http2::SendRequest<Full<Bytes>> {
        self.http2_with_window(name, 1 << 20).await
    }

    pub(crate) async fn http2_with_window(
        &self,
        name: &str,
        window: u32,
    ) -> http2::SendRequest<Full<Bytes>> {
        let (mut config, stream) = (self.trust(), self.connect(name));
        config.alpn_protocols = vec![b"h2".to_vec()];
        stream.set_nonblocking(true).unwrap();
        let stream = tokio::net::TcpStream::from_std(stream).unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let tls = connector.connect(name.to_owned().try_into().unwrap(), stream).await.unwrap();
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(window);
        let (sender, driver) = builder.handshake(TokioIo::new(tls)).await.unwrap();
        tokio::spawn(driver);
        sender
    }
}

pub(crate) fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    /// With any trailers.
    pub(crate) head: String,
    pub(crate) body: String,
}

pub(crate) struct Http<S>(pub(crate) BufReader<S>);

impl<S: Read + Write> Http<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// `line` is a method and a target.
    pub(crate) fn start(&mut self, line: &str, host: &str, headers: &[&str]) {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(format!("{line} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n"));
    }

    pub(crate) fn ask(&mut self, line: &str, host: &str, headers: &[&str]) -> Answer {
        self.start(line, host, headers);
        self.answer()
    }

    pub(crate) fn answer(&mut self) -> Answer {
        let mut head = self.head();
        let lower = head.to_ascii_lowercase();
        let mut body = String::new();
        if lower.contains("transfer-encoding: chunked") {
            body.extend(std::iter::from_fn(|| {
                Some(self.chunk()).filter(|chunk| !chunk.is_empty())
            }));
            head += &self.head();
        } else if let Some(length) = lower.lines().find_map(|l| l.strip_prefix("content-length: "))
        {
            body = String::from_utf8(self.bytes(length.parse().unwrap())).unwrap();
        }
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    /// The lines up to an empty one.
    pub(crate) fn head(&mut self) -> String {
        std::iter::from_fn(|| Some(self.line()).filter(|line| line != "\r\n")).collect()
    }

    pub(crate) fn chunk(&mut self) -> String {
        let length = usize::from_str_radix(self.line().trim(), 16).unwrap();
        let chunk = String::from_utf8(self.bytes(length)).unwrap();
        if length > 0 {
            self.line();
        }
        chunk
    }

    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "the connection ended");
        line
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// What arrives until the connection ends, in whatever way.
    pub(crate) fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        let error = self.0.read_to_end(&mut rest).err().map(|error| error.kind());
        assert_ne!(error, Some(io::ErrorKind::WouldBlock), "the connection stayed open");
        String::from_utf8_lossy(&rest).into_owned()
    }
}
