//! The option that names a trace.

use std::path::PathBuf;

use anyhow::Result;
use cerco_linux::User;
use cerco_trace::{Location, Run, Trace, Traces, printable};

use crate::messages::say;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct DbArgs {
    /// The trace [default: /var/lib/cerco/UID/trace.db, and ~/.local/state/cerco/record/UID/trace.db
    /// for runs with no root]
    #[arg(long, env = "CERCO_DB", value_name = "FILE", global = true, hide_env_values = true)]
    pub(crate) db: Option<PathBuf>,
}

impl DbArgs {
    /// The trace for a run whose helper is root.
    pub(crate) fn location(&self) -> Location {
        Location::find(self.db.clone())
    }

    pub(crate) fn traces_of(&self, user: &User) -> Traces {
        Traces::find(self.db.clone(), user.record_folder())
    }

    pub(crate) fn traces(&self) -> Result<Traces> {
        Ok(self.traces_of(&User::caller()?))
    }

    /// The run that `name` means, and its trace.
    pub(crate) fn find(&self, name: &str) -> Result<(Trace, Run)> {
        let (_, trace, run) = self.traces()?.run(name)?;
        Ok((trace, run))
    }

    /// For a command that reads one trace: that of the run `name`, or else of the latest run.
    pub(crate) fn one(&self, name: Option<&String>) -> Result<Location> {
        let traces = self.traces()?;
        let chosen = traces.holding(name.map(String::as_str));
        for other in traces.all().iter().filter(|it| it.file != chosen.file && name.is_none()) {
            let file = printable(other.file.as_os_str().as_encoded_bytes());
            say!("this is of the trace with your latest run; for your other runs, add --db {file}");
        }
        Ok(chosen)
    }
}
