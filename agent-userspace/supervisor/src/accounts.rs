//! Keeps the day's spending and takes checkpoints for the proxy, which can open no file.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cerco_linux::{Answer, Channel};
use cerco_model::Spent;
use cerco_net::Accounts;
use cerco_workspace::Checkpoints;

/// The file is always this long, so that one write replaces it, on a full disk too.
const WIDTH: usize = 128;

/// The proxy's end. A checkpoint takes a while, so it has a channel of its own.
pub(crate) struct RemoteAccounts(pub(crate) [Channel; 2]);

impl Accounts for RemoteAccounts {
    fn spend(&self, more: Spent) -> Result<Spent> {
        self.0[0].ask(&more)
    }

    fn checkpoint(&self, prompt: Option<u64>) {
        self.0[1].ask(&prompt).unwrap_or_else(|error| log::debug!("no checkpoint: {error:#}"))
    }
}

/// Gives the proxy's ends. `folder` is the user's, and out of every run's reach.
pub(crate) fn serve(folder: PathBuf, checkpoints: Option<Checkpoints>) -> Result<[OwnedFd; 2]> {
    let spending = Channel::answering(move |more, _| {
        let today = jiff::ZonedDateTime::now().date().to_string();
        Answer::of(
            spend(&folder, &today, more).with_context(|| format!("in {}", folder.display()))?,
        )
    })?;
    let saving = Channel::answering(move |prompt: Option<u64>, _| {
        let name = prompt.map(|number| format!("prompt-{number}"));
        Answer::of(checkpoints.as_ref().map_or(Ok(()), |it| it.take(name))?)
    })?;
    Ok([spending, saving])
}

/// Adds to the sum for `today`, and gives it.
fn spend(folder: &Path, today: &str, more: Spent) -> Result<Spent> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(folder.join("spent-today"))?;
    file.lock()?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let stored = (!text.is_empty()).then(|| serde_json::from_str::<(String, Spent)>(&text));
    let stored =
        stored.transpose().context("spent-today is damaged; remove it to count from nothing")?;
    let (day, mut spent) =
        stored.filter(|(day, _)| **day >= *today).unwrap_or((today.into(), Spent::default()));
    spent += more;
    file.write_all_at(format!("{:WIDTH$}", serde_json::to_string(&(day, spent))?).as_bytes(), 0)?;
    Ok(spent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_add_to_one_sum_which_starts_again_each_day() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, turn) = (&folder.path().join("new"), Spent { cost: 0.1.into(), tokens: 7 });
        std::thread::scope(|scope| {
            for _ in 0..10 {
                scope
                    .spawn(|| (0..20).for_each(|_| _ = spend(folder, "2026-01-01", turn).unwrap()));
            }
        });
        let sum = spend(folder, "2026-01-01", Spent::default()).unwrap();
        assert_eq!(sum, Spent { cost: 20.0.into(), tokens: 1400 });
        assert_eq!(spend(folder, "2026-01-02", turn).unwrap(), turn);
        assert_eq!(
            spend(folder, "2026-01-01", turn).unwrap().tokens,
            14,
            "another zone's run resets nothing"
        );
    }
}
