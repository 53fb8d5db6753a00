//! A run's policy, with how often each rule decided.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::Query;
use cerco_review::{RuleHits, rule_hits};
use cerco_trace::{Run, StoredPolicy};
use serde::Deserialize;

use super::render::{Page, render};
use crate::app::{NamedRun, Work};
use crate::failure::{Failure, Result};
use crate::view::{Figure, Frame, Moment, Tab, cedar};

/// A version of the policy, by default the last, and a rule to go to.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    version: Option<u32>,
    pub(super) rule: String,
}

impl Place {
    pub(super) fn among<'a>(
        &self,
        policies: &'a [StoredPolicy],
        run: &Run,
    ) -> Result<&'a StoredPolicy> {
        let found =
            policies.iter().rfind(|it| self.version.is_none_or(|wanted| wanted == it.version));
        found.ok_or_else(|| Failure::not_found(format!("run {} has no such policy", run.id)))
    }
}

#[derive(Template)]
#[template(path = "policy.html")]
struct Rules<'a> {
    frame: &'a Frame<'a>,
    policies: &'a [StoredPolicy],
    policy: &'a StoredPolicy,
    /// Under their headings.
    groups: [(&'static str, Vec<RuleHits>); 2],
    most_hits: u64,
    /// Operations that were denied for want of a permit.
    unpermitted: u64,
    chosen: &'a str,
}

impl Rules<'_> {
    /// The width of a rule's bar in percent, on a logarithmic scale.
    fn share(&self, it: &RuleHits) -> u32 {
        ((it.hits as f64).ln_1p() / (self.most_hits as f64).ln_1p() * 100.0) as u32
    }

    fn edit_url(&self, it: &RuleHits) -> String {
        let version = self.policy.version.to_string();
        self.frame.links.page("replay", &[("version", &version), ("rule", &it.rule.id)])
    }
}

pub(super) async fn rules(run: NamedRun, Query(place): Query<Place>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| {
        let (trace, run) = (&visit.trace, &visit.run);
        let (policies, overview) = (&trace.policies(run)?, visit.overview()?);
        let policy = place.among(policies, run)?;
        let (mut used, unused): (Vec<_>, Vec<_>) =
            rule_hits(policy, &overview).into_iter().partition(|it| it.hits > 0);
        used.sort_by_key(|it| Reverse((it.rule.forbid, it.hits)));
        let unpermitted = overview
            .tallies
            .iter()
            .filter(|it| it.ruling.is_denial() && it.ruling.rules.is_empty());
        render(&Rules {
            frame: &Frame::new(visit, Tab::Policy)?,
            most_hits: used.iter().map(|it| it.hits).max().unwrap_or(1),
            groups: [("Rules that decided something", used), ("Unused in this run", unused)],
            unpermitted: unpermitted.map(|tally| tally.count).sum(),
            chosen: &place.rule,
            policies,
            policy,
        })
    })
    .await
}
