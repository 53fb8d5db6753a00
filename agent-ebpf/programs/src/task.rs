//! Facts about tasks: who they are, and which system call the current one is in.

use aya_ebpf::helpers::generated as helper;
use cerco_core::index;
use cerco_core::kernel::{Line, ProcessKey, Run, SYSCALLS, Syscall};

use crate::maps::{PROCESSES, found};
use crate::memory::{Pointer, Typed, config, offset};

pub const SIGKILL: u32 = 9;

/// The size of `struct upid`.
const PID_NUMBER_SIZE: u32 = 16;

#[inline(always)]
pub fn current() -> Pointer {
    // SAFETY: the helper has no conditions.
    Pointer(unsafe { helper::bpf_get_current_task() })
}

#[inline(always)]
pub fn current_typed() -> Typed {
    // SAFETY: the helper has no conditions.
    Typed(unsafe { helper::bpf_get_current_task_btf() }.cast())
}

#[inline(always)]
pub fn signal_current(signal: u32) {
    // SAFETY: the helper has no conditions.
    unsafe { helper::bpf_send_signal(signal) };
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    pub started: u64,
    pub pid: u32,
}

impl Caller {
    pub const NOBODY: Self = Self { started: 0, pid: 0 };

    #[inline(always)]
    pub fn current(run: &Run) -> Self {
        let task = current_typed();
        let started = task.follow(offset!(task_leader)).load(offset!(task_started));
        let pid =
            if run.pid_level == 0 { task.load(offset!(task_tgid)) } else { pid(run, current()) };
        Self { started, pid }
    }

    #[inline(always)]
    pub fn of(run: &Run, task: Pointer) -> Self {
        let started = task.follow(offset!(task_leader)).u64(offset!(task_started));
        Self { started, pid: pid(run, task) }
    }
}

/// The pid of `task`'s process, as the run's supervisor sees it.
#[inline(never)]
pub fn pid(run: &Run, task: Pointer) -> u32 {
    number(task.follow(offset!(task_leader)).follow(offset!(task_pid)), run.pid_level as u32)
}

/// The id of `task` in its own pid namespace.
#[inline(always)]
pub fn own_id(task: Pointer) -> u32 {
    let pid = task.follow(offset!(task_pid));
    number(pid, pid.u32(offset!(pid_level)))
}

#[inline(always)]
fn number(pid: Pointer, level: u32) -> u32 {
    pid.u32(offset!(pid_numbers) + level * PID_NUMBER_SIZE)
}

/// The `struct file` behind one of the caller's descriptors.
#[inline(always)]
pub fn open_file(descriptor: Pointer) -> Pointer {
    let table = current().follow(offset!(task_files)).follow(offset!(files_table));
    table.follow(offset!(table_files)).follow(8 * descriptor.0 as u32)
}

/// The task whose folder in `/proc` the caller has open. Nothing can be read of one that has gone.
#[inline(always)]
pub fn of_proc_folder(descriptor: Pointer) -> Pointer {
    of_pid(pid_of_folder(open_file(descriptor).follow(offset!(file_inode))))
}

/// The `struct pid` of an inode in `/proc`, if it is a task's.
#[inline(always)]
pub fn pid_of_folder(inode: Pointer) -> Pointer {
    inode.container(offset!(proc_inode_inode)).follow(offset!(proc_inode_pid))
}

#[inline(always)]
pub fn of_pid(pid: Pointer) -> Pointer {
    pid.follow(offset!(pid_tasks)).container(offset!(task_pid_links))
}

/// How many execs `task` and its ancestors have made.
#[inline(always)]
pub fn execs(task: Pointer) -> u32 {
    task.u32(offset!(task_execs))
}

/// The dentry of `task`'s root folder.
#[inline(always)]
pub fn root(task: Pointer) -> u64 {
    task.follow(offset!(task_fs)).u64(offset!(fs_root) + offset!(path_dentry))
}

#[inline(always)]
pub fn process_key(run: &Run, pid: u32, stage: u32) -> ProcessKey {
    ProcessKey { slot: run.slot as u16, stage: stage as u16, pid }
}

/// What is kept about a process.
#[inline(always)]
pub fn process(run: &Run, pid: u32) -> Option<&'static mut Line> {
    found(PROCESSES.get_ptr_mut(process_key(run, pid, 0)))
}

/// Whether the kernel has lent the task other credentials, as overlayfs does for its own work.
#[inline(always)]
pub fn has_borrowed_credentials() -> bool {
    let task = current_typed();
    task.load::<u64>(offset!(task_cred)) != task.load::<u64>(offset!(task_real_cred))
}

#[inline(always)]
pub fn is_io_worker() -> bool {
    const PF_IO_WORKER: u32 = 0x10;
    current_typed().load::<u32>(offset!(task_flags)) & PF_IO_WORKER != 0
}

#[inline(always)]
pub fn is_32_bit_call() -> bool {
    current().u32(config!(compat_word)) & config!(compat_bit) != 0
}

/// A register, as the task left it on entering the kernel.
#[inline(never)]
pub fn register(offset: u32) -> u64 {
    // SAFETY: the helper takes the current task.
    let registers = unsafe { helper::bpf_task_pt_regs(current_typed().0.cast_mut().cast()) };
    Pointer(registers as u64).u64(offset)
}

#[inline(always)]
pub fn syscall_number() -> u32 {
    register(config!(register_number)) as u32
}

/// The system call that the task is in.
#[inline(never)]
pub fn syscall() -> Syscall {
    let number = syscall_number();
    if number >= SYSCALLS as u32 || is_io_worker() {
        return Syscall::Other;
    }
    let abi = if is_32_bit_call() { SYSCALLS as u32 } else { 0 };
    let role = config!(syscalls[index::<{ 2 * SYSCALLS }>(abi + number)]);
    // SAFETY: the loader fills the table from this enum.
    unsafe { core::mem::transmute::<u8, Syscall>(role) }
}

#[inline(always)]
pub fn syscall_argument<const N: usize>() -> u64 {
    if is_32_bit_call() {
        register(config!(register_arguments[4 + N])) & 0xffff_ffff
    } else {
        register(config!(register_arguments[N]))
    }
}
