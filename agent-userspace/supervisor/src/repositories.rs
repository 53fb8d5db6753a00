//! The last look at the workspace's repositories.

use std::path::PathBuf;

use anyhow::Result;
use cerco_core::event::{Rules, Verdict};
use cerco_git::{Leftovers, SetAside};
use cerco_trace::printable;

use crate::supervisor::Supervisor;

impl Supervisor {
    /// Sets aside what the run left for git to run, and says so. Gives each old and new name.
    pub(crate) fn check_repositories(
        &self,
        leftovers: &Leftovers,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let enforcer = self.enforcement.enforcer();
        let entries =
            if enforcer.has_made_repository()? { leftovers.entries() } else { Vec::new() };
        let made = if entries.is_empty() { entries } else { enforcer.made_among(entries)? };
        let mut moves = Vec::new();
        for SetAside { path, moved_to } in leftovers.set_aside(&made) {
            let show = |path: &std::path::Path| {
                printable(path.as_os_str().as_encoded_bytes()).into_owned()
            };
            let text = match &moved_to {
                Ok(new) => format!(
                    "{} could make git run a program, so it is now {}",
                    show(&path),
                    show(new)
                ),
                Err(error) => format!(
                    "{} could make git run a program, and can't be renamed: {error}",
                    show(&path)
                ),
            };
            log::warn!("{text}");
            self.note(&text, Verdict::Deny, Rules::Named(vec!["no-planted-repository".into()]));
            moves.extend(moved_to.ok().map(|new| (path, new)));
        }
        Ok(moves)
    }
}
