//! Turns on a WebSocket, one at a time, as the Responses API has them.

use std::io;
use std::sync::Arc;

use cerco_model::{Api, Editable, Edits, Reply};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::route::Route;
use super::turn::{Ending, Turn};
use super::{MOST_FOLLOW_UPS, upload};
use crate::proxy::connection::Connection;
use crate::run::Refusal;
use crate::secrets::Scrubber;

const API: Api = Api::Responses;

struct Relay<S> {
    agent: WebSocketStream<S>,
    server: WebSocketStream<S>,
    connection: Arc<Connection>,
    route: Route,
    scrubber: Option<Scrubber>,
    current: Option<Current>,
}

/// The turn that is being answered.
struct Current {
    turn: Turn,
    edits: Edits,
    /// Under rules on tools, its request, and how often the model may yet be asked again.
    again: Option<(Editable, usize)>,
}

#[derive(Deserialize)]
struct Typed {
    r#type: String,
}

fn text(bytes: Vec<u8>) -> Result<Message, Error> {
    Ok(Message::Text(bytes.try_into()?))
}

fn broken(Refusal(why): Refusal) -> Error {
    io::Error::other(why).into()
}

/// Runs until either side closes.
pub(in crate::proxy) async fn relay<S: AsyncRead + AsyncWrite + Unpin>(
    [agent, server]: [S; 2],
    connection: Arc<Connection>,
    route: Route,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let config = WebSocketConfig::default()
        .max_message_size(Some(upload::LARGEST))
        .max_frame_size(Some(upload::LARGEST));
    let agent = WebSocketStream::from_raw_socket(agent, Role::Server, Some(config)).await;
    let server = WebSocketStream::from_raw_socket(server, Role::Client, Some(config)).await;
    Relay { agent, server, connection, route, scrubber, current: None }
        .run()
        .await
        .map_err(io::Error::other)
}

impl<S: AsyncRead + AsyncWrite + Unpin> Relay<S> {
    async fn run(mut self) -> Result<(), Error> {
        // A request that came before the last one was answered.
        let mut waiting = None;
        loop {
            if let Some(request) = waiting.take_if(|_| self.current.is_none()) {
                self.ask(request).await?;
                continue;
            }
            tokio::select! {
                message = self.agent.next(), if waiting.is_none() => match message.transpose()? {
                    Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                        let kind = serde_json::from_slice::<Typed>(&message.clone().into_data());
                        match kind.is_ok_and(|it| it.r#type == "response.cancel") {
                            true => self.server.send(message).await?,
                            false => waiting = Some(message),
                        }
                    }
                    Some(Message::Close(frame)) => return self.server.close(frame).await,
                    Some(_) => {}
                    None => return Ok(()),
                },
                message = self.server.next() => match message.transpose()? {
                    Some(message @ (Message::Text(_) | Message::Binary(_))) => self.answer(message).await?,
                    Some(Message::Close(frame)) => return self.agent.close(frame.map(|it| self.scrubbed_close(it))).await,
                    Some(_) => {}
                    None => return Ok(()),
                },
            }
        }
    }

    fn scrubbed(&self, bytes: &[u8]) -> Vec<u8> {
        self.scrubber.as_ref().map_or_else(|| bytes.into(), |scrubber| scrubber.whole(bytes))
    }

    fn scrubbed_close(&self, frame: CloseFrame) -> CloseFrame {
        CloseFrame {
            reason: self.scrubbed(frame.reason.as_bytes()).try_into().unwrap_or_default(),
            ..frame
        }
    }

    async fn ask(&mut self, message: Message) -> Result<(), Error> {
        match self.admit(message).await {
            Ok(message) => self.server.send(message).await,
            Err(Refusal(why)) => {
                self.agent.send(Message::text(Api::refusal(&why).to_string())).await
            }
        }
    }

    /// Gives what the server is to get.
    async fn admit(&mut self, mut message: Message) -> Result<Message, Refusal> {
        let (mut turn, bytes) =
            (Turn::begin(&self.connection, &self.route).await?, message.clone().into_data());
        if !serde_json::from_slice::<Typed>(&bytes).is_ok_and(|it| it.r#type == "response.create") {
            return turn.pass_unread("cerco can't read this kind of message").map(|()| message);
        }
        let editable = turn.may_edit(API).then(|| Editable::new(API, &bytes));
        turn.ask(match editable {
            Some(None) => Err("the request is not JSON of the usual form"),
            _ => upload::read(API, "", &bytes),
        })?;
        let (mut edits, mut again) =
            (Edits { holds_calls: turn.holds_calls(), drops_usage: false }, None);
        if let Some(mut request) = editable.flatten() {
            let has_changed;
            (edits, has_changed) = turn.edit(&mut request);
            if has_changed {
                message = text(request.bytes()).map_err(|error| Refusal(error.to_string()))?;
            }
            again = Some((request, MOST_FOLLOW_UPS));
        }
        turn.reply = Reply::new(API, edits).in_messages();
        self.current = Some(Current { turn, edits, again });
        Ok(message)
    }

    async fn answer(&mut self, message: Message) -> Result<(), Error> {
        let (is_text, bytes) = (message.is_text(), self.scrubbed(&message.into_data()));
        let mut events = vec![];
        match self.current.take() {
            None => events.push(bytes),
            Some(mut current) => {
                events = current.turn.push(&bytes).await.map_err(broken)?;
                events.extend((!current.turn.reply.is_edited()).then_some(bytes));
                self.current = match current.turn.reply.answer.has_ended {
                    true => self.end(current, &mut events).await?,
                    false => Some(current),
                };
            }
        }
        for event in events {
            self.agent.feed(if is_text { text(event)? } else { Message::binary(event) }).await?;
        }
        self.agent.flush().await
    }

    /// Adds the last of an answer to `events`. Gives the next turn, if the model is asked again.
    async fn end(
        &mut self,
        mut ended: Current,
        events: &mut Vec<Vec<u8>>,
    ) -> Result<Option<Current>, Error> {
        let thread = ended.turn.thread();
        let (notice, calls) = match ended.turn.end().await.map_err(broken)? {
            Ending::Passed(rest) => {
                events.extend(rest);
                return Ok(None);
            }
            Ending::Denied(before, notice, calls) => {
                events.extend([before, notice.events()].concat());
                (notice, calls)
            }
        };
        if let Some((mut request, left @ 1..)) = ended.again
            && let Ok(mut turn) = Turn::begin(&self.connection, &self.route).await
        {
            turn.follow(&mut ended.turn, thread);
            turn.reply = Reply::new(API, ended.edits).in_messages().after(&notice);
            request.answer(&calls, &notice);
            self.server.send(text(request.bytes())?).await?;
            return Ok(Some(Current {
                turn,
                edits: ended.edits,
                again: Some((request, left - 1)),
            }));
        }
        events.extend(notice.ending());
        Ok(None)
    }
}
