//! What the web server serves. "The key" is the request's `X-Api-Key` header.
//!
//! | Path | Response |
//! |---|---|
//! | `/echo` | the request's headers; the key also in a header and the reason phrase |
//! | `/split` | the key, a byte to a chunk, and again in a trailer |
//! | `/gzip`, `/brotli` | the key, compressed or said to be, whatever the client accepts |
//! | `/events` | two server-sent events; the second only once `/next` was requested |
//! | `/socket` | a WebSocket that sends the key whole, then in two fragments, then echoes a frame |
//! | `*/responses`, as a WebSocket | the Responses API, answered by the handler |
//! | `/bytes/N` | N bytes |
//! | `/count` | the length of the request's body |
//! | `/*.git/*` | git's smart protocol |
//! | anything else | `ok` |

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use flate2::write::GzEncoder;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{HeaderMap, HeaderName};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::state::{Seen, State};

type Page = BoxBody<Bytes, Infallible>;

const WEBSOCKET_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
static BLOCK: [u8; 1 << 18] = [b'x'; 1 << 18];

pub(crate) async fn respond(
    mut request: Request<Incoming>,
    seen: Seen,
    state: Arc<State>,
) -> hyper::http::Result<Response<Page>> {
    let (key, response) = (seen.header("x-api-key").to_owned(), Response::builder());
    match seen.target.as_str() {
        "/echo" => {
            let line = |name: &HeaderName| format!("{name}: {}\n", seen.header(name.as_str()));
            let reason = ReasonPhrase::try_from(format!("OK {key}")).unwrap();
            let body = whole(seen.headers.keys().map(line).collect::<String>());
            response.header("x-echo", &key).extension(reason).body(body)
        }
        "/split" => response.header("trailer", "x-echo").body(stream(|out| split(out, key))),
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(key.repeat(1000).as_bytes()).unwrap();
            response.header("content-encoding", "gzip").body(whole(encoder.finish().unwrap()))
        }
        "/brotli" => response.header("content-encoding", "br").body(whole(key)),
        "/events" => {
            response.header("content-type", "text/event-stream").body(stream(|out| async move {
                out.data(format!("data: first {key}\n\n")).await?;
                state.next_event.notified().await;
                out.data("data: second\n\n").await
            }))
        }
        "/next" => {
            state.next_event.notify_one();
            response.body(whole("ok"))
        }
        "/socket" => {
            tokio::spawn(socket(hyper::upgrade::on(&mut request), key));
            accept_socket(&seen)
        }
        target if target.contains("/responses") && seen.header("upgrade") == "websocket" => {
            tokio::spawn(crate::model_socket::serve(
                hyper::upgrade::on(&mut request),
                seen.clone(),
                state,
            ));
            accept_socket(&seen)
        }
        "/count" => {
            let mut length = 0;
            while let Some(Ok(frame)) = request.frame().await {
                length += frame.data_ref().map_or(0, Bytes::len);
            }
            response.body(whole(length.to_string()))
        }
        target if target.starts_with("/bytes/") => {
            let length: usize = target.trim_start_matches("/bytes/").parse().unwrap();
            response.header("content-length", length).body(stream(|out| async move {
                for start in (0..length).step_by(BLOCK.len()) {
                    out.data(&BLOCK[..BLOCK.len().min(length - start)]).await?;
                }
                Some(())
            }))
        }
        target => {
            let Ok(body) = request.collect().await.map(|body| body.to_bytes()) else {
                return response.status(400).body(whole("cut short"));
            };
            let (asked, text, shared) =
                (seen.clone(), String::from_utf8_lossy(&body).into_owned(), state.clone());
            let handled = tokio::task::spawn_blocking(move || shared.handler.get()?(&asked, &text));
            if let Some((status, text)) = handled.await.unwrap() {
                let kind = if text.starts_with("event:") || text.starts_with("data:") {
                    "text/event-stream"
                } else {
                    "application/json"
                };
                return response.status(status).header("content-type", kind).body(whole(text));
            }
            match state.repositories.get().filter(|_| target.contains(".git/")) {
                Some(folder) => git(folder, &seen, &body),
                None => response.body(whole("ok")),
            }
        }
    }
}

fn accept_socket(seen: &Seen) -> hyper::http::Result<Response<Page>> {
    let challenge = seen.header("sec-websocket-key").to_owned() + WEBSOCKET_GUID;
    let proof = STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, challenge.as_bytes()));
    let response = Response::builder().status(101).header("sec-websocket-accept", proof);
    response.header("connection", "upgrade").header("upgrade", "websocket").body(whole(""))
}

async fn split(out: Out, key: String) -> Option<()> {
    for byte in key.bytes() {
        out.data(vec![byte]).await?;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let trailers = HeaderMap::from_iter([("x-echo".parse().ok()?, key.parse().ok()?)]);
    out.0.send(Frame::trailers(trailers)).await.ok()
}

async fn socket(upgrade: OnUpgrade, key: String) -> io::Result<()> {
    let mut stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    let frame = |flags: u8, payload: &[u8]| [&[flags, payload.len() as u8], payload].concat();
    let (key, half) = (key.as_bytes(), key.len() / 2);
    let (text, ping) = (frame(0x81, key), frame(0x89, key));
    for piece in [text, frame(0x01, &key[..half]), ping, frame(0x80, &key[half..])] {
        stream.write_all(&piece).await?;
        stream.flush().await?;
    }
    loop {
        let mut head = [0; 6];
        stream.read_exact(&mut head).await?;
        let mut payload = vec![0; usize::from(head[1] & 0x7f)];
        stream.read_exact(&mut payload).await?;
        payload.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        if head[0] == 0x81 {
            stream.write_all(&frame(0x81, &payload)).await?;
            return stream.shutdown().await;
        }
    }
}

fn git(folder: &Path, seen: &Seen, body: &[u8]) -> hyper::http::Result<Response<Page>> {
    let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
    let mut backend = Command::new("git")
        .args(["-c", "safe.directory=*", "http-backend"])
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_PROJECT_ROOT", folder)
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "tester")])
        .envs([("REQUEST_METHOD", &*seen.method), ("PATH_INFO", path), ("QUERY_STRING", query)])
        .env("CONTENT_TYPE", seen.header("content-type"))
        .env("HTTP_CONTENT_ENCODING", seen.header("content-encoding"))
        .env("GIT_PROTOCOL", seen.header("git-protocol"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    backend.stdin.take().unwrap().write_all(body).unwrap();
    let mut head = backend.wait_with_output().unwrap().stdout;
    let body = head.split_off(head.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(head).unwrap();
    let fields = head.lines().filter_map(|line| line.split_once(": "));
    let response = fields.fold(Response::builder(), |response, (name, value)| match name {
        "Status" => response.status(&value[..3]),
        _ => response.header(name, value),
    });
    response.body(whole(body))
}

fn whole(content: impl Into<Bytes>) -> Page {
    Full::new(content.into()).boxed()
}

/// A body that `write` produces as the client takes it.
fn stream<F: Future<Output = Option<()>> + Send + 'static>(write: impl FnOnce(Out) -> F) -> Page {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(write(Out(sender)));
    Streamed(receiver).boxed()
}

struct Out(mpsc::Sender<Frame<Bytes>>);

impl Out {
    /// None if the client has left.
    async fn data(&self, data: impl Into<Bytes>) -> Option<()> {
        self.0.send(Frame::data(data.into())).await.ok()
    }
}

struct Streamed(mpsc::Receiver<Frame<Bytes>>);

impl Body for Streamed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|frame| frame.map(Ok))
    }
}
