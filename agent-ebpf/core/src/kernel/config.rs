//! Facts about the running kernel, fixed when the programs load.

use bytemuck::{Pod, Zeroable};

macro_rules! offsets {
    ($($name:ident: $path:literal,)*) => {
        /// Where the kernel keeps the fields that the programs read. Rust emits no CO-RE
        /// relocations, so the loader looks them up in the kernel's BTF.
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct Offsets {
            $(pub $name: u32,)*
        }

        impl Offsets {
            /// Asks `find` for each `struct.field.field`.
            pub fn resolve<E>(mut find: impl FnMut(&str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: find($path)?,)* })
            }
        }
    };
}

offsets! {
    task_flags: "task_struct.flags",
    task_state: "task_struct.__state",
    task_preemptions: "task_struct.nivcsw",
    task_execs: "task_struct.self_exec_id",
    task_tid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_pid: "task_struct.thread_pid",
    task_pid_links: "task_struct.pid_links",
    task_leader: "task_struct.group_leader",
    task_started: "task_struct.start_boottime",
    task_cred: "task_struct.cred",
    task_real_cred: "task_struct.real_cred",
    task_mm: "task_struct.mm",
    task_fs: "task_struct.fs",
    task_files: "task_struct.files",
    task_namespaces: "task_struct.nsproxy",
    task_cgroups: "task_struct.cgroups",
    task_signal: "task_struct.signal",
    task_exit_code: "task_struct.exit_code",
    cred_uid: "cred.uid",
    cred_euid: "cred.euid",
    cred_suid: "cred.suid",
    cred_gid: "cred.gid",
    cred_egid: "cred.egid",
    signal_live: "signal_struct.live",
    signal_exit_code: "signal_struct.group_exit_code",
    pid_level: "pid.level",
    pid_tasks: "pid.tasks",
    pid_numbers: "pid.numbers",
    mm_program: "mm_struct.exe_file",
    mm_code_start: "mm_struct.start_code",
    mm_arguments_start: "mm_struct.arg_start",
    mm_arguments_end: "mm_struct.arg_end",
    fs_folder: "fs_struct.pwd",
    fs_root: "fs_struct.root",
    files_table: "files_struct.fdt",
    table_files: "fdtable.fd",
    namespaces_mount: "nsproxy.mnt_ns",
    namespaces_net: "nsproxy.net_ns",
    user_namespace_level: "user_namespace.level",
    cgroups_unified: "css_set.dfl_cgrp",
    cgroup_level: "cgroup.level",
    cgroup_ancestors: "cgroup.ancestors",
    cgroup_node: "cgroup.kn",
    node_private: "kernfs_node.priv",
    inode_private: "inode.i_private",
    node_id: "kernfs_node.id",
    file_path: "file.f_path",
    file_inode: "file.f_inode",
    file_flags: "file.f_flags",
    file_mode: "file.f_mode",
    file_private: "file.private_data",
    terminal_file_terminal: "tty_file_private.tty",
    terminal_peer: "tty_struct.link",
    terminal_private: "tty_struct.driver_data",
    path_mount: "path.mnt",
    path_dentry: "path.dentry",
    dentry_sequence: "dentry.d_seq",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_name_length: "dentry.d_name.len",
    dentry_hash: "dentry.d_name.hash",
    dentry_inode: "dentry.d_inode",
    dentry_filesystem: "dentry.d_sb",
    inode_number: "inode.i_ino",
    inode_mode: "inode.i_mode",
    inode_flags: "inode.i_flags",
    inode_links: "inode.i_nlink",
    inode_size: "inode.i_size",
    inode_device: "inode.i_rdev",
    proc_inode_inode: "proc_inode.vfs_inode",
    proc_inode_pid: "proc_inode.pid",
    filesystem_magic: "super_block.s_magic",
    filesystem_device: "super_block.s_dev",
    filesystem_flags: "super_block.s_flags",
    filesystem_type: "super_block.s_type",
    filesystem_root: "super_block.s_root",
    mount_public: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",
    mount_master: "mount.mnt_master",
    mount_namespace: "mount.mnt_ns",
    context_type: "fs_context.fs_type",
    type_name: "file_system_type.name",
    attributes_valid: "iattr.ia_valid",
    exec_file: "linux_binprm.file",
    exec_count: "linux_binprm.argc",
    exec_strings: "linux_binprm.p",
    exec_filename: "linux_binprm.filename",
    exec_interpreter: "linux_binprm.interp",
    exec_descriptor_path: "linux_binprm.fdpath",
    socket_sock: "socket.sk",
    sock_family: "sock_common.skc_family",
    sock_port: "sock_common.skc_num",
    sock_address_v4: "sock_common.skc_rcv_saddr",
    sock_address_v6: "sock_common.skc_v6_rcv_saddr",
    sock_net: "sock_common.skc_net",
    sock_protocol: "sock.sk_protocol",
    sock_cgroup: "sock.sk_cgrp_data.cgroup",
    sock_user_timeout: "inet_connection_sock.icsk_user_timeout",
    unix_path: "unix_sock.path",
    unix_address: "unix_sock.addr",
    unix_peer: "unix_sock.peer",
    unix_address_length: "unix_address.len",
    unix_address_name: "unix_address.name",
}

/// The fields of a dentry or a mount that a walk needs lie within this many bytes of its start.
pub const HEAD: usize = 48;

/// System call numbers that have a [`Syscall`], per ABI.
pub const SYSCALLS: usize = 512;

/// What a hook needs to know about the system call that it runs in.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syscall {
    Other,
    /// The flags are argument 1.
    Open,
    /// The flags are argument 2.
    OpenAt,
    /// Argument 2 points at the flags.
    OpenAt2,
    Creat,
    Mknod,
    /// The arguments are argument 1.
    Exec,
    /// The arguments are argument 2.
    ExecAt,
    /// Makes namespaces.
    Unshare,
    Mount,
    Send,
    Ioctl,
    Kill,
    OpenByHandle,
    FileSetattr,
    /// Uses the kernel's keyrings.
    Keys,
    /// Changes the whole machine, so a refusal of its capability is worth recording.
    Administer,
}

/// What the loader writes into the programs' read-only data.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    /// The address of the kernel's count of renames, or 0 if it isn't known.
    pub rename_count: u64,
    pub offsets: Offsets,
    /// In `pt_regs`: the call's number.
    pub register_number: u32,
    /// In `pt_regs`: arguments 0 to 2 of a native call, and from index 4 of a 32-bit call.
    pub register_arguments: [u32; 8],
    /// The word in `task_struct`, and its bit, that mark a 32-bit call.
    pub compat_word: u32,
    pub compat_bit: u32,
    /// Hook arguments whose position depends on the kernel and the backend.
    pub setattr_dentry: u32,
    pub mmap_protection: u32,
    /// `O_TMPFILE` without `O_DIRECTORY`.
    pub tmpfile_flag: u32,
    /// A [`Syscall`] per native number, then per 32-bit number.
    pub syscalls: [u8; 2 * SYSCALLS],
}
