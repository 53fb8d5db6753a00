//! `cerco setup`: a list of changes to the host, which is shown, and then made or undone.

mod boot;
mod change;
mod group;
mod helper;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use cerco_enforce::Backend;
use cerco_linux::User;

use self::change::{Change, Step};
use crate::messages::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Let this user run agents without sudo [default: the user who typed sudo]
    #[arg(long, value_name = "USER")]
    grant: Vec<String>,
    /// Take a user's grant away. Their runs in progress go on
    #[arg(long, value_name = "USER")]
    revoke: Vec<String>,
    /// Add bpf to the kernel's security modules for the next boot, if it is missing
    #[arg(long)]
    enable_lsm: bool,
    /// Undo everything that setup did. Traces and the signing key stay
    #[arg(long, conflicts_with_all = ["grant", "revoke", "enable_lsm"])]
    remove: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Make the changes without asking. The boot option still needs --enable-lsm
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    /// Exits 1 if something that was asked for is left undone.
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        crate::elevate::become_root()?;
        // The folders that are made must let every user reach the helper.
        rustix::process::umask(0o022.into());
        let is_done = if self.remove { self.uninstall()? } else { self.install(user)? };
        Ok(ExitCode::from(u8::from(!is_done && !self.dry_run)))
    }

    fn install(&self, user: &User) -> Result<bool> {
        if let Some(name) = self.grant.iter().find(|name| self.revoke.contains(name)) {
            bail!("{name} is named by both --grant and --revoke");
        }
        let only_revokes = !self.revoke.is_empty() && self.grant.is_empty();
        let mut changes = Vec::new();
        if !only_revokes {
            helper::check_folder()?;
            changes.extend([group::group(), helper::program()?]);
            changes.extend(helper::systemd_is_running().then(helper::units).into_iter().flatten());
            if self.grant.is_empty() && user.uid != 0 {
                changes.push(group::grant(&user.name)?);
            }
        }
        let grants = |names: &[String]| -> Result<Vec<_>> {
            let names: std::collections::BTreeSet<_> = names.iter().collect();
            names.into_iter().map(|name| group::grant(name)).collect()
        };
        let made = changes.into_iter().chain(grants(&self.grant)?).filter_map(Change::make);
        let revoked = grants(&self.revoke)?.into_iter().filter_map(Change::unmake);
        if !self.carry_out(revoked.chain(made).collect())? && !self.dry_run {
            return Ok(false);
        }
        let offers_lsm = self.enable_lsm || !only_revokes;
        Ok(!offers_lsm || self.offer_lsm()? || !self.enable_lsm)
    }

    /// Whether the next boot has BPF LSM.
    fn offer_lsm(&self) -> Result<bool> {
        if let Err(error) = cerco_enforce_bpf::host::check_kernel(Backend::Lsm) {
            println!("\nNo boot option would turn BPF LSM on here: {error:#}.");
            return Ok(false);
        }
        let Some(modules) = cerco_linux::lsm::modules_without_bpf() else { return Ok(true) };
        println!("\nThis kernel has BPF LSM, which the strongest backend needs, but it is off.");
        let Some(option) = boot::option(&modules)? else {
            println!("Add lsm={modules},bpf to the kernel's command line, as its last lsm=.");
            return Ok(false);
        };
        if let Some(step) = option.make() {
            let may_ask = !self.yes && !self.dry_run && io::stdin().is_terminal();
            if !self.enable_lsm && !may_ask {
                println!("`sudo cerco setup --enable-lsm` turns it on for the next boot.");
                return Ok(false);
            }
            if !self.carry_out(vec![step])? {
                return Ok(false);
            }
        }
        println!("It will be on after the next boot.");
        Ok(true)
    }

    fn uninstall(&self) -> Result<bool> {
        let mut changes = boot::earlier();
        changes.extend(group::is_removable().then(group::group));
        changes.push(helper::program()?);
        changes.extend(helper::units());
        let steps = changes.into_iter().rev().filter_map(Change::unmake).collect();
        let is_done = self.carry_out(steps)?;
        println!("Traces and the signing key stay in /var/lib/cerco. Runs in progress go on.");
        Ok(is_done)
    }

    /// Shows the steps, asks, and takes them. False if they were left.
    fn carry_out(&self, steps: Vec<Step>) -> Result<bool> {
        if steps.is_empty() {
            println!("There is nothing to change.");
            return Ok(true);
        }
        steps.iter().for_each(|step| println!("{step}"));
        if self.dry_run || !(self.yes || agrees()?) {
            println!("These changes were not made.");
            return Ok(false);
        }
        steps.iter().try_for_each(Step::take)?;
        println!("Done.");
        Ok(true)
    }
}

fn agrees() -> Result<bool> {
    if !io::stdin().is_terminal() {
        say!("there is no terminal to ask on; add --yes to make these changes");
        return Ok(false);
    }
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
