//! The policies that a run was under.

use std::ops::Deref;

use cerco_core::{Builtin, Severity};
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

/// One `permit` or `forbid` of a policy set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub id: String,
    pub forbid: bool,
    pub reason: Option<String>,
    pub severity: Option<Severity>,
    pub text: String,
    /// Where it was written, as `file:line`.
    pub source: Option<String>,
}

/// A policy set that came into force. Its text is stored as written, line breaks included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyVersion {
    /// The number that decisions name it by, from 1.
    pub version: u32,
    /// Who put it in force.
    pub author: String,
    /// How: `start`, `reload`, `allow 17`.
    pub change: String,
    /// The bound Cedar text.
    pub text: String,
    pub rules: Vec<Rule>,
    /// The rule ids in each numbered set.
    pub rule_sets: Vec<Vec<String>>,
    /// The name of each mark, by bit.
    pub marks: Vec<String>,
}

impl PolicyVersion {
    /// The rule with this `@id`.
    pub fn rule(&self, id: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.id == id)
    }
}

/// A policy set as the trace has it.
#[derive(Clone, Debug)]
pub struct StoredPolicy {
    /// When it came into force.
    pub time: Timestamp,
    pub policy: PolicyVersion,
}

impl StoredPolicy {
    /// The rule `id` as it was in `version`, or else as it was last.
    pub fn find_rule<'a>(policies: &'a [Self], version: u32, id: &str) -> Option<&'a Rule> {
        let exact = policies.iter().filter(|policy| policy.version == version);
        exact.chain(policies.iter().rev()).find_map(|policy| policy.rule(id))
    }

    /// The first reason that any of `rules` gives.
    pub fn reason(policies: &[Self], version: u32, rules: &[String]) -> Option<String> {
        rules.iter().find_map(|id| {
            let written =
                Self::find_rule(policies, version, id).and_then(|rule| rule.reason.clone());
            written.or_else(|| Builtin::from_id(id).map(|builtin| builtin.reason().to_owned()))
        })
    }
}

/// Without the rule sets, which mean something only to a recorder.
impl Serialize for StoredPolicy {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("time", &self.time)?;
        map.serialize_entry("version", &self.version)?;
        map.serialize_entry("author", &self.author)?;
        map.serialize_entry("change", &self.change)?;
        map.serialize_entry("text", &self.text)?;
        map.serialize_entry("rules", &self.rules)?;
        map.serialize_entry("marks", &self.marks)?;
        map.end()
    }
}

impl Deref for StoredPolicy {
    type Target = PolicyVersion;

    fn deref(&self) -> &PolicyVersion {
        &self.policy
    }
}
