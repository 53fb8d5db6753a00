//! Responses on their way to the run: scrubbed of secrets, or made by the proxy itself.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::response::Parts;
use hyper::{Response, StatusCode};

use super::headers::tokens;
use super::upstream::{outgoing, whole};
use crate::secrets::Scrubber;

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Deflate expands at most 1,032 times, so this much input fits in about a megabyte.
const INFLATE_STEP: usize = 1024;
const DISCARD_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn explain(status: StatusCode, text: &str) -> Reply {
    let mut reply = Response::new(whole(format!("cerco: {text}\n")));
    *reply.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(header::CONTENT_TYPE, plain);
    reply
}

/// Closing on a client that is still sending would lose it the explanation.
pub(super) async fn discard(mut body: Incoming) {
    let read_all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_LIMIT, read_all).await;
}

/// Keeps `held` until the body has been sent.
pub(super) fn holding(reply: Reply, held: impl Send + 'static) -> Reply {
    reply.map(|body| {
        let keep = move |error| {
            let _held = &held;
            error
        };
        body.map_err(keep).boxed_unsync()
    })
}

pub(super) fn untouched(response: Response<Incoming>) -> Reply {
    response.map(outgoing)
}

/// None if the body is in an encoding that can't be read.
pub(super) fn scrubbed(response: Response<Incoming>, scrubber: Scrubber) -> Option<Reply> {
    let (mut head, body) = response.into_parts();
    scrub_head(&mut head, &scrubber);
    let coded_for_transfer =
        tokens(&head.headers, header::TRANSFER_ENCODING).any(|coding| coding != "chunked");
    let codings: Vec<_> = tokens(&head.headers, header::CONTENT_ENCODING)
        .filter(|coding| coding != "identity" && !body.is_end_stream())
        .collect();
    let inflater = match (&*codings.join(","), coded_for_transfer) {
        ("", false) => None,
        ("gzip" | "x-gzip", false) => Some(Inflater::Gzip(MultiGzDecoder::new(Vec::new()))),
        ("deflate", false) => Some(Inflater::Zlib(ZlibDecoder::new(Vec::new()))),
        _ => return None,
    };
    if inflater.is_some() {
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let body = ScrubbedBody {
        ended: body.is_end_stream(),
        body,
        scrubber,
        inflater,
        unread: Bytes::new(),
        trailers: None,
    };
    Some(Response::from_parts(head, body.boxed_unsync()))
}

pub(super) fn scrub_head(head: &mut Parts, scrubber: &Scrubber) {
    scrub_headers(&mut head.headers, scrubber);
    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(scrubber.whole(reason.as_bytes()))
    {
        head.extensions.insert(reason);
    }
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for (name, value) in &std::mem::take(headers) {
        if !scrubber.is_in_name(name.as_str())
            && let Ok(value) = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))
        {
            headers.append(name, value);
        }
    }
}

/// For a server that compresses although it was asked not to.
enum Inflater {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Inflater {
    fn push(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        let feed =
            |decoder: &mut dyn Write| decoder.write_all(input).and_then(|()| decoder.flush());
        match self {
            Self::Gzip(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut())),
            Self::Zlib(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut())),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder) => decoder.finish(),
            Self::Zlib(decoder) => decoder.finish(),
        }
    }
}

struct ScrubbedBody {
    body: Incoming,
    scrubber: Scrubber,
    inflater: Option<Inflater>,
    unread: Bytes,
    trailers: Option<HeaderMap>,
    ended: bool,
}

impl ScrubbedBody {
    /// The next scrubbed bytes, which may be none.
    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        if self.unread.is_empty() {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
            match frame.transpose().map_err(io::Error::other)?.map(Frame::into_data) {
                Some(Ok(data)) => self.unread = data,
                Some(Err(frame)) => return Poll::Ready(self.end(frame.into_trailers().ok())),
                None => return Poll::Ready(self.end(None)),
            }
        }
        Poll::Ready(Ok(match &mut self.inflater {
            Some(inflater) => {
                let input = self.unread.split_to(self.unread.len().min(INFLATE_STEP));
                self.scrubber.push(&inflater.push(&input)?)
            }
            None => self.scrubber.push(&std::mem::take(&mut self.unread)),
        }))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> io::Result<Vec<u8>> {
        self.ended = true;
        self.trailers = trailers;
        self.trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &self.scrubber));
        let inflated = self.inflater.take().map(Inflater::finish).transpose()?;
        Ok([self.scrubber.push(&inflated.unwrap_or_default()), self.scrubber.finish()].concat())
    }
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            let data = ready!(self.poll_step(context))?;
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.trailers.is_none()
    }
}
