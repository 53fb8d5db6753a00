//! `cerco checkpoint`

use anyhow::Result;
use cerco_linux::User;
use cerco_review::words;
use cerco_workspace::CheckpointReport;

use super::find::Found;
use crate::messages::say;
use crate::trace::{DbArgs, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    run: String,
    /// A name for `cerco undo --to`
    name: Option<String>,
    /// Only list them, as is done for a run that has ended
    #[arg(long, conflicts_with = "name")]
    list: bool,
    /// List them as a JSON array
    #[arg(long, conflicts_with = "name")]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, user: &User, out: &mut Output) -> Result<bool> {
        let found = Found::new(user, &self.db, &[self.run.into()], false)?;
        let id = &found.record.id;
        if found.is_in_progress() && !self.list && !self.json {
            let number = found.take_checkpoint(self.name)?;
            out.line(&number)?;
            say!("`cerco undo {id} --to {number}` comes back to this");
        } else if self.name.is_some() {
            say!("run {id} has ended");
            return Ok(false);
        } else if self.json {
            out.json(&found.work()?.checkpoints())?;
        } else {
            let row = |it: CheckpointReport| {
                vec![
                    it.number.to_string(),
                    words::date(it.time),
                    words::count(it.files, "file"),
                    it.name.unwrap_or_default(),
                ]
            };
            out.table("", &Vec::from_iter(found.work()?.checkpoints().into_iter().map(row)))?;
        }
        Ok(true)
    }
}
