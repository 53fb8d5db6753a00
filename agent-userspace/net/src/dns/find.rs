//! Finds the records of a permitted name: in the search domains too, or with a stand-in address.

use cerco_core::Action;
use cerco_core::event::Resource;
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::time::timeout;

use super::upstream::{Found, SHORT_WAIT, absolute};
use crate::kernel::Origin;
use crate::run::{Pending, Run};
use crate::{host, lock};

/// Of the records that are made here, in seconds.
const TTL: u32 = 60;

pub(super) struct Finder<'a> {
    pub(super) run: &'a Run,
    pub(super) origin: &'a Origin,
}

impl Finder<'_> {
    pub(super) fn decide(&self, host: &str) -> Pending {
        let resource = Resource::Name { host: host.to_owned(), addresses: Vec::new() };
        self.run.decide(self.origin, Action::Resolve, resource)
    }

    /// None if no server answered.
    pub(super) async fn find(&self, host: &str, kind: RecordType) -> Option<Found> {
        let corporate = &self.run.corporate;
        let (is_proxy, is_carried) =
            (corporate.is_proxy_name(host), corporate.carries(host, None, None));
        if !kind.is_ip_addr() || !(is_proxy || is_carried) {
            return self.search(host, kind).await;
        }
        if !is_proxy && !lock(&corporate.stand_ins).is_fresh(host) {
            // Rules on addresses must see a real one of either family, wherever there is one.
            let [own, other] = match kind {
                RecordType::A => [RecordType::A, RecordType::AAAA],
                _ => [RecordType::AAAA, RecordType::A],
            };
            let (own, other) = tokio::join!(self.briefly(host, own), self.briefly(host, other));
            if own.iter().chain(&other).any(|found| !found.records.is_empty()) {
                return own.or_else(|| Some(Found::nothing(ResponseCode::NoError)));
            }
            if self.is_a_step_of_a_search(host).await {
                return Some(Found::nothing(ResponseCode::NXDomain));
            }
        }
        let address = self.run.stand_in(host)?;
        let mut found = Found::nothing(ResponseCode::NoError);
        if kind == RecordType::A {
            found.records.push(Record::from_rdata(absolute(host)?, TTL, address.into()));
        }
        Some(found)
    }

    /// For a name that a person could permit: the answer that leads a connection to where it can
    /// wait, and the denial of the lookup.
    pub(super) fn stand_in(&self, host: &str, kind: RecordType) -> Option<(Found, Pending)> {
        let pending = self.run.asking.has_person().then(|| self.decide(host))?;
        let conf = self.run.upstream.conf();
        // An address would end libc's search before it came to the name that was meant.
        let is_a_step = |stem: &String| {
            let mut others = conf.expansions(stem).into_iter().chain([stem.clone()]);
            stem.contains('.') || others.any(|other| !self.decide(&other).lacks_only_a_permit())
        };
        let comes_later = || conf.expansions(host).iter().any(|other| self.decide(other).allowed());
        let is_wanted = pending.can_be_asked() && !host::is_numeric(host);
        if !is_wanted || conf.stems(host).iter().any(is_a_step) || comes_later() {
            return None;
        }
        let mut found = Found::nothing(ResponseCode::NoError);
        if kind == RecordType::A {
            let address = self.run.waiting_address(host)?;
            found.records.push(Record::from_rdata(absolute(host)?, 0, address.into()));
        }
        Some((found, pending))
    }

    async fn briefly(&self, host: &str, kind: RecordType) -> Option<Found> {
        timeout(SHORT_WAIT, self.search(host, kind)).await.ok()?
    }

    /// Whether libc most likely made `host` from another name. A stand-in would end its search early.
    async fn is_a_step_of_a_search(&self, host: &str) -> bool {
        let conf = self.run.upstream.conf();
        let mut others = Vec::new();
        for stem in conf.stems(host) {
            if stem.contains('.') && self.decide(&stem).allowed() {
                return true;
            }
            others.extend(conf.expansions(&stem));
        }
        others.retain(|other| other != host && self.decide(other).allowed());
        let any_exists = async {
            for other in others {
                let found = self.run.upstream.ask(&other, RecordType::A).await;
                if found.is_some_and(|found| !found.records.is_empty()) {
                    return true;
                }
            }
            false
        };
        timeout(SHORT_WAIT / 2, any_exists).await.unwrap_or(false)
    }

    /// The run may not ask for the expansions of a short name that is permitted, so that is done
    /// here. Like a CNAME's target, the one that is found gains no rights of its own.
    async fn search(&self, host: &str, kind: RecordType) -> Option<Found> {
        let mut names = self.run.upstream.conf().candidates(host);
        names.retain(|name| name == host || self.decide(name).lacks_only_a_permit());
        let mut missing = None;
        for name in names {
            let mut found = self.run.upstream.ask(&name, kind).await?;
            if found.code == ResponseCode::NoError && name != host {
                let alias = RData::CNAME(CNAME(absolute(&name)?));
                found.aliases.insert(0, Record::from_rdata(absolute(host)?, TTL, alias));
            }
            if found.code == ResponseCode::NoError {
                return Some(found);
            }
            if name == host {
                missing = Some(found);
            }
        }
        missing
    }
}
