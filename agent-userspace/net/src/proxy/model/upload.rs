//! Reads a request's body on its way to the model.

use std::borrow::Cow;
use std::io::{self, Read};

use bytes::Bytes;
use cerco_model::{Api, Request, RequestReader};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc;

use super::turn::Turn;
use crate::proxy::upstream::Outgoing;
use crate::run::Refusal;

/// The most of a request that is held where all of it is needed. No provider takes more.
pub(super) const LARGEST: usize = 64 << 20;
pub(super) const TOO_LARGE: &str = "the request is too large to read";

/// The start of a body, and the rest unless that is all.
pub(super) async fn start(
    mut body: Incoming,
    most: usize,
) -> hyper::Result<(Bytes, Option<Incoming>)> {
    let mut start = Vec::new();
    while start.len() <= most {
        let Some(frame) = body.frame().await.transpose()? else { return Ok((start.into(), None)) };
        start.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok((start.into(), Some(body)))
}

/// A whole body without its `coding`.
pub(super) fn decode<'a>(coding: &str, body: &'a [u8]) -> Result<Cow<'a, [u8]>, &'static str> {
    const BROKEN: &str = "the request can't be decompressed";
    let decoder: Box<dyn Read> = match coding {
        "" | "identity" => return Ok(body.into()),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" => Box::new(ZlibDecoder::new(body)),
        "zstd" => Box::new(ruzstd::decoding::StreamingDecoder::new(body).map_err(|_| BROKEN)?),
        _ => return Err(BROKEN),
    };
    let mut plain = Vec::new();
    decoder.take(LARGEST as u64 + 1).read_to_end(&mut plain).map_err(|_| BROKEN)?;
    if plain.len() > LARGEST { Err(TOO_LARGE) } else { Ok(plain.into()) }
}

pub(super) fn read(api: Api, model: &str, body: &[u8]) -> Result<Request, &'static str> {
    let mut reader = RequestReader::new(api);
    reader.push(body);
    reader.finish(model)
}

/// A body that has what is sent to it.
pub(super) fn channel() -> (mpsc::Sender<io::Result<Bytes>>, Outgoing) {
    let (sender, mut receiver) = mpsc::channel::<io::Result<Bytes>>(1);
    let frames = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|next| next.map(|data| data.map(Frame::data)))
    });
    (sender, StreamBody::new(frames).boxed_unsync())
}

/// Passes a long body on as it comes. Its last piece waits for the turn's leave, without which the
/// server has no request to answer.
pub(super) async fn stream(
    turn: &mut Turn,
    mut reader: Result<(RequestReader, &str), &'static str>,
    (mut last, mut rest): (Bytes, Incoming),
    to: mpsc::Sender<io::Result<Bytes>>,
) -> Result<(), Refusal> {
    let cut_short = async || drop(to.send(Err(io::ErrorKind::ConnectionAborted.into())).await);
    reader.iter_mut().for_each(|(reader, _)| reader.push(&last));
    while let Some(frame) = rest.frame().await {
        let Ok(frame) = frame else {
            cut_short().await;
            return Ok(());
        };
        let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) else { continue };
        if to.send(Ok(std::mem::replace(&mut last, data))).await.is_err() {
            return Ok(());
        }
        reader.iter_mut().for_each(|(reader, _)| reader.push(&last));
    }
    let asked = turn.ask(reader.and_then(|(reader, model)| reader.finish(model)));
    match asked {
        Ok(()) => drop(to.send(Ok(last)).await),
        Err(_) => cut_short().await,
    }
    asked
}
