//! The Responses API on a WebSocket. It keeps the conversation, and asks the server's handler.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::state::{Seen, State};

pub(crate) async fn serve(upgrade: OnUpgrade, seen: Seen, state: Arc<State>) -> Option<()> {
    let mut socket =
        WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, None)
            .await;
    // As the real one does, it knows only its last answer.
    let (mut history, mut last) = (Vec::<Value>::new(), Value::Null);
    loop {
        let Message::Text(text) = socket.next().await?.ok()? else { continue };
        let mut request: Value = serde_json::from_str(&text).unwrap();
        match &request["previous_response_id"] {
            Value::Null => history.clear(),
            earlier => assert_eq!(*earlier, last),
        }
        history.extend(request["input"].as_array().unwrap().clone());
        let count = |kind: &str| {
            history
                .iter()
                .filter(|it| it["type"].as_str().is_some_and(|it| it.ends_with(kind)))
                .count()
        };
        assert_eq!(count("_call"), count("_call_output"), "each call needs its result");
        (request["input"], request["stream"]) = (json!(history), true.into());
        let events = if request["generate"] == false {
            let usage = json!({"input_tokens": 0, "output_tokens": 0, "total_tokens": 0});
            let response = json!({"id": "resp_ready", "output": [], "usage": usage});
            ["created", "completed"]
                .map(|it| json!({"type": format!("response.{it}"), "response": response}))
                .into()
        } else {
            let (_, stream) = state.handler.get()?(&seen, &request.to_string())?;
            Vec::<Value>::from_iter(
                stream
                    .lines()
                    .filter_map(|it| serde_json::from_str(it.strip_prefix("data: ")?).ok()),
            )
        };
        let response = &events.last()?["response"];
        last = response["id"].clone();
        history.extend(response["output"].as_array()?.clone());
        for event in &events {
            socket.send(Message::text(event.to_string())).await.ok()?;
        }
    }
}
