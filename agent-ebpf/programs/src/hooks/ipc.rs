//! The kernel's keyrings and System V IPC, which a user's processes share without any file.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use cerco_core::kernel::{Run, Syscall};
use cerco_core::{Action, IPC, KEYRING};

use super::{hook, in_run_or};
use crate::authorizer::{Authorizer, FIRST, just};
use crate::maps::{PRIVATE, found};
use crate::memory::{Pointer, hook_arguments};
use crate::task::{self, Caller};

/// Neither can be used without being changed, so both rights are needed.
#[inline(always)]
fn judge_use(run: &'static mut Run, path: &'static str) -> u32 {
    let caller = Caller::current(run);
    Authorizer::with(run, caller, |authorizer| {
        authorizer.name_plainly(path);
        authorizer.classify_path(FIRST);
        authorizer.authorize(FIRST, just(Action::Read) | just(Action::Write));
    })
}

hook! {
    /// Network and encrypted filesystems look their keys up too, and show them to nobody.
    fn key_permission(run, _) {
        if task::syscall() == Syscall::Keys { judge_use(run, KEYRING) } else { 0 }
    }
}

#[inline(always)]
fn note_object(context: &LsmContext) -> i32 {
    let object = || {
        let [object] = hook_arguments(context.as_ptr());
        object.0
    };
    in_run_or(
        |run| {
            // Without an entry it is judged as another's.
            let _ = PRIVATE.insert(object(), run.cgroup, 0);
            0
        },
        // Its address may once have been a run's.
        || _ = PRIVATE.remove(object()),
    )
}

#[lsm]
pub fn shm_alloc_security(context: LsmContext) -> i32 {
    note_object(&context)
}

#[lsm]
pub fn sem_alloc_security(context: LsmContext) -> i32 {
    note_object(&context)
}

#[lsm]
pub fn msg_queue_alloc_security(context: LsmContext) -> i32 {
    note_object(&context)
}

/// A question about the system's limits has no object.
#[inline(always)]
fn judge_object(run: &'static mut Run, object: Pointer) -> u32 {
    let is_own = found(PRIVATE.get_ptr_mut(object.0)).is_some_and(|maker| *maker == run.cgroup);
    if is_own || object.is_null() { 0 } else { judge_use(run, IPC) }
}

hook! { fn ipc_permission(run, object) { judge_object(run, object) } }
// An object's owner removes or changes it without the check above.
hook! { fn shm_shmctl(run, object) { judge_object(run, object) } }
hook! { fn sem_semctl(run, object) { judge_object(run, object) } }
hook! { fn msg_queue_msgctl(run, object) { judge_object(run, object) } }
