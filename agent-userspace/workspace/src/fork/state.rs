//! A dry run that is being set up.

use std::path::Path;

use crate::access::Top;
use crate::record::{Dry, Kind, Record};
use crate::store::{Lock, Store};

pub struct Fork {
    pub(crate) store: Store,
    pub(crate) claim: Lock,
    pub(crate) record: Record,
    /// The files as the host has them.
    pub(crate) beneath: Top,
    pub(super) parent: Option<Record>,
    /// Why it is a copy, if it is.
    pub(super) refusal: Option<String>,
}

impl Fork {
    pub(super) fn dry(&mut self) -> &mut Dry {
        match &mut self.record.kind {
            Kind::Dry(dry) => dry,
            _ => unreachable!("a fork's record is of a dry run"),
        }
    }

    pub(super) fn mounted(&self) -> impl Iterator<Item = &Path> {
        self.record.roots.iter().filter(|_| self.refusal.is_none()).map(|root| &*root.path)
    }
}
