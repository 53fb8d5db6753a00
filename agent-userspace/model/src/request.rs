//! What a request says: its model, the person's last words, and which calls have ended.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::abridge::{Abridger, Messages};
use crate::api::Api;
use crate::json::{list, text};

const LONGEST_STRING: usize = 8 << 10;
const MOST_RESULTS: usize = 256;

/// Reads a request as it passes.
pub struct RequestReader {
    api: Api,
    abridger: Abridger,
    bytes: u64,
    has_more: bool,
}

/// What matters of a request.
#[derive(Debug, Default)]
pub struct Request {
    pub model: String,
    /// The kinds of service that it asks for, which may cost more.
    pub tiers: Vec<String>,
    pub bytes: u64,
    /// Whether the answer will be fetched later, by a request that doesn't look like one for a model.
    pub is_background: bool,
    /// Whether it asks for a stream that won't end with a count of tokens.
    pub omits_usage: bool,
    pub(crate) has_tools: bool,
    /// Whether it only readies the server for a later one.
    pub(crate) is_warm_up: bool,
    /// The user's messages since the model last spoke, latest first.
    pub(crate) said: Vec<Said>,
    /// What other agents have sent to this one since then, as their models wrote it.
    pub(crate) relayed: Vec<String>,
    pub(crate) results: Vec<CallName>,
}

/// The texts of one message.
#[derive(Debug, Default)]
pub(crate) struct Said {
    pub(crate) texts: Vec<String>,
    /// Whether it also carries the result of a tool.
    pub(crate) has_result: bool,
}

/// How a result names its call. Gemini's calls may have no id but one that the agent made up.
#[derive(Debug)]
pub(crate) struct CallName {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

/// Two members of one name are refused, as a server might read the other.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Value,
    background: Option<bool>,
    generate: Option<bool>,
    previous_response_id: Option<String>,
    #[serde(alias = "serviceTier")]
    service_tier: Option<String>,
    speed: Option<String>,
    inference_geo: Option<String>,
    #[serde(alias = "functions")]
    tools: Option<Vec<IgnoredAny>>,
    #[serde(alias = "messages", alias = "contents")]
    input: Value,
    request: Option<Box<Head>>,
}

impl RequestReader {
    pub fn new(api: Api) -> Self {
        let depth = if api == Api::Gemini { 2 } else { 1 };
        let abridger = Abridger::new(LONGEST_STRING).with_messages(api.conversation(), depth);
        Self { api, abridger, bytes: 0, has_more: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.has_more |= !self.abridger.push(bytes).trim_ascii().is_empty();
    }

    /// The request, or why it can't be read. `named` is the model in its path, or "".
    pub fn finish(mut self, named: &str) -> Result<Request, &'static str> {
        let json = self.abridger.take().ok_or("the request is too large to read")?;
        let head =
            serde_json::from_slice(&json).ok().filter(|_| !self.has_more && json.starts_with(b"{"));
        let mut head: Head = head.ok_or("the request is not JSON of the usual form")?;
        let model =
            if named.is_empty() { head.model.take().unwrap_or_default() } else { named.into() };
        let head = head.request.take().filter(|_| self.api == Api::Gemini).map_or(head, |it| *it);
        let is_streamed_chat = self.api == Api::ChatCompletions && head.stream == Some(true);
        let Messages { first, last, .. } = self.abridger.messages;
        // A request that goes on from an earlier one needn't list the tools again.
        let has_tools = head.tools.is_some_and(|tools| !tools.is_empty())
            || head.previous_response_id.is_some()
            || memchr::memmem::find(&first, br#""type":"additional_tools""#).is_some();
        let service = head.service_tier.filter(|_| self.api != Api::Messages);
        let mut request = Request {
            model,
            tiers: [service, head.speed, head.inference_geo].into_iter().flatten().collect(),
            bytes: self.bytes,
            is_background: head.background == Some(true),
            omits_usage: is_streamed_chat && head.stream_options["include_usage"] != true,
            is_warm_up: head.generate == Some(false),
            has_tools,
            ..Request::default()
        };
        if let Value::String(input) = head.input {
            request.said.push(Said { texts: vec![input], has_result: false });
        }
        for message in last.iter().rev().filter_map(|it| serde_json::from_slice(it).ok()) {
            if !request.read(&message) {
                break;
            }
        }
        request.results.truncate(MOST_RESULTS);
        Ok(request)
    }
}

impl Request {
    /// Takes a message of any format, going backwards. False at the model's own.
    fn read(&mut self, message: &Value) -> bool {
        let (role, kind) = (text(&message["role"]), text(&message["type"]));
        if role == "model" {
            let calls = list(&message["parts"]).iter().filter_map(|part| part.get("functionCall"));
            self.results.extend(calls.map(|call| CallName {
                id: text(&call["id"]).into(),
                name: text(&call["name"]).into(),
                arguments: call["args"].clone(),
            }));
        }
        if ["assistant", "model"].contains(&role) || kind.ends_with("_call") {
            return false;
        }
        let by_id = |id: &Value| {
            Some(CallName { id: id.as_str()?.into(), name: String::new(), arguments: Value::Null })
        };
        self.results.extend(by_id(&message["tool_call_id"]).or_else(|| by_id(&message["call_id"])));
        let content = message.get("content").unwrap_or(&message["parts"]);
        let mut said =
            Said { texts: Vec::from_iter(content.as_str().map(String::from)), has_result: false };
        for part in list(content) {
            self.results.extend(by_id(&part["tool_use_id"]));
            said.has_result |= part.get("tool_use_id").or(part.get("functionResponse")).is_some();
            said.texts.extend(part["text"].as_str().map(String::from));
        }
        if kind == "agent_message" {
            let sealed = list(content).iter().filter_map(|it| it["encrypted_content"].as_str());
            self.relayed.extend(sealed.map(String::from).chain(said.texts.drain(..)));
        }
        // Gemini takes a message with no role for the user's.
        if role == "user" || (role.is_empty() && message.get("parts").is_some()) {
            self.said.push(said);
        }
        true
    }
}
