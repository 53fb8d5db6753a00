//! What the programs must be told about this kernel and this architecture.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};
use cerco_core::kernel::{Config, HEAD, Offsets, SYSCALLS, Syscall};

use super::btf::Btf;
use super::hooks::Attachment;

pub(crate) fn describe_kernel(btf: &Btf, attachment: Option<Attachment>) -> Result<Config> {
    let offsets = Offsets::resolve(|path| btf.offset(path))?;
    let Offsets {
        dentry_sequence,
        dentry_parent,
        dentry_hash,
        dentry_name,
        mount_root,
        mount_parent,
        mount_point,
        ..
    } = offsets;
    ensure!(
        [
            dentry_sequence,
            dentry_parent,
            dentry_hash,
            dentry_name,
            mount_root,
            mount_parent,
            mount_point
        ]
        .iter()
        .all(|&offset| offset as usize + 8 <= HEAD),
        "this kernel lays out its dentries or mounts in a way that cerco doesn't know"
    );
    let mut config = Config { offsets, ..bytemuck::Zeroable::zeroed() };
    config.tmpfile_flag = (libc::O_TMPFILE & !libc::O_DIRECTORY) as u32;
    if let Some(attachment) = attachment {
        config.rename_count = symbol("rename_lock").unwrap_or(0);
        config.setattr_dentry = btf.parameter(&attachment.function("inode_setattr"), "dentry")?;
        config.mmap_protection = btf.parameter(&attachment.function("mmap_file"), "prot")?;
    }
    architecture::describe(btf, &mut config)?;
    let (native, compat) = config.syscalls.split_at_mut(SYSCALLS);
    for (table, own) in
        [(native, [NATIVE, architecture::NATIVE]), (compat, [architecture::COMPAT, &[]])]
    {
        for &(role, numbers) in [COMMON].iter().chain(&own).copied().flatten() {
            numbers.iter().for_each(|&number| table[number as usize] = role as u8);
        }
    }
    Ok(config)
}

/// The address of a kernel variable. Some kernels list only functions, or hide all addresses.
fn symbol(name: &str) -> Option<u64> {
    let symbols = BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms").ok()?);
    let line = symbols
        .lines()
        .map_while(Result::ok)
        .find(|line| line.strip_suffix(name).is_some_and(|rest| rest.ends_with(' ')))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

type Roles = &'static [(Syscall, &'static [libc::c_long])];

/// From 424 on, every ABI numbers its calls alike.
const COMMON: Roles = &[
    (Syscall::Mount, &[428, 429, 430, 431, 432, 433, 442, 467]),
    (Syscall::Unshare, &[435]),
    (Syscall::OpenAt2, &[437]),
    (Syscall::FileSetattr, &[469]),
];

const NATIVE: Roles = &[
    (Syscall::OpenAt, &[libc::SYS_openat]),
    (Syscall::Mknod, &[libc::SYS_mknodat]),
    (Syscall::Exec, &[libc::SYS_execve]),
    (Syscall::ExecAt, &[libc::SYS_execveat]),
    (Syscall::Unshare, &[libc::SYS_clone, libc::SYS_unshare]),
    (Syscall::Mount, &[libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root]),
    (Syscall::Send, &[libc::SYS_sendto, libc::SYS_sendmsg]),
    (Syscall::Ioctl, &[libc::SYS_ioctl]),
    (Syscall::Kill, &[libc::SYS_kill]),
    (Syscall::OpenByHandle, &[libc::SYS_open_by_handle_at]),
    (Syscall::Keys, &[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl]),
    (
        Syscall::Administer,
        &[
            libc::SYS_bpf,
            libc::SYS_perf_event_open,
            libc::SYS_setns,
            libc::SYS_swapon,
            libc::SYS_swapoff,
            libc::SYS_sethostname,
            libc::SYS_setdomainname,
        ],
    ),
];

#[cfg(target_arch = "x86_64")]
mod architecture {
    use super::{Btf, Config, Result, Roles, Syscall};

    pub(super) const NATIVE: Roles = &[
        (Syscall::Open, &[libc::SYS_open]),
        (Syscall::Creat, &[libc::SYS_creat]),
        (Syscall::Mknod, &[libc::SYS_mknod]),
    ];

    pub(super) const COMPAT: Roles = &[
        (Syscall::Open, &[5]),
        (Syscall::OpenAt, &[295]),
        (Syscall::Creat, &[8]),
        (Syscall::Mknod, &[14, 297]),
        (Syscall::Unshare, &[120, 310]),
        (Syscall::Mount, &[21, 22, 52, 217]),
        (Syscall::Kill, &[37]),
        (Syscall::OpenByHandle, &[342]),
        (Syscall::Keys, &[286, 287, 288]),
        (Syscall::Administer, &[357, 336, 346, 87, 115, 74, 121]),
        (Syscall::Ioctl, &[54]),
    ];

    pub(super) fn describe(btf: &Btf, config: &mut Config) -> Result<()> {
        const TS_COMPAT: u32 = 2;
        let register = |name| btf.offset(&format!("pt_regs.{name}"));
        config.register_number = register("orig_ax")?;
        for (index, name) in [(0, "di"), (1, "si"), (2, "dx"), (4, "bx"), (5, "cx"), (6, "dx")] {
            config.register_arguments[index] = register(name)?;
        }
        (config.compat_word, config.compat_bit) =
            (btf.offset("task_struct.thread_info.status")?, TS_COMPAT);
        Ok(())
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use super::{Btf, Config, Result, Roles, Syscall};

    pub(super) const NATIVE: Roles = &[];

    pub(super) const COMPAT: Roles = &[
        (Syscall::Open, &[5]),
        (Syscall::OpenAt, &[322]),
        (Syscall::Creat, &[8]),
        (Syscall::Mknod, &[14, 324]),
        (Syscall::Unshare, &[120, 337]),
        (Syscall::Mount, &[21, 52, 218]),
        (Syscall::Kill, &[37]),
        (Syscall::OpenByHandle, &[371]),
        (Syscall::Keys, &[309, 310, 311]),
        (Syscall::Administer, &[386, 364, 375, 87, 115, 74, 121]),
        (Syscall::Ioctl, &[54]),
    ];

    pub(super) fn describe(btf: &Btf, config: &mut Config) -> Result<()> {
        const TIF_32BIT: u32 = 22;
        config.register_number = btf.offset("pt_regs.syscallno")?;
        let (first, all) = (btf.offset("pt_regs.orig_x0")?, btf.offset("pt_regs.regs")?);
        config.register_arguments = [first, all + 8, all + 16, 0, first, all + 8, all + 16, 0];
        (config.compat_word, config.compat_bit) =
            (btf.offset("task_struct.thread_info.flags")?, 1 << TIF_32BIT);
        Ok(())
    }
}
