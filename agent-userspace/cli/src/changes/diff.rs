//! `cerco diff`

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use cerco_linux::User;
use cerco_workspace::{Body, Change, Work, printable_line};

use super::find::Found;
use crate::messages::say;
use crate::trace::{DbArgs, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run [default: the latest in this folder], and then any files or folders to keep to
    #[arg(value_name = "RUN|PATH")]
    words: Vec<OsString>,
    /// List the files, with how many lines changed in each
    #[arg(long)]
    stat: bool,
    /// The same as JSON, with folders, git's own files and the checkpoints
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(super) fn run(self, user: &User, out: &mut Output) -> Result<()> {
        let found = Found::new(user, &self.db, &self.words, true)?;
        let (work, paths) = (found.work()?, &found.paths);
        if self.json {
            return out.json(&work.report(paths)?);
        }
        let files = work.changes(paths).filter(|it| !it.is_in_repository);
        if self.stat {
            let row = |it: Change<'_>| {
                Ok(vec![it.status().into(), work.show(it.path), it.in_brief(&work.body(&it)?)])
            };
            let rows = files.map(row).collect::<Result<Vec<_>>>()?;
            out.table("", &rows)?;
            say!(
                "run {} changed {}",
                work.record.id,
                work.extent().as_deref().unwrap_or("nothing")
            );
        } else {
            let (is_terminal, mut outside) = (std::io::stdout().is_terminal(), 0);
            for change in files {
                let path = work.show(change.path);
                if !work.is_in_tree(&change) && paths.is_empty() {
                    outside += 1;
                } else if let Some(why) = if is_terminal {
                    show(&work, &change, out)
                } else {
                    work.write_patch(out, &change)
                }? {
                    say!("left out {path}: {why}");
                } else if change.is_shared {
                    say!("not all of the change to {path} may be the run's");
                }
            }
            if outside > 0 {
                say!(
                    "left out {outside} outside the work tree; --stat lists them, and naming one shows it"
                );
            }
        }
        work.omissions().iter().for_each(|line| say!("{line}"));
        Ok(())
    }
}

/// Writes the patch for a person, whose terminal mustn't obey what is in a file.
fn show(
    work: &Work<'_>,
    change: &Change<'_>,
    out: &mut Output,
) -> std::io::Result<Option<&'static str>> {
    if let Body::Binary = work.body(change)? {
        return writeln!(out, "Binary file {} was {}", work.show(change.path), change.status())
            .map(|()| None);
    }
    let (mut patch, is_plain) = (Vec::new(), std::env::var_os("NO_COLOR").is_some());
    let withheld = work.write_patch(&mut patch, change)?;
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        let text = printable_line(line);
        match [("diff ", 1), ("+", 32), ("-", 31), ("@", 36)]
            .iter()
            .find(|it| text.starts_with(it.0))
        {
            Some((_, colour)) if !is_plain => writeln!(out, "\x1b[{colour}m{text}\x1b[m")?,
            _ => writeln!(out, "{text}")?,
        }
    }
    Ok(withheld)
}
