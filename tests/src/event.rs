//! Events, as `cerco events --format jsonl` prints them.

use std::fmt;

use serde_json::Value;

#[derive(Clone)]
pub struct Event {
    pub action: String,
    pub resource: String,
    pub decision: String,
    pub rules: Vec<String>,
    pub count: u64,
    /// Every field.
    pub json: Value,
}

impl Event {
    pub fn parse(line: &str) -> Self {
        let json: Value = serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            action: text(&json["action"]),
            resource: text(&json["resource"]),
            decision: text(&json["decision"]),
            rules: json["rules"].as_array().into_iter().flatten().map(text).collect(),
            count: json["count"].as_u64().unwrap_or(0),
            json,
        }
    }

    pub fn is(&self, decision: &str, action: &str, resource: &str) -> bool {
        self.decision == decision && self.action == action && self.resource == resource
    }

    pub fn is_denial(&self) -> bool {
        self.decision == "deny"
    }

    pub fn names(&self, rule: &str) -> bool {
        self.rules.iter().any(|named| named == rule)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { decision, action, resource, rules, count, .. } = self;
        write!(f, "{decision} {action} {resource:.200} {rules:?} x{count}")
    }
}
