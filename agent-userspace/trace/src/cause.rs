//! What an event or a process is put down to, and the numbers under which that is stored.

/// Of an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    #[default]
    None,
    Call(u64),
    /// No call, where only a call should be the cause.
    Unexplained,
}

/// Whose a process is. Its children are theirs too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Owner {
    #[default]
    Nobody,
    /// It is the agent, or the agent started it for no call.
    Agent,
    /// The MCP server that has this place among the run's.
    Server(usize),
    Call(u64),
}

impl Cause {
    pub(crate) fn call(self) -> Option<u64> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    pub(crate) fn number(self) -> i64 {
        self.call().map_or(-i64::from(self == Self::Unexplained), |call| call as i64)
    }

    pub(crate) fn from_number(number: i64) -> Self {
        match number {
            0 => Self::None,
            1.. => Self::Call(number as u64),
            _ => Self::Unexplained,
        }
    }
}

impl Owner {
    /// That of its events, unless something nearer is known.
    pub(crate) fn cause(self) -> Cause {
        if let Self::Call(call) = self { Cause::Call(call) } else { Cause::None }
    }

    pub(crate) fn number(self) -> i64 {
        match self {
            Self::Nobody => 0,
            Self::Agent => -1,
            Self::Server(place) => -2 - place as i64,
            Self::Call(call) => call as i64,
        }
    }

    pub(crate) fn from_number(number: i64) -> Self {
        match number {
            0 => Self::Nobody,
            -1 => Self::Agent,
            1.. => Self::Call(number as u64),
            _ => Self::Server((-2 - number) as usize),
        }
    }
}
