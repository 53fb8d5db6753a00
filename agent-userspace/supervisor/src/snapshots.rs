//! A run's snapshots, and a dry run's own files.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use cerco_helper::{Helper, protocol};
use cerco_policy::Policy;
use cerco_workspace::{Fork, Options, Place, Progress, Session, Store};

use crate::connection::Connection;
use crate::load::load_policy;
use crate::request::Request;

/// How a run's files are saved.
pub struct Saving<'a> {
    /// The most bytes in a snapshot.
    pub limit: u64,
    /// For a dry run.
    pub fork: Option<Fork>,
    pub progress: Progress<'a>,
}

pub(crate) struct Snapshots {
    pub(crate) session: Session,
    pub(crate) notice: Option<String>,
    overlays: Vec<(PathBuf, OwnedFd)>,
    pub(crate) is_dry: bool,
}

impl Snapshots {
    /// Loads the policy, saves what that lets the run change, and forbids changing the rest.
    pub(crate) fn begin(
        connection: &Connection,
        request: &mut Request,
        saving: Saving<'_>,
    ) -> Result<(Arc<Policy>, Self)> {
        let (Saving { limit, fork, progress }, store) =
            (saving, Store::folder_of(&connection.user));
        let (id, name, audit) =
            (connection.id(), request.options.name.clone(), request.options.audit);
        let options = Options { store: &store, id, name, limit, audit, progress };
        let (policy, snapshots, has_more_rules);
        if let Some(mut fork) = fork {
            fork.prepare(&mut request.setting, &options)
                .context("nothing was run, because the dry run can't be set up")?;
            policy = load_policy(connection, request)?;
            request.options.before_move =
                fork.mover().map(|it| Arc::new(move |path: &_| it.prepare(path)) as _);
            let (overlays, notice) = (fork.overlays()?, Some(fork.notice()));
            let session = Session::begin_dry(fork, &options)?;
            request.setting.unchanged = session.cover((&policy, &[]), audit, progress)?;
            has_more_rules = !request.setting.unchanged.is_empty();
            snapshots = Self { session, notice, overlays, is_dry: true };
        } else {
            policy = load_policy(connection, request)?;
            let (session, unsaved) = Session::begin(&options, &policy, &request.setting).context(
                "nothing was run, because the files that it could change can't be saved; --no-snapshot does without that",
            )?;
            let notice = unsaved.first().map(|first| {
                let more = if unsaved.len() > 1 { format!(" and {} more", unsaved.len() - 1) } else { String::new() };
                format!("can't save {}{more}, so the run can't change that; see --snapshot-limit and --no-snapshot", Place::from(first))
            });
            (has_more_rules, request.setting.unsaved) = (notice.is_some(), unsaved);
            snapshots = Self { session, notice, overlays: Vec::new(), is_dry: false };
        }
        let reload = || Policy::load(&request.selection, &request.setting).map(Arc::new);
        Ok((if has_more_rules { reload()? } else { policy }, snapshots))
    }

    pub(crate) fn show_overlays_to(&self, helper: &Helper) -> Result<()> {
        self.overlays.iter().try_for_each(|(place, top)| {
            helper.call::<()>(protocol::Request::Overlay(place.into()), &[top.as_fd()]).map(drop)
        })
    }
}
