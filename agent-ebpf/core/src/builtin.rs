//! Refusals that no policy can lift.

macro_rules! builtins {
    ($($variant:ident, $id:literal, $reason:literal;)*) => {
        /// A refusal made by cerco itself. Zero is left free to mean "none" in the kernel.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Builtin {
            InternalError = 1,
            $($variant,)*
        }

        impl Builtin {
            /// Every built-in refusal.
            pub const ALL: &[Self] = &[Self::InternalError, $(Self::$variant,)*];

            /// The rule id under which it is recorded.
            pub const fn id(self) -> &'static str {
                match self {
                    Self::InternalError => "builtin:internal-error",
                    $(Self::$variant => concat!("builtin:", $id),)*
                }
            }

            /// A sentence that tells the user why.
            pub const fn reason(self) -> &'static str {
                match self {
                    Self::InternalError => "cerco could not judge this operation, so it refused.",
                    $(Self::$variant => $reason,)*
                }
            }
        }
    };
}

builtins! {
    Unnameable, "unnameable", "This file has no path on the host, or one longer than 4,096 bytes.";
    Move, "move", "The new name has other rights than the old one, so the file must be copied.";
    LinkOverRule, "link-over-rule", "A rule names something beneath this path, and a link here would hide it.";
    ArgumentLimit, "argument-limit", "A rule on arguments could apply, and they are too long to scan.";
    Cgroup, "cgroup", "A run can't leave its cgroup or change its limits.";
    OutsideProcess, "outside-process", "A run can't signal, trace or inspect a process outside it, or share its port.";
    Kernel, "kernel", "A run can't use bpf, load modules or change kernel settings.";
    RawSocket, "raw-socket", "A run can't use raw or packet sockets.";
    Protocol, "protocol", "A run can use only TCP, UDP, ping, Unix and netlink sockets.";
    Device, "device", "A run can't open a disk's devices, or make device nodes.";
    FileHandle, "file-handle", "A run can't open files by handle.";
    Mount, "mount", "A run can't change the host's mounts, or mount or snapshot a filesystem that gives files new names.";
    Terminal, "terminal", "A run can't type into the terminal.";
    Dashboard, "dashboard", "A run can't reach cerco's dashboard.";
    UnboundListen, "unbound-listen", "The policy depends on the port, so the socket must be bound before it listens.";
    ProxyOnly, "proxy-only", "This host has HTTP rules or a secret, or lies beyond a corporate proxy, so it is reached only through cerco's proxy.";
    Unmediated, "unmediated", "This backend can't judge this system call, so it refuses it.";
    Unsupported, "unsupported", "This backend can't judge 32-bit programs or a seccomp listener, and root's sandbox needs a user namespace. See `cerco doctor` for the lsm backend.";
    Unreadable, "unreadable", "This message is malformed, or could be read in more than one way.";
    Limit, "limit", "The run reached a resource limit.";
    Privileged, "privileged", "A run that was attached without root can't hold a root or set-id process.";
    Spelling, "spelling", "This filesystem may take this name for another, so rules can't judge it. Use the file's plain name.";
    Certificate, "certificate", "The server's certificate didn't pass against the trusted roots.";
    ProxyRefused, "proxy-refused", "The corporate proxy refused this connection, or its password.";
    Budget, "budget", "The budget is spent, or this request's cost can't be known.";
}

impl Builtin {
    /// The inverse of [`Self::id`].
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|builtin| builtin.id() == id)
    }
}
