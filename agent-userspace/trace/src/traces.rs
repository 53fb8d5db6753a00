//! The traces that hold one user's runs: one that root writes, and one of their own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::store::signer::PUBLIC;
use crate::{Error, KeyOwner, Location, PublicKey, Result, Run, Trace};

/// Where to look for a user's runs.
#[derive(Clone, Debug)]
pub struct Traces {
    /// For runs whose helper is root.
    pub host: Location,
    /// For runs with no root. With a named file, both have that file.
    pub own: Location,
}

impl Traces {
    /// The one in `file`, or else the default ones. `own_folder` has the user's own key.
    pub fn find(file: Option<PathBuf>, own_folder: PathBuf) -> Self {
        let host = Location::find(file.clone());
        let own = Location::in_folder(own_folder, host.reader);
        Self { host, own: Location { file: file.unwrap_or(own.file), ..own } }
    }

    /// Those that exist, or else the host's alone. Each comes with the key that is its own.
    pub fn all(&self) -> Vec<Location> {
        let Self { host, own } = self.clone();
        if host.file == own.file {
            let signed_own = || {
                let key = Trace::open(&own.file).and_then(|trace| trace.key());
                key.is_ok_and(|key| PublicKey::of_host(&own.state) == Some(key))
            };
            let is_own = !host.is_local() && (own.is_local() || signed_own());
            return vec![if is_own { own } else { host }];
        }
        match (host.file.exists(), own.file.exists()) {
            (true, true) => vec![host, own],
            (false, true) => vec![own],
            (_, false) => vec![host],
        }
    }

    /// The run that `name` means, as [`Trace::run`] has it, in whichever trace.
    pub fn run(&self, name: &str) -> Result<(Location, Trace, Run)> {
        let (mut found, mut failure) = (Vec::new(), None);
        for location in self.all() {
            match Trace::open(&location.file).and_then(|trace| Ok((trace.run(name)?, trace))) {
                Ok((run, trace)) => found.push((location, trace, run)),
                Err(error @ (Error::NoTrace(_) | Error::NoRuns | Error::NoSuchRun(_))) => {
                    failure = Some(error);
                }
                Err(error) => return Err(error),
            }
        }
        let is_named = |run: &Run| name == "last" || run.name.as_deref() == Some(name);
        found.sort_by_key(|(_, _, run)| (run.id == name, is_named(run), run.started));
        match found.pop() {
            Some((_, _, run)) if !found.is_empty() && run.id != name && !is_named(&run) => {
                Err(Error::AmbiguousRun(name.to_owned()))
            }
            best => best.ok_or_else(|| failure.unwrap_or(Error::NoRuns)),
        }
    }

    /// The trace with the run `name`, or without one the trace with the latest run. What is wrong
    /// with it shows when it is opened.
    pub fn holding(&self, name: Option<&str>) -> Location {
        let mut all = self.all();
        let found = (all.len() > 1).then(|| self.run(name.unwrap_or("last")).ok()).flatten();
        found.map_or_else(|| all.swap_remove(0), |(location, ..)| location)
    }

    /// Whose `key` is, if it is one of the two.
    pub fn owner_of(&self, key: PublicKey) -> Option<KeyOwner> {
        let state = [&self.host.state, &self.own.state]
            .into_iter()
            .find(|state| PublicKey::of_host(state) == Some(key))?;
        let uid = fs::metadata(state.join(PUBLIC)).ok()?.uid();
        Some(if uid == 0 { KeyOwner::Root } else { KeyOwner::User })
    }
}
