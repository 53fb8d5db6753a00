//! The kinds of operation that are judged and recorded.

/// What a process tried to do. The first [`Action::COMPILED`] have tables.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    Read,
    Write,
    Create,
    Delete,
    SetAttributes,
    Exec,
    Connect,
    ConnectUnix,
    Listen,
    /// Judged by Cedar itself, in the proxy.
    Http,
    /// A name lookup.
    Resolve,
    /// Something no policy can speak of: a built-in refusal, or a limit that was hit.
    System,
    /// A model's call of a tool, judged by Cedar in the proxy. Traces hold these numbers, so it is last.
    Tool,
}

impl Action {
    /// How many actions have tables.
    pub const COMPILED: usize = 9;

    /// Every action, at the index of its number.
    pub const ALL: [Self; 13] = [
        Self::Read,
        Self::Write,
        Self::Create,
        Self::Delete,
        Self::SetAttributes,
        Self::Exec,
        Self::Connect,
        Self::ConnectUnix,
        Self::Listen,
        Self::Http,
        Self::Resolve,
        Self::System,
        Self::Tool,
    ];

    /// The name used in policies and traces.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Create => "create",
            Self::Delete => "delete",
            Self::SetAttributes => "setAttributes",
            Self::Exec => "exec",
            Self::Connect => "connect",
            Self::ConnectUnix => "connectUnix",
            Self::Listen => "listen",
            Self::Http => "http",
            Self::Resolve => "resolve",
            Self::System => "system",
            Self::Tool => "tool",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name() == name)
    }
}

/// The transport of an endpoint.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
}

impl Protocol {
    /// Every protocol, at the index of its number.
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Icmp];

    /// The name used in policies and traces.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Icmp => "icmp",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.name() == name)
    }
}
