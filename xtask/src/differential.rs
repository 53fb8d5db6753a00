//! The policy crate's differential test, on far more decisions than `cargo test` asks for.

use anyhow::Result;

use crate::host::{self, Checked};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    decisions: u64,
    /// The same seed gives the same policies and requests
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    host::cargo()
        .args(["test", "--package", "cerco-policy", "--profile", &options.profile])
        .args(["differential::tables", "--", "--nocapture"])
        .env("CERCO_DIFFERENTIAL_DECISIONS", options.decisions.to_string())
        .env("CERCO_DIFFERENTIAL_SEED", options.seed.to_string())
        .run()
}
