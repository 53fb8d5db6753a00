//! Watches the workspace's repositories: opens what git needs, and sets aside what it must not find.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cerco_core::event::{Rules, Verdict};
use cerco_git::{Found, Leftovers, Opening, SetAside};
use cerco_linux::Answer;
use cerco_trace::printable;

use crate::git::Git;
use crate::supervisor::Supervisor;

fn show(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes()).into_owned()
}

impl Supervisor {
    /// Does what is due while the run goes on.
    pub(crate) fn tend_repositories(&mut self) -> Result<()> {
        let Some(mut git) = self.git.take() else { return Ok(()) };
        self.close_changed_dotenv(&mut git)?;
        if git.guard.is_some() && cerco_linux::wait_for([&git.openings], Some(Duration::ZERO)) {
            git.openings.serve(|opening, _| Answer::of(self.open(&git, opening)?))?;
        }
        let made = git.guard.as_ref().map(|guard| guard.new_repositories()).unwrap_or_default();
        self.git = Some(git);
        // Only the enforcer knows whether the run's call made it.
        for leftovers in &self.repositories {
            let suspects = leftovers.with_unsafe_files(&made);
            if !suspects.is_empty() {
                self.tell_of(
                    leftovers.set_aside_early(&self.enforcement.enforcer().made_among(suspects)?),
                );
            }
        }
        Ok(())
    }

    fn open(&mut self, git: &Git, opening: Opening) -> Result<()> {
        let mut found = self.request.setting.git_found.clone();
        ensure!(opening.fits(&found), "the run has opened too many");
        let memory = git.memory.as_ref().context("the presets' rules on git aren't in force")?;
        match opening {
            Opening::RestOfRepository => self.save_folder(&git.top),
            Opening::Worktree(path) => {
                found.worktrees.insert(path.clone());
                self.open_for_git(
                    found,
                    Some(&path),
                    &format!("open the work tree {}", show(&path)),
                )?;
                Ok(memory.add_worktree(&path)?)
            }
            Opening::Dotenv(path) => {
                ensure!(memory.is_alone(), "another run could move a secret there");
                // So could this one, until a policy tells the name from others of its kind.
                let held = Found { opening_dotenv: Some(path.clone()), ..found.clone() };
                self.open_for_git(held, None, &format!("hold {}", show(&path)))?;
                let is_free = memory.add_dotenv(&path).unwrap_or(false);
                found.open_dotenv.extend(is_free.then(|| path.clone()));
                let change = format!("{} {}", if is_free { "open" } else { "close" }, show(&path));
                self.open_for_git(found, None, &change)?;
                ensure!(is_free, "something has been put there");
                Ok(())
            }
        }
    }

    /// The last look. Sets aside what the run left for git to run, and says where it now sends git.
    pub(crate) fn check_repositories(&self) -> Result<()> {
        let enforcer = self.enforcement.enforcer();
        let is_own = |folder: &Path| {
            let above = folder.ancestors().filter(|it| it.parent().is_some()).map(Path::to_owned);
            enforcer.made_among(above.collect()).map_or(true, |made| !made.is_empty())
                || self.request.setting.temporary.as_ref().is_some_and(|it| folder.starts_with(it))
                || folder.starts_with(self.request.setting.home.join(".cerco"))
        };
        for leftovers in &self.repositories {
            let [entries, bare] = leftovers.entries();
            let made = if enforcer.has_made_repository()? {
                enforcer.made_among(entries)?
            } else {
                Vec::new()
            };
            self.tell_of(leftovers.set_aside(&made, &bare, is_own));
        }
        for (config, url) in
            BTreeSet::from_iter(self.repositories.iter().flat_map(Leftovers::redirected))
        {
            let text = format!(
                "{} now has git push to or pull from {}",
                show(&config),
                printable(url.as_bytes())
            );
            log::warn!("{text}");
            self.note(&text, Verdict::Allow, Rules::Named(vec!["git:remote-changed".into()]));
        }
        Ok(())
    }

    fn tell_of(&self, set_aside: Vec<SetAside>) {
        for SetAside { path, moved_to } in set_aside {
            self.set_aside
                .borrow_mut()
                .extend(moved_to.iter().map(|new| (path.clone(), new.clone())));
            let outcome = match moved_to {
                Ok(new) => format!("so it is now {}", show(&new)),
                Err(error) => format!("and can't be renamed: {error}"),
            };
            let text = format!("{} could make git run a program, {outcome}", show(&path));
            log::warn!("{text}");
            self.note(&text, Verdict::Deny, Rules::Named(vec!["no-planted-repository".into()]));
        }
    }
}
