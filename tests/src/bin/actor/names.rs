//! The names that scripts and answers use for the kernel's numbers.

use std::io;

macro_rules! table {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name as i64)),*] };
}

type Table = &'static [(&'static str, i64)];

const CALLS: Table = table! {
    SYS_accept SYS_acct SYS_add_key SYS_bind SYS_bpf SYS_chdir SYS_chroot SYS_clone SYS_clone3
    SYS_close SYS_connect SYS_delete_module SYS_dup3 SYS_execve SYS_execveat SYS_faccessat
    SYS_fallocate SYS_fanotify_init SYS_fchdir SYS_fchmod SYS_fchmodat SYS_fchown SYS_fchownat
    SYS_fcntl SYS_finit_module SYS_fremovexattr SYS_fsconfig SYS_fsetxattr SYS_fsmount SYS_fsopen
    SYS_fspick SYS_ftruncate SYS_getpid SYS_getppid SYS_getuid SYS_init_module SYS_ioctl SYS_keyctl
    SYS_kill SYS_linkat SYS_listen SYS_lremovexattr SYS_lsetxattr SYS_memfd_create SYS_mkdirat
    SYS_mknodat SYS_mmap SYS_mount SYS_mount_setattr SYS_move_mount SYS_mprotect SYS_mq_open
    SYS_msgctl SYS_msgget SYS_msgsnd SYS_name_to_handle_at SYS_newfstatat SYS_open_by_handle_at
    SYS_open_tree SYS_openat SYS_openat2 SYS_perf_event_open SYS_pidfd_getfd SYS_pidfd_open
    SYS_pidfd_send_signal SYS_pivot_root SYS_prctl SYS_prlimit64 SYS_process_vm_readv SYS_ptrace
    SYS_readlinkat SYS_removexattr SYS_renameat SYS_renameat2 SYS_rt_sigqueueinfo SYS_semctl
    SYS_semget SYS_sendto SYS_setdomainname SYS_sethostname SYS_setns SYS_setsid SYS_setuid
    SYS_setxattr SYS_shmat SYS_shmctl SYS_shmget SYS_shutdown SYS_socket SYS_socketpair
    SYS_symlinkat SYS_tgkill SYS_tkill SYS_truncate SYS_umask SYS_umount2 SYS_unlinkat SYS_unshare
    SYS_utimensat SYS_setsockopt
};

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: Table = table! {
    SYS_access SYS_chmod SYS_chown SYS_creat SYS_dup2 SYS_futimesat SYS_ioperm SYS_lchown SYS_link
    SYS_mkdir SYS_mknod SYS_open SYS_readlink SYS_rename SYS_rmdir SYS_stat SYS_symlink SYS_unlink
    SYS_utime SYS_utimes
};
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: Table = &[];

const CONSTANTS: Table = table! {
    AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_UNIX AF_VSOCK AT_EMPTY_PATH AT_FDCWD AT_REMOVEDIR
    AT_SYMLINK_FOLLOW CLONE_NEWCGROUP CLONE_NEWNET CLONE_NEWNS CLONE_NEWPID CLONE_NEWUSER
    IPC_CREAT IPC_NOWAIT IPC_RMID
    FS_IOC_SETFLAGS FSCONFIG_CMD_CREATE FSCONFIG_SET_STRING IPPROTO_ICMP IPPROTO_MPTCP IPPROTO_RAW
    IPPROTO_UDPLITE MAP_PRIVATE MAP_SHARED MNT_DETACH MOVE_MOUNT_F_EMPTY_PATH MS_BIND MS_MOVE MS_PRIVATE
    MS_RDONLY MS_REC MS_REMOUNT O_APPEND O_CLOEXEC O_CREAT O_DIRECTORY O_EXCL O_NOCTTY O_NOFOLLOW
    O_NONBLOCK O_PATH O_RDONLY O_RDWR O_TMPFILE O_TRUNC O_WRONLY OPEN_TREE_CLONE PR_SET_NAME PROT_EXEC
    PROT_READ PTRACE_ATTACH PTRACE_SEIZE R_OK RENAME_EXCHANGE RENAME_NOREPLACE RLIMIT_NOFILE S_IFBLK
    S_IFCHR S_IFIFO S_IFREG SIGCHLD SIGCONT SIGKILL SIGSTOP SIGTERM SIGURG SOCK_DGRAM SOCK_RAW
    SOCK_SEQPACKET SOCK_STREAM TIOCSCTTY TIOCSTI
};

const ERRNOS: Table = table! {
    E2BIG EACCES EADDRINUSE EAFNOSUPPORT EAGAIN EBADF EBUSY ECONNREFUSED ECONNRESET EEXIST EFAULT
    EINTR EINVAL EIO EISDIR ELOOP ENAMETOOLONG ENODATA ENODEV ENOENT ENOEXEC ENOKEY ENOMEM ENOSPC ENOSYS
    ENOTDIR ENOTEMPTY ENOTTY ENXIO EOPNOTSUPP EPERM EPIPE EPROTONOSUPPORT EROFS ESRCH ETXTBSY EXDEV
};

/// A system call, by name or number.
pub(crate) fn call(name: &str) -> i64 {
    let known =
        CALLS.iter().chain(OLDER_CALLS).find(|(known, _)| known.strip_prefix("SYS_") == Some(name));
    let number = known.map(|&(_, number)| number).or_else(|| name.parse().ok());
    number.unwrap_or_else(|| panic!("no operation is called {name}"))
}

pub(crate) fn constant(name: &str) -> Option<i64> {
    CONSTANTS.iter().find(|(known, _)| *known == name).map(|&(_, number)| number)
}

pub(crate) fn errno(error: &io::Error) -> String {
    let code = error.raw_os_error().map(i64::from);
    let known = ERRNOS.iter().find(|&&(_, number)| Some(number) == code);
    known.map_or_else(|| error.to_string(), |(name, _)| (*name).to_owned())
}
