//! The keys and values of the shared maps.

use bytemuck::{Pod, Zeroable};

use crate::Address;
use crate::machine::MAJORS;

/// How many runs there can be at once. Each has a slot, a number below this.
pub const MAX_RUNS: usize = 1024;
/// How many different cgroup depths can hold runs at once. They are the bytes of one word.
pub const LEVELS: usize = 8;
/// The most names that one run can bind to one address.
pub const MAX_NAMES: u32 = 64;
/// The kernel allows a program, four interpreters and one loader.
pub const MAX_STAGES: u32 = 8;

/// Bits of [`Run::flags`].
pub mod flag {
    /// What the policy denies is allowed, and recorded as would-deny.
    pub const AUDIT: u64 = 1;
    /// An operation whose record finds no room in the ring is denied.
    pub const DENY_ON_OVERFLOW: u64 = 1 << 1;
    /// During the start-up proof: deny everything, record nothing.
    pub const PROVING: u64 = 1 << 2;
    /// The programs log their internal errors.
    pub const VERBOSE: u64 = 1 << 3;
    /// The run has a mount namespace of its own, from which nothing propagates to the host.
    pub const OWN_MOUNTS: u64 = 1 << 4;
    /// The run is a container, which its runtime can enter.
    pub const CONTAINER: u64 = 1 << 5;
    /// The policy has HTTP rules, so all TCP to ports 80 and 443 goes through the proxy.
    pub const INSPECT_WEB: u64 = 1 << 6;
    /// An HTTP rule applies to every host, so an address with no name is inspected too.
    pub const INSPECT_ALL: u64 = 1 << 7;
    /// The run belongs to a user without root, and has no `no_new_privs`. A privileged task in it is
    /// killed, so that the user can neither choose its denials nor record what it does.
    pub const NO_PRIVILEGE: u64 = 1 << 8;
    /// The supervisor judges files and mounts, and only execs are confirmed here.
    pub const NO_HOOKS: u64 = 1 << 9;
    /// A person can be asked, so a connection that only lacks a permit goes to the proxy to wait.
    pub const ASKING: u64 = 1 << 10;
}

/// One run. The supervisor maps it into its own memory, so every field is one atomic word.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Run {
    /// The id of its cgroup, and that cgroup's depth.
    pub cgroup: u64,
    pub level: u64,
    pub slot: u64,
    /// A random number that `submit_record` and `update_marks` ask of their caller. 0 admits nobody.
    pub token: u64,
    pub flags: u64,
    pub marks: u64,
    /// The version of the table in force.
    pub version: u64,
    pub ring_size: u64,
    /// The dentry that is named `/`: the host's root, until a container's is known.
    pub root: u64,
    pub host_root: u64,
    /// The container's mount namespace.
    pub container_mounts: u64,
    /// A container's first process, stopped until the supervisor has set the container up.
    pub waiting: u64,
    /// [`Anchor::filter_bit`] of each anchor that isn't the root of its filesystem.
    pub subtree_filter: u64,
    /// The supervisor's namespaces. Pids are recorded as it sees them.
    pub host_mounts: u64,
    pub host_net: u64,
    pub pid_level: u64,
    /// The network namespace where the resolver and the proxy listen, and their ports.
    pub net_cookie: u64,
    pub resolver_port: u64,
    pub proxy_port: u64,
    /// A random number that keys what the hooks remember. Changing it makes them forget.
    pub secret: u64,
    /// The major numbers of the character devices that reach a disk's contents, a bit each.
    pub storage_devices: [u64; MAJORS / 64],
    /// Records that were lost, and when the first and last of the current gap were made.
    pub lost: u64,
    pub lost_denials: u64,
    pub first_loss: u64,
    pub last_loss: u64,
    pub internal_errors: u64,
    /// Operations denied during the start-up proof.
    pub proofs: u64,
}

/// The key of an [`Anchor`].
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct AnchorKey {
    pub slot: u64,
    /// The root of a mount.
    pub dentry: u64,
}

/// A mount through which files get their names.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Anchor {
    /// The kernel's `struct mount`, or 0 if names start here.
    pub mount: u64,
    /// The dentry that it covers. If the mount no longer does, it is gone.
    pub point: u64,
}

/// What a mount is to a run.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnchorRole {
    Mount,
    HostRoot,
    ContainerRoot,
}

impl Anchor {
    /// The bit of [`Run::subtree_filter`] that stands for a dentry's address.
    #[inline(always)]
    pub const fn filter_bit(dentry: u64) -> u64 {
        1 << (dentry.wrapping_mul(0x61c8_8647) >> 26 & 63)
    }
}

/// A name in a folder.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct MadeKey {
    /// The kernel's number for the filesystem, and the folder's inode number.
    pub device: u64,
    pub folder: u64,
    /// Padded with zeros.
    pub name: [u64; 32],
}

/// The run that made a name.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Maker {
    pub cgroup: u64,
    /// When an open began that makes it unless it exists. 0 once it is made.
    pub opened: u64,
}

/// A process, or with `stage` from 1, one stage of its exec.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ProcessKey {
    pub slot: u16,
    pub stage: u16,
    pub pid: u32,
}

/// The names of an address are numbered from 0, with no holes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BindingKey {
    pub slot: u16,
    pub index: u16,
    pub address: Address,
}

/// A host name that a run has looked up, kept under one of its addresses.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Binding {
    pub length: u8,
    /// Whether the host is reached only through the proxy.
    pub inspected: u8,
    pub host: [u8; 256],
}

/// The local end of a socket that was steered to the resolver or the proxy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct OriginKey {
    pub slot: u16,
    pub protocol: u16,
    pub port: u32,
    pub address: Address,
}

/// Who that socket belongs to, and where it meant to go.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Origin {
    pub started: u64,
    pub pid: u32,
    pub port: u16,
    /// One more than the index of the name that decided, or 0; and perhaps [`Self::UNDECIDED`].
    pub name: u16,
    pub address: Address,
}

impl Origin {
    /// Nothing permits the connection yet, and it is the proxy's to judge and to record.
    pub const UNDECIDED: u16 = 1 << 15;
}
