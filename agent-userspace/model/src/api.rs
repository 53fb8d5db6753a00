//! The wire formats, and how each refuses a request.

use serde_json::{Value, json};

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Messages,
    Responses,
    ChatCompletions,
    Gemini,
}

impl Api {
    /// The format that is posted to `path`, and the model if the path names it.
    pub fn of(path: &str) -> Option<(Self, &str)> {
        let (above, last) = path.trim_end_matches('/').rsplit_once('/')?;
        let (named, method) = last.rsplit_once(':').unwrap_or(("", last));
        let model = if above.ends_with("/models") { named } else { "" };
        let api = match method {
            "messages" if !above.contains("/threads/") => Self::Messages,
            "rawPredict" | "streamRawPredict" if above.ends_with("/anthropic/models") => {
                Self::Messages
            }
            "responses" => Self::Responses,
            "compact" if above.ends_with("/responses") => Self::Responses,
            "completions" if above.ends_with("/chat") => Self::ChatCompletions,
            "generateContent" | "streamGenerateContent" => Self::Gemini,
            _ => return None,
        };
        Some((api, model))
    }

    /// Its name in the trace.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Messages => "anthropic-messages",
            Self::Responses => "openai-responses",
            Self::ChatCompletions => "openai-chat",
            Self::Gemini => "gemini",
        }
    }

    /// The member of a request that holds the conversation.
    pub(crate) const fn conversation(self) -> &'static str {
        match self {
            Self::Messages | Self::ChatCompletions => "messages",
            Self::Responses => "input",
            Self::Gemini => "contents",
        }
    }

    /// The body for [`Self::REFUSED`], or the message on a WebSocket. Each format's clients find
    /// their own fields in it. After any other `type`, Claude Code tries the request in other forms.
    pub fn refusal(message: &str) -> Value {
        let (message, status) = (format!("cerco: {message}"), Self::REFUSED);
        let error = json!({"type": "billing_error", "code": status, "status": "FAILED_PRECONDITION", "message": message});
        json!({"type": "error", "status": status, "error": error})
    }

    /// Some agent tries again after every other status, even 402 and 403.
    pub const REFUSED: u16 = 400;
}
