//! One rule, as people see it.

use cerco_core::Severity;
use serde::{Deserialize, Serialize};

/// A rule of a loaded policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// Its `@id`, or else its file and line.
    pub id: String,
    pub effect: Effect,
    pub reason: Option<String>,
    pub severity: Option<Severity>,
    pub mark: Option<String>,
    /// Its Cedar text, with absolute literals.
    pub text: String,
    /// Whether it is in a file that a project's settings name.
    #[serde(skip)]
    pub is_projects: bool,
}

impl Rule {
    pub(crate) const BUILTIN_PREFIX: &str = "builtin:";

    /// Whether it is a forbid of cerco's own, which holds in audit mode too.
    pub(crate) fn always_holds(&self) -> bool {
        self.effect == Effect::Forbid && self.id.starts_with(Self::BUILTIN_PREFIX)
    }
}

/// What a rule does where it applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Permit,
    Forbid,
}

impl Effect {
    /// As Cedar writes it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Permit => "permit",
            Self::Forbid => "forbid",
        }
    }
}
