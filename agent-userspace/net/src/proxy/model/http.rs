//! A turn over HTTP.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cerco_core::story::Outcome;
use cerco_model::{Api, Editable, Edits, Notice, RequestReader, Unreadable};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};

use super::route::Route;
use super::turn::{Ending, Turn};
use super::{MOST_FOLLOW_UPS, upload};
use crate::proxy::headers::tokens;
use crate::proxy::response::{self, Reply};
use crate::proxy::server::Server;
use crate::proxy::upstream::{Outgoing, whole};
use crate::run::Refusal;
use crate::secrets::Scrubber;

/// A request up to this size is read before it is sent. A longer one is read as it passes.
const SHORT: usize = 256 << 10;

/// What it takes to ask the model again.
struct Again {
    head: Parts,
    request: Editable,
    scrubber: Option<Scrubber>,
    left: usize,
}

/// An answer on its way to the agent.
struct Answering {
    server: Arc<Server>,
    route: Route,
    api: Api,
    turn: Turn,
    edits: Edits,
    /// None once it has ended.
    body: Option<UnsyncBoxBody<Bytes, io::Error>>,
    again: Option<Again>,
}

/// An error that agents show, and don't try again after.
pub(in crate::proxy) fn refusal(Refusal(why): &Refusal) -> Reply {
    let mut reply = Reply::new(whole(Api::refusal(why).to_string()));
    *reply.status_mut() = StatusCode::from_u16(Api::REFUSED).unwrap_or(StatusCode::BAD_REQUEST);
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    reply
}

/// Records a request in no known format, which may cost something.
pub(in crate::proxy) async fn pass_unknown(server: &Server, route: &Route) -> Result<(), Refusal> {
    Turn::begin(&server.connection, route)
        .await?
        .pass_unread("cerco can't read requests to this path")
}

fn coding(headers: &HeaderMap) -> String {
    Vec::from_iter(tokens(headers, header::CONTENT_ENCODING).filter(|it| it != "identity"))
        .join(",")
}

fn with_body(mut head: Parts, body: Vec<u8>) -> Request<Outgoing> {
    head.headers.remove(header::CONTENT_ENCODING);
    head.headers.remove(header::TRANSFER_ENCODING);
    head.headers.insert(header::CONTENT_LENGTH, body.len().into());
    Request::from_parts(head, whole(body))
}

/// Serves a request that [`Route::is_read`].
pub(in crate::proxy) async fn exchange(
    server: &Arc<Server>,
    route: Route,
    (mut head, body): (Parts, Incoming),
    scrubber: Option<Scrubber>,
) -> hyper::Result<Reply> {
    let (api, coding) = (route.api.unwrap_or(Api::Messages), coding(&head.headers));
    head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let mut turn = match Turn::begin(&server.connection, &route).await {
        Ok(turn) => turn,
        Err(why) => {
            response::discard(body).await;
            return Ok(refusal(&why));
        }
    };
    let needs_all = turn.may_edit(api) || !coding.is_empty();
    let (start, rest) =
        upload::start(body, if needs_all { upload::LARGEST } else { SHORT }).await?;
    let (mut edits, mut again) =
        (Edits { holds_calls: turn.holds_calls(), drops_usage: false }, None);
    let sent = if let Some(rest) = rest {
        let reader = if needs_all {
            Err(upload::TOO_LARGE)
        } else {
            Ok((RequestReader::new(api), &*route.model))
        };
        let (to, body) = upload::channel();
        let sending = server.send(Request::from_parts(head, body), scrubber);
        match tokio::join!(upload::stream(&mut turn, reader, (start, rest), to), sending) {
            (Err(why), _) => return Ok(refusal(&why)),
            (Ok(()), sent) => sent,
        }
    } else {
        let plain = upload::decode(&coding, &start);
        let mut editable =
            plain.as_ref().ok().filter(|_| turn.may_edit(api)).map(|it| Editable::new(api, it));
        let asked = match editable {
            Some(None) => Err("the request is not JSON of the usual form"),
            _ => plain.and_then(|plain| upload::read(api, &route.model, &plain)),
        };
        if let Err(why) = turn.ask(asked) {
            return Ok(refusal(&why));
        }
        let mut edited = None;
        if let Some(mut request) = editable.take().flatten() {
            let has_changed;
            (edits, has_changed) = turn.edit(&mut request);
            edited = has_changed.then(|| request.bytes());
            let (head, scrubber) = (head.clone(), scrubber.clone());
            again = edits.holds_calls.then_some(Again {
                head,
                request,
                scrubber,
                left: MOST_FOLLOW_UPS,
            });
        }
        let request = match edited {
            Some(body) => with_body(head, body),
            None => Request::from_parts(head, whole(start)),
        };
        server.send(request, scrubber).await
    };
    let reply = sent?;
    if !reply.status().is_success() {
        turn.end_as(Outcome::Failed, &format!("HTTP {}", reply.status().as_u16()));
        return Ok(reply);
    }
    let (mut head, body) = reply.into_parts();
    if edits.holds_calls && !self::coding(&head.headers).is_empty() {
        return Ok(refusal(&turn.give_up(Unreadable("the answer is compressed"))));
    }
    turn.reply = cerco_model::Reply::new(api, edits);
    if turn.reply.is_edited() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let answering =
        Answering { server: server.clone(), route, api, turn, edits, body: Some(body), again };
    let frames = futures_util::stream::try_unfold(answering, |mut answering| async move {
        io::Result::Ok(answering.next().await?.map(|data| (Frame::data(data), answering)))
    });
    Ok(Reply::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

impl Answering {
    /// The next bytes for the agent.
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let broken = |Refusal(why)| io::Error::other(why);
        while let Some(body) = &mut self.body {
            let frame = body.frame().await.transpose()?;
            let is_last = frame.is_none() || body.is_end_stream();
            let data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            let mut events = self.turn.push(&data).await.map_err(broken)?;
            let is_edited = self.turn.reply.is_edited();
            if is_last {
                self.body = None;
                let thread = self.turn.thread();
                match self.turn.end().await.map_err(broken)? {
                    Ending::Passed(rest) => events.extend(rest),
                    Ending::Denied(before, notice, _) => {
                        events.extend([before, notice.events()].concat());
                        if self.ask_again(&notice, thread).await.is_none() {
                            events.extend(notice.ending());
                        }
                    }
                }
            }
            let data = if is_edited { events.concat().into() } else { data };
            if !data.is_empty() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Tells the model of the denial, and has its next answer go on from the notice.
    async fn ask_again(
        &mut self,
        notice: &Notice,
        thread: cerco_core::story::Thread,
    ) -> Option<()> {
        let again = self.again.as_mut()?;
        again.left = again.left.checked_sub(1)?;
        let mut turn = Turn::begin(&self.server.connection, &self.route).await.ok()?;
        turn.follow(&mut self.turn, thread);
        again.request.tell(notice);
        let request = with_body(again.head.clone(), again.request.bytes());
        let reply = self.server.send(request, again.scrubber.clone()).await.ok()?;
        if !reply.status().is_success() || !coding(reply.headers()).is_empty() {
            turn.end_as(Outcome::Failed, &format!("HTTP {}", reply.status().as_u16()));
            return None;
        }
        turn.reply = cerco_model::Reply::new(self.api, self.edits).after(notice);
        (self.turn, self.body) = (turn, Some(reply.into_body()));
        Some(())
    }
}
