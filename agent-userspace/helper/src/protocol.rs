//! All that the helper can be asked. Each request is answered with what its comment says, or else
//! with `()`.
//!
//! The caller first sends its build id, which must be the helper's own, and then [`Hello`].

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};

use cerco_core::Protocol;
use cerco_enforce::{Backend, Datagram, ExecStage, MadeName};
use cerco_enforce_bpf::Ticket;
use cerco_linux::{Ids, Limits};
use cerco_trace::Fingerprints;
use serde::{Deserialize, Serialize};

/// The argument of a helper that has only its caller's rights.
pub(crate) const OWN: &str = "--own";

/// The socket in a run's folder that takes an operator's orders.
pub const CONTROL_SOCKET: &str = "control";
/// The socket in a run's folder at which the run hears of its denials.
pub const AGENT_SOCKET: &str = "agent";
/// The file in a run's folder with the certificates that the run must trust.
pub const CERTIFICATES: &str = "ca.pem";

/// Answered with a [`Welcome`], and a pipe for the helper's messages.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub verbose: bool,
    /// Refused unless the caller is root, came through sudo, or has a helper with its own rights.
    pub choices: Option<Choices>,
}

/// What only root may choose.
#[derive(Serialize, Deserialize)]
pub struct Choices {
    /// Whose run it is, if the caller is root.
    pub user: Ids,
    pub trace: OsString,
    pub state: OsString,
    pub runtime: OsString,
    /// Cgroups to remove at the end, in this order.
    pub made: Vec<OsString>,
}

/// What the helper has chosen.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Of the one run that this helper serves.
    pub id: String,
    /// The traces of the runs in progress, which no new run may reach.
    pub traces: Vec<OsString>,
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Takes a cgroup and a place in the maps, in place of any earlier one. Nothing is enforced yet.
    /// Gives a [`Prepared`], or else why the backend is unavailable.
    Prepare(Plan),
    SetTable(#[serde(with = "cerco_core::words")] Vec<u32>),
    /// Sends more through the proxy: all of ports 80 and 443, or every connection.
    Inspect {
        web: bool,
        all: bool,
    },
    /// Has a connection that only lacks a permit wait at the proxy, or no longer.
    SetAsking(bool),
    /// Comes with the top of an overlay that a dry run has at this place. Its files are named as if
    /// the host had it there.
    Overlay(OsString),
    /// Puts the cgroup under the table.
    Arm,
    /// Moves a process of the caller's into a new run.
    Admit(u32),
    /// Gives the number of denials during the proof, as a `u64`.
    EndProof(u32),
    /// Gives a channel for [`NetworkRequest`]s.
    OpenNetwork,
    /// Names files as the container around this process does. Unless it has the host's root, gives
    /// its [`Settings`], and a channel to a resolver and proxy process in its network.
    EnterContainer(u32),
    /// Sends the run's traffic to these loopback ports, and publishes the proxy's certificates.
    Steer {
        resolver: u16,
        proxy: u16,
        certificates: Option<Vec<u8>>,
    },
    /// Starts the recorder. Gives a channel to it, and the listening [`CONTROL_SOCKET`].
    Record {
        secrets: Fingerprints,
        supervisor: u32,
    },
    /// Reads the mounts again.
    LearnMounts,
    /// Gives the first process of a container, if the kernel has stopped one for us.
    TakeWaitingProcess,
    /// Gives how often the kernel has skipped a hook since the last time, as a `u64`.
    Check,
    /// Lifts the rules from an attached cgroup, or ends the processes of a new one.
    End,
    /// Gives the run's [`MadeName`]s.
    Made,
    /// Adds to them. It changes only what the run's own rules say.
    Adopt(Vec<MadeName>),
    ExpectExec(u32, Vec<ExecStage>),
    /// Gives whether the process may go on.
    ConfirmExec(u32),
    /// Gives an error number.
    Send(Datagram),
    /// Sends `SIGCONT` to a process, or to a group if negative. Only for root.
    Continue(i32),
    /// Ends a run of the caller's that has lost its supervisor.
    StopOrphan(String),
}

/// What a run is to be.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub backend: Backend,
    pub target: Target,
    pub audit: bool,
    pub deny_on_overflow: bool,
    pub ring_size: u32,
}

/// The cgroup to guard.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    New(Limits),
    /// The one whose descriptor comes with the request.
    Existing {
        container: bool,
    },
}

/// What a run has been given.
#[derive(Serialize, Deserialize)]
pub enum Prepared {
    /// Comes with the two programs of a `RunHandle`, and the two controls of the cgroup.
    InKernel { cgroup: OsString, ticket: Ticket },
    /// Comes with the two descriptors of a `MemoryRing`. It has a cgroup only for its limits.
    Rootless { cgroup: Option<OsString> },
}

/// The files that say how names are looked up.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub resolv_conf: String,
    pub hosts: String,
}

/// From the resolver and the proxy.
#[derive(Serialize, Deserialize)]
pub enum NetworkRequest {
    Bind {
        address: IpAddr,
        name: String,
        inspected: bool,
    },
    /// Gives an `Option` of [`cerco_enforce_bpf::Steered`].
    Origin(Protocol, SocketAddr),
}
