//! `cerco allow`: what an answer to a question does, by hand.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cerco_core::Action;
use cerco_core::event::Verdict;
use cerco_linux::User;
use cerco_policy::{HostMounts, Policy};
use cerco_project::{Grant, show, typed};
use cerco_supervisor::control::{self, Order};
use cerco_trace::{Filter, Run, Status, Trace, escape, printable, unescape};
use cerco_workspace::Store;

use crate::messages::say;
use crate::policy::{Caller, PolicyArgs};
use crate::trace::DbArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An id, the start of one, a name, or `last`
    run: String,
    /// A host as for --allow-host, a file or folder, or the number of a denied event
    #[arg(value_name = "HOST|PATH|SEQ", required = true)]
    targets: Vec<String>,
    /// Keep it in the project's cerco.toml too; this also works once the run has ended
    #[arg(long)]
    save: bool,
    /// It is a path to read and run [the default, unless the run was denied only changes there]
    #[arg(long)]
    read: bool,
    /// It is a path to read, run and change
    #[arg(long, conflicts_with = "read")]
    write: bool,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(crate) fn run(self, user: &User) -> Result<ExitCode> {
        let ((trace, run), caller) = (self.db.find(&self.run)?, Caller::of(user)?);
        let orders = self.targets.iter().map(|target| self.orders(target, &trace, &run, &caller));
        let (orders, id) = (orders.collect::<Result<Vec<_>>>()?.concat(), &run.id);
        let has_ended = run.sealed || run.status == Status::Interrupted;
        ensure!(
            self.save || !has_ended,
            "run {id} has ended; --save keeps it for the project's next runs"
        );
        for order in orders {
            let reply = match &order {
                Order::Grant { grant, .. } if has_ended => {
                    user.does(|| save(grant, &run, user))?.map_err(|error| format!("{error:#}"))
                }
                _ => control::send(id, order.clone())?,
            };
            match (reply, order) {
                (Ok(rule), Order::Allow { .. }) => {
                    println!("{}", rule.trim_end());
                    say!(
                        "run {id} has this rule until it ends; put it in a policy file to keep it"
                    );
                }
                (Ok(text), _) => say!("run {id} {text}"),
                (Err(refusal), _) => {
                    say!("{refusal}");
                    return Ok(ExitCode::FAILURE);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn orders(
        &self,
        target: &str,
        trace: &Trace,
        run: &Run,
        caller: &Caller,
    ) -> Result<Vec<Order>> {
        let is_path = self.read || self.write || is_path(target, caller)?;
        let grants = match target.trim_start_matches('#').parse() {
            _ if is_path => vec![self.path(target, trace, run, caller)?],
            Ok(seq) if !self.save => return Ok(vec![Order::Allow { seq }]),
            Ok(seq) => vec![denied(seq, trace, run, caller)?],
            Err(_) => {
                let hosts = typed::hosts(target);
                hosts.iter().try_for_each(|host| cerco_policy::check_host(host))?;
                hosts.into_iter().map(Grant::Host).collect()
            }
        };
        Ok(grants.into_iter().map(|grant| Order::Grant { grant, save: self.save }).collect())
    }

    fn path(&self, target: &str, trace: &Trace, run: &Run, caller: &Caller) -> Result<Grant> {
        ensure!(!target.is_empty(), "the path is empty");
        let named = typed::place(target.as_ref(), &caller.folder, &caller.home);
        let path =
            if named.is_absolute() { HostMounts::read()?.real_path(&named) } else { named.clone() };
        // The run may have put the link there, and asked to be let in.
        let workspace = workspace_of(run);
        ensure!(
            !named.starts_with(&workspace)
                || path.starts_with(&workspace)
                || named.iter().any(|it| it == ".."),
            "{} leads out of the workspace through a link, to {}; if you mean that, name it",
            show(&named),
            show(&path)
        );
        let [reads, changes] = denials_in(&path, trace, run)?;
        if self.write || !path.is_absolute() || (!self.read && changes && !reads) {
            return Ok(Grant::Write(path));
        }
        ensure!(path.exists(), "there is no {}; --write lets the run make it", show(&path));
        if changes && !self.read {
            say!("the run was denied changes there too; --write allows those");
        }
        Ok(Grant::Read(path))
    }
}

fn workspace_of(run: &Run) -> PathBuf {
    std::ffi::OsStr::from_bytes(&unescape(&run.workspace)).into()
}

/// A word that could be either is refused, since a run can make a file with a host's name.
fn is_path(target: &str, caller: &Caller) -> Result<bool> {
    if target.starts_with(['/', '~', '.']) || target.ends_with(':') {
        return Ok(true);
    }
    let is_there =
        target.parse::<u64>().is_err() && caller.folder.join(target).symlink_metadata().is_ok();
    let is_host = typed::hosts(target).iter().all(|host| cerco_policy::check_host(host).is_ok());
    let shown = printable(target.as_bytes());
    ensure!(
        !(is_there && is_host && !target.contains('/')),
        "{shown} is both a host's name and a file's; write ./{shown} or https://{shown}"
    );
    let first = target.split('/').next().unwrap_or_default();
    Ok(is_there || (first != target && !first.contains(['.', ':'])))
}

/// Whether the run lacked a permit to read at or beneath `path`, and whether to change anything there.
fn denials_in(path: &Path, trace: &Trace, run: &Run) -> Result<[bool; 2]> {
    let stored = escape(path.as_os_str().as_bytes()).into_owned();
    let filter = Filter {
        decisions: vec![Verdict::Deny],
        resource: Some(stored.clone()),
        unpermitted: true,
        ..Filter::default()
    };
    let mut found = [false; 2];
    for event in trace.events(run, &filter) {
        let event = event?;
        if event.path().is_some_and(|it| Path::new(it).starts_with(&stored)) {
            found[usize::from(!matches!(event.ruling.action, Action::Read | Action::Exec))] = true;
        }
    }
    Ok(found)
}

/// The setting that permits what the event `seq` was denied.
fn denied(seq: u64, trace: &Trace, run: &Run, caller: &Caller) -> Result<Grant> {
    let event = trace.event(run, seq)?;
    ensure!(event.ruling.decision != Verdict::Allow, "event {seq} was allowed");
    if let Some(rule) = event.ruling.rules.first() {
        bail!(
            "the rule {} forbids this, and a forbid beats any permit",
            printable(rule.as_bytes())
        );
    }
    cerco_supervisor::grant_for(event.ruling.action, &event.target(), &caller.home.canonicalize()?)
        .with_context(|| {
            format!("cerco.toml has no setting as narrow as event {seq}; name a host or a path")
        })
}

/// Saves `grant` for the project of a run that has ended, if the next run could start with it.
fn save(grant: &Grant, run: &Run, user: &User) -> Result<String> {
    // A dry run may have worked in a copy.
    let store = Store::existing(&Store::folder_of(user))?;
    let record = store.map(|store| store.record(&run.id)).transpose()?.flatten();
    let folder = record.map_or_else(|| workspace_of(run), |it| it.workspace.to_path_buf());
    let caller = Caller { folder, command: Some(run.agent.clone()), ..Caller::of(user)? };
    let defaults = PolicyArgs::default();
    let project = defaults.project(&caller)?;
    let (mut selection, setting) = defaults.resolve(&caller, Some(&project))?;
    grant.add_to(&mut selection);
    Policy::load(&selection, &setting)?;
    let file = project.keep(grant)?;
    Ok(format!("has ended; later runs may {}, as saved in {}", grant.describe(), show(&file)))
}
