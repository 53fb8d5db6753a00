//! What the catalog says of the way in which an agent talks to its model.

use cerco_catalog::{Catalog, Fact, Item};

use crate::request::Request;

/// Among `not-prompts`, it stands for every request that offers no tools.
const WITHOUT_TOOLS: &str = "*";

/// Those of one agent, known or not.
pub struct Habits {
    not_prompts: Vec<&'static str>,
}

fn all(fact: Fact) -> impl Iterator<Item = &'static str> {
    Catalog::get().all(fact).iter().map(Item::text)
}

impl Habits {
    pub fn of(agent: &str) -> Self {
        Self {
            not_prompts: Catalog::get()
                .of(agent, Fact::NotPrompts)
                .iter()
                .map(Item::text)
                .collect(),
        }
    }

    /// Whether a request to this path of a model's host is known to cost nothing.
    pub fn is_free(host: &str, path: &str) -> bool {
        let target = format!("{host}{path}");
        all(Fact::FreeRequests).any(|pattern| cerco_catalog::fits(pattern, &target))
    }

    /// Whether a request to `host` with this token is paid for by subscription.
    pub fn is_subscription(host: &str, token: &str) -> bool {
        all(Fact::Subscriptions).any(|sign| sign == host || token.starts_with(sign))
    }

    /// Whether the agent makes this request for itself. Its text may be a file's, or a tool's result.
    pub(crate) fn is_aside(&self, request: &Request) -> bool {
        request.is_warm_up || (!request.has_tools && self.not_prompts.contains(&WITHOUT_TOOLS))
    }

    /// What the person has just typed, if anything.
    ///
    /// Agents put their own words before it, and the files that it names after it.
    pub(crate) fn prompt<'a>(&self, request: &'a Request) -> Option<&'a str> {
        let is_agents = |text: &str| {
            self.not_prompts.iter().any(|start| *start != WITHOUT_TOOLS && text.starts_with(start))
        };
        for said in &request.said {
            let mut texts =
                said.texts.iter().map(|it| without_markup(it)).filter(|it| !it.is_empty());
            // Text beside a result belongs to it, unless the person broke in.
            if said.has_result && !texts.any(|text| text.starts_with('[') && is_agents(text)) {
                continue;
            }
            if let Some(text) = texts.find(|text| !(text.starts_with('[') && is_agents(text))) {
                return (!is_agents(text)).then_some(text);
            }
        }
        None
    }
}

/// `text` after any elements such as `<system-reminder>`. Unlike HTML's, their names have two words.
fn without_markup(text: &str) -> &str {
    let mut rest = text.trim();
    while let Some(inside) = rest.strip_prefix('<') {
        let is_in_name = |it: char| it.is_ascii_lowercase() || it == '-' || it == '_';
        let name = inside.split(|it| !is_in_name(it)).next().unwrap_or_default();
        if !name.contains(['-', '_']) && !["context", "skill"].contains(&name) {
            break;
        }
        rest = inside.split_once(&format!("</{name}>")).map_or("", |(_, after)| after.trim_start());
    }
    rest
}
