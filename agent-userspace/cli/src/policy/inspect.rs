//! `cerco policy validate` and `cerco policy show`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cerco_policy::Policy;
use cerco_trace::printable;
use serde_json::json;

use super::options::{Caller, PolicyArgs};
use super::output::{TROUBLE, print};

#[derive(clap::Args, Debug)]
pub(crate) struct Inspect {
    /// Policy files or folders, as with --policy
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Inspect {
    fn load(&mut self) -> Result<Policy> {
        self.policy.paths.append(&mut self.files);
        Ok(self.policy.load(&Caller::current()?)?.0)
    }

    pub(super) fn validate(mut self) -> Result<ExitCode> {
        let policy = match self.load() {
            Ok(policy) => policy,
            Err(error) if self.json => {
                let refusal = (error.downcast())
                    .unwrap_or_else(|other| cerco_policy::Error::new(format!("{other:#}")));
                print(json!({ "valid": false, "error": refusal }))?;
                return Ok(ExitCode::from(TROUBLE));
            }
            Err(error) => return Err(error),
        };
        let (rules, bytes) = (policy.rules().len(), size_of_val(policy.table()));
        if self.json {
            print(json!({ "valid": true, "rules": rules, "table_bytes": bytes }))?;
        } else {
            print(format!("valid: {rules} rules, in a table of {} KiB", bytes.div_ceil(1024)))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) fn show(mut self) -> Result<ExitCode> {
        let policy = self.load()?;
        if self.json {
            let files: Vec<_> = policy.files().iter().map(|file| file.to_string_lossy()).collect();
            print(json!({
                "agent": policy.agent(),
                "user": policy.user(),
                "files": files,
                "marks": policy.marks(),
                "rules": policy.rules(),
            }))?;
        } else {
            let text = policy.text().replace('\t', "  ");
            let lines: Vec<_> = text.lines().map(|line| printable(line.as_bytes())).collect();
            print(lines.join("\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
