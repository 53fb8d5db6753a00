//! Tells from a client's first bytes which protocol it speaks.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use memchr::memmem;
use rustls::server::Acceptor;
use tokio::io::AsyncBufReadExt;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::connection::{Connection, HANDSHAKE_LIMIT};
use crate::host;
use crate::stream::Stream;

const TLS_RECORD_TYPES: RangeInclusive<u8> = 20..=24;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const MAX_METHOD: usize = 32;
const MAX_HELLO: usize = 80 << 10;
/// How long a client that is kept waiting by the proxy itself may stay silent.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for more of what may or may not be HTTP.
const DETECTION_LIMIT: Duration = Duration::from_secs(1);
/// An HTTP/2 server may send its settings before its client has sent anything.
const SERVER_FIRST_WAIT: Duration = Duration::from_millis(50);

pub(super) enum Opening {
    Tls(Hello),
    Http { http2: bool },
    Other,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Hello {
    /// None if it is missing or can't be read.
    pub(super) name: Option<String>,
    pub(super) protocols: Vec<Vec<u8>>,
}

/// Consumes nothing. Fails if the client closes without sending anything.
pub(super) async fn read(client: &mut Client, server: Option<&mut Stream>) -> io::Result<Opening> {
    let has_server = server.is_some();
    let client_waits = async {
        let Some(server) = server else { return sleep(SILENCE_LIMIT).await };
        let _ = server.fill_buf().await;
        sleep(SERVER_FIRST_WAIT).await;
    };
    let spoke = !client.peeked().is_empty()
        || tokio::select! {
            spoke = client.peek_more() => spoke?,
            () = client_waits => return Ok(Opening::Other),
        };
    match client.peeked().first() {
        Some(first) if TLS_RECORD_TYPES.contains(first) => {
            return Ok(Opening::Tls(timeout(HANDSHAKE_LIMIT, read_hello(client)).await??));
        }
        _ if !spoke && !has_server => return Err(io::ErrorKind::UnexpectedEof.into()),
        _ => {}
    }
    loop {
        if let Some(opening) = classify(client.peeked()) {
            return Ok(opening);
        }
        if !timeout(DETECTION_LIMIT, client.peek_more()).await.unwrap_or(Ok(false))? {
            return Ok(Opening::Other);
        }
    }
}

/// None while more bytes could change the answer.
fn classify(start: &[u8]) -> Option<Opening> {
    if start.starts_with(HTTP2_PREFACE) {
        return Some(Opening::Http { http2: true });
    }
    let line = start.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let capitals = line.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let (method, rest) = line.split_at(capitals);
    let has_path = !method.is_empty() && rest.starts_with(b" /");
    if has_path || memmem::find(line, b" HTTP/1.").is_some() {
        return Some(Opening::Http { http2: false });
    }
    let unfinished = start.len() < MAX_METHOD && !start.trim_ascii_start().contains(&b'\n');
    let may_be_http = HTTP2_PREFACE.starts_with(start) || b" ".starts_with(rest);
    (!(unfinished && may_be_http)).then_some(Opening::Other)
}

async fn read_hello(client: &mut Client) -> io::Result<Hello> {
    let mut reader = HelloReader::default();
    loop {
        if let Some(hello) = reader.read(client.peeked()) {
            return Ok(hello);
        }
        if !client.peek_more().await? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

#[derive(Default)]
struct HelloReader {
    acceptor: Acceptor,
    fed: usize,
}

impl HelloReader {
    /// None while more bytes are needed. `start` is all that has come; only what is new is read.
    fn read(&mut self, start: &[u8]) -> Option<Hello> {
        while self.fed < MAX_HELLO {
            let mut new = Some(&start[self.fed..]).filter(|new| !new.is_empty())?;
            let Ok(length @ 1..) = self.acceptor.read_tls(&mut new) else { break };
            self.fed += length;
            let Ok(accepted) = self.acceptor.accept() else { break };
            if let Some(accepted) = accepted {
                let hello = accepted.client_hello();
                return Some(Hello {
                    name: hello.server_name().and_then(host::normalise),
                    protocols: hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect(),
                });
            }
        }
        Some(Hello::default())
    }
}

/// A filter for a connection that was taken for neither TLS nor HTTP, in case the client only made
/// it look so. If its first line could still name a site, it is judged as naming none.
pub(super) fn check_first_line(
    connection: &Connection,
) -> impl FnMut(&mut Vec<u8>) -> io::Result<()> {
    let mut line = FirstLine::default();
    move |chunk| {
        if line.could_name_a_site(chunk) {
            connection.authorize("").map_err(|_| io::ErrorKind::PermissionDenied)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct FirstLine {
    begun: bool,
    ended: bool,
    /// Its last bytes, in lower case.
    recent: [u8; 5],
}

impl FirstLine {
    /// Reads the stream's next chunk. True at most once.
    fn could_name_a_site(&mut self, chunk: &[u8]) -> bool {
        for &byte in if self.begun { chunk } else { chunk.trim_ascii_start() } {
            if self.ended || byte == b'\n' {
                self.ended = true;
                break;
            }
            let is_tls =
                !std::mem::replace(&mut self.begun, true) && TLS_RECORD_TYPES.contains(&byte);
            let [_, a, b, c, d] = self.recent;
            self.recent = [a, b, c, d, byte.to_ascii_lowercase()];
            if is_tls || matches!(&self.recent, b"http/" | [.., b':', b'/', b'/']) {
                self.ended = true;
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests;
