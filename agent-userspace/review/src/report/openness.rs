//! How much a policy leaves open, judged by requests that no rule would name.

use cerco_core::event::Resource;
use cerco_core::{Action, Protocol};
use cerco_policy::Policy;
use cerco_trace::{Run, unescape};
use serde::Serialize;

const UNNAMED: &str = "unnamed-7f3a9c";

/// The kinds of access that a policy leaves wide open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Openness {
    /// It lets any file in the home folder, or any at all, be read or changed.
    pub files: bool,
    /// It lets any host be reached, by name or by address.
    pub network: bool,
    /// It lets any program anywhere run.
    pub programs: bool,
    /// It lets the run execute files that it wrote.
    pub own_programs: bool,
}

impl Openness {
    pub(super) fn probe(text: &str, run: &Run) -> Option<Self> {
        let policy = Policy::from_bound(text, &run.agent, &run.user).ok()?;
        let allows =
            |action, resource| policy.decide(action, &resource, b"/usr/bin/unnamed", 0).allowed;
        let path = |folder: &str| unescape(&format!("{folder}/{UNNAMED}")).into_owned();
        let may = |action, folder: &str| allows(action, Resource::file(path(folder)));
        let may_run = |folder: &str| {
            allows(
                Action::Exec,
                Resource::Program {
                    context: Default::default(),
                    path: path(folder),
                    command: UNNAMED.into(),
                    arguments: vec![],
                },
            )
        };
        let may_reach = |host: String, port| {
            // An ordinary public address, so that a rule against private ranges doesn't apply.
            let (ip, protocol) = ([93, 184, 215, 14].into(), Protocol::Tcp);
            allows(
                Action::Connect,
                Resource::Endpoint { host, ip, port, protocol, same_run: false },
            )
        };
        let elsewhere = ["", &run.home];
        let writable = [
            &run.workspace,
            "/tmp",
            &format!("{}/target", run.workspace),
            &format!("{}/build", run.workspace),
        ];
        Some(Self {
            files: elsewhere
                .iter()
                .any(|folder| may(Action::Read, folder) || may(Action::Write, folder)),
            network: [443, 80].into_iter().any(|port| {
                may_reach(format!("{UNNAMED}.com"), port) || may_reach(String::new(), port)
            }),
            programs: elsewhere.into_iter().any(may_run),
            own_programs: writable
                .into_iter()
                .any(|folder| may(Action::Write, folder) && may_run(folder)),
        })
    }
}
