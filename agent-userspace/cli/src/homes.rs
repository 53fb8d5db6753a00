//! `cerco homes`

use std::process::ExitCode;

use anyhow::Result;
use cerco_home::Kept;
use cerco_linux::User;
use cerco_review::words;
use cerco_trace::printable;
use jiff::Timestamp;

use crate::messages::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Remove those whose workspace is gone
    #[arg(long)]
    prune: bool,
    /// Also remove those that no run has used since then: 30d, 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = words::moment, requires = "prune")]
    older_than: Option<Timestamp>,
    /// Print them as a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        user.take_over()?;
        let mut homes = Kept::all(&user.home);
        if self.prune {
            homes.retain(|home| self.is_due(home) && remove(home));
            eprintln!("Removed {}.", words::count(homes.len() as u64, "private home"));
        }
        if self.json {
            println!("{}", serde_json::to_string(&homes)?);
        }
        for home in homes.iter().filter(|_| !self.json) {
            let [path, workspace] = [&home.path, &home.workspace]
                .map(|it| printable(it.as_os_str().as_encoded_bytes()));
            let megabytes = home.bytes.div_ceil(1 << 20);
            println!("{}  {megabytes:>6} MiB  {path}  {workspace}", words::date(home.used));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn is_due(&self, home: &Kept) -> bool {
        matches!(home.workspace.try_exists(), Ok(false))
            || self.older_than.is_some_and(|time| home.used < time)
    }
}

fn remove(home: &Kept) -> bool {
    let workspace = printable(home.workspace.as_os_str().as_encoded_bytes());
    home.remove()
        .inspect_err(|error| say!("kept the private home of {workspace}: {error:#}"))
        .is_ok()
}
