//! The process that serves a run's resolver and proxy.
//!
//! It parses whatever the run and its servers send. So it is a program of its own, which is never
//! root, has no capability, and can open no file and start no program.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, bail};
use cerco_core::Protocol;
use cerco_enforce::{Asker, RunState};
use cerco_enforce_bpf::{RunHandle, Steered, Ticket};
use cerco_enforce_seccomp::Dashboards;
use cerco_helper::protocol::NetworkRequest;
use cerco_linux::{Answer, Channel, Descriptors, User, confine, role};
use cerco_net::{Config, Kernel, Network, Origin, ResolvConf};
use cerco_policy::Policy;
use serde::{Deserialize, Serialize};

use crate::accounts::RemoteAccounts;
use crate::logins::RemoteKeeper;

/// From the supervisor, which sends a `&Policy`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request<P> {
    /// Comes with a channel to the helper, and the programs of a [`RunHandle`]. Gives [`Listening`].
    Start {
        policy: P,
        version: u32,
        config: Box<Config>,
        ticket: Ticket,
        verbose: bool,
    },
    /// Comes with a channel to whoever keeps the agents' logins.
    KeepLogins,
    /// Comes with the two channels of [`RemoteAccounts`].
    KeepAccounts,
    /// Fails unless this policy could take the place of the one in force.
    Check(P),
    /// Puts the policy that was checked last in force, as this version.
    UseChecked(u32),
    Follow(ResolvConf),
    /// Comes with the channel of an [`Asker`] when a person arrives, and with none when they leave.
    Ask,
    /// Passes on what the run sent last, and stops.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listening {
    pub(crate) resolver: u16,
    pub(crate) proxy: u16,
    pub(crate) certificates: Option<Vec<u8>>,
}

/// The run, as its resolver and proxy see it.
struct Shared {
    helper: Channel,
    handle: RunHandle,
    dashboards: Arc<Dashboards>,
    policy: RwLock<(Arc<Policy>, u32)>,
}

/// The whole life of the process. Its arguments are the ids that it takes if it starts as root.
pub fn main(arguments: &[String]) -> Result<ExitCode> {
    let [uid, gid] = arguments else { bail!("this is only for cerco itself to start") };
    let supervisor = role::enter(role::NETWORK)?;
    User::switch_to((uid.parse()?, gid.parse()?), &[])?;
    let dashboards = Arc::new(Dashboards::open());
    confine::to_network()?;
    let (mut serving, mut checked) = (None, None);
    while supervisor
        .serve(|request, descriptors| {
            answer(&mut serving, &mut checked, &dashboards, request, descriptors)
        })
        .is_ok()
    {}
    Ok(ExitCode::SUCCESS)
}

fn answer(
    serving: &mut Option<(Network, Arc<Shared>)>,
    checked: &mut Option<Policy>,
    dashboards: &Arc<Dashboards>,
    request: Request<Policy>,
    descriptors: Descriptors,
) -> Result<Answer> {
    let current = || serving.as_ref().context("the proxy hasn't started");
    match request {
        Request::Start { policy, version, config, ticket, verbose } => {
            if verbose {
                log::set_max_level(log::LevelFilter::Debug);
            }
            let [helper, submit_record, update_marks] = descriptors.take()?;
            let handle = RunHandle::new(ticket, [submit_record, update_marks]);
            let policy = RwLock::new((policy.into(), version));
            let dashboards = Arc::clone(dashboards);
            let shared = Arc::new(Shared { helper: helper.into(), handle, dashboards, policy });
            let (network, _) =
                serving.insert((Network::start(Arc::clone(&shared) as _, *config)?, shared));
            let certificates = network.ca_bundle().map(Vec::from);
            Answer::of(Listening {
                resolver: network.dns_port(),
                proxy: network.proxy_port(),
                certificates,
            })
        }
        Request::KeepLogins => {
            let [keeper] = descriptors.take()?;
            current()?.0.keep_logins_with(RemoteKeeper(keeper.into()));
            Answer::of(())
        }
        Request::KeepAccounts => {
            current()?.0.keep_accounts_with(RemoteAccounts(descriptors.take()?.map(Channel::from)));
            Answer::of(())
        }
        Request::Check(policy) => {
            *checked = None;
            current()?.0.check_policy(&policy)?;
            *checked = Some(policy);
            Answer::of(())
        }
        Request::Follow(resolv_conf) => {
            current()?.0.follow(resolv_conf);
            Answer::of(())
        }
        Request::Ask => {
            current()?.0.ask_through(descriptors.0.into_iter().next().map(Asker::from));
            Answer::of(())
        }
        Request::UseChecked(version) => {
            let (network, shared) = current()?;
            let policy = checked.take().context("no policy has been checked")?;
            *shared.policy.write().unwrap_or_else(PoisonError::into_inner) =
                (policy.into(), version);
            Answer::of(network.rebind()?)
        }
        Request::Stop => {
            *serving = None;
            Answer::of(())
        }
    }
}

impl Kernel for Shared {
    fn policy(&self) -> (Arc<Policy>, u32) {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn state(&self) -> &dyn RunState {
        &self.handle
    }

    fn bind(&self, address: IpAddr, name: &str, inspected: bool) -> io::Result<()> {
        let request = NetworkRequest::Bind { address, name: name.to_owned(), inspected };
        self.helper.ask(&request).map_err(io::Error::other)
    }

    fn origin(&self, protocol: Protocol, peer: SocketAddr) -> Option<Origin> {
        let steered: Option<Steered> =
            self.helper.ask(&NetworkRequest::Origin(protocol, peer)).ok()?;
        let Steered { process, program, destination, host, is_decided } = steered?;
        Some(Origin { process, program, destination, host, is_decided, once: None })
    }

    fn is_dashboard(&self, to: SocketAddr) -> bool {
        self.dashboards.is_at(to)
    }
}
