//! The option that names a trace.

use std::path::PathBuf;

use cerco_trace::{Location, Trace};

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct DbArgs {
    /// The trace [default: /var/lib/cerco/UID/trace.db]
    #[arg(long, env = "CERCO_DB", value_name = "FILE", global = true, hide_env_values = true)]
    pub(crate) db: Option<PathBuf>,
}

impl DbArgs {
    pub(crate) fn location(&self) -> Location {
        Location::find(self.db.clone())
    }

    pub(crate) fn open(&self) -> anyhow::Result<Trace> {
        Ok(Trace::open(&self.location().file)?)
    }
}
