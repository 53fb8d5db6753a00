//! Starting programs.
//!
//! An exec has *stages*: any scripts, then the binary. The security hook sees each stage while the
//! call can still fail, but only the caller's own copy of the arguments. So it refuses what it can,
//! and keeps the stage. Once the exec can't be undone, and before the program's first instruction,
//! every stage is *confirmed*: judged on the arguments that really arrived. A denial then kills.
//!
//! A second security hook confirms. The portable backend has none, so it uses a tracepoint, and its
//! supervisor holds the process until it has made up for any skip of that.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{lsm, raw_tracepoint};
use aya_ebpf::programs::{LsmContext, RawTracePointContext};
use cerco_core::context::SAME_RUN;
use cerco_core::kernel::{Kind, Line, MAX_STAGES, Run, Syscall};
use cerco_core::table::slot;
use cerco_core::{Action, Builtin, MAX_PATH, Step, index, repeat};

use super::hook;
use crate::authorizer::{Authorizer, FIRST, Fault, SECOND, fail};
use crate::errno::EACCES;
use crate::maps::{PROCESSES, found};
use crate::memory::{Pointer, config, hook_arguments, offset};
use crate::naming::{Location, Naming};
use crate::ring::{self, Priority};
use crate::scan::{Received, Scanned, Source};
use crate::task::{self, Caller, SIGKILL, signal_current};
use crate::{credentials, run};

const EXEC: u32 = Action::Exec as u32;
const SIGSTOP: u32 = 19;

hook! {
    fn bprm_check_security(run, exec) {
        let caller = Caller::current(run);
        Authorizer::with(run, caller, |authorizer| {
            let is_first = exec.u64(offset!(exec_interpreter)) == exec.u64(offset!(exec_filename));
            let vector = proposed_vector();
            let location = Location::of_file(exec.follow(offset!(exec_file)));
            authorizer.name(FIRST, location);
            authorizer.find_context(FIRST, location.dentry);
            authorizer.name_command(exec);
            if authorizer.program_has_name() {
                authorizer.start_scan(Source::proposed(vector));
                let complete = authorizer.decide_stage(is_first && vector != 0);
                let outcome = &authorizer.scratch.request.outcome;
                let refused = complete && !outcome.allowed() && (outcome.builtin() || !authorizer.audits());
                if refused {
                    authorizer.add_decision(FIRST, EXEC);
                }
            }
            if authorizer.scratch.decided == 0 {
                authorizer.keep_stage(exec, is_first);
            } else {
                authorizer.send_refused(vector);
            }
        })
    }
}

/// The address of the caller's `argv`, or 0 if it can't be read as an array of words.
#[inline(never)]
fn proposed_vector() -> u64 {
    match task::syscall() {
        _ if task::is_32_bit_call() => 0,
        Syscall::Exec => task::syscall_argument::<1>(),
        Syscall::ExecAt => task::syscall_argument::<2>(),
        _ => 0,
    }
}

/// The new memory is in place, with the arguments in it and nothing else yet.
#[lsm]
pub fn bprm_committed_creds(context: LsmContext) -> i32 {
    let Some(run) = run::containing_current() else { return 0 };
    if credentials::kills_current(run) {
        return 0;
    }
    let [exec] = hook_arguments(context.as_ptr());
    let error = confirm(run, task::current(), exec, |authorizer| {
        authorizer.measure_received(exec.u64(offset!(exec_strings)), exec.u32(offset!(exec_count)));
    });
    kill_after(error)
}

#[raw_tracepoint]
pub fn sched_process_exec(context: RawTracePointContext) -> i32 {
    let Some(run) = run::containing_current() else { return 0 };
    if credentials::kills_current(run) {
        return 0;
    }
    let [task, _, exec] = hook_arguments(context.as_ptr());
    let error = confirm(run, task, exec, |authorizer| {
        let (mm, count) = (task.follow(offset!(task_mm)), exec.u32(offset!(exec_count)));
        authorizer.scratch.scan.received = Received::of_program(mm, count);
    });
    kill_after(error)
}

#[inline(always)]
fn kill_after(error: u32) -> i32 {
    if error != 0 {
        signal_current(SIGKILL);
    }
    0
}

/// Judges and records the exec that `task` has just made, and gives an error number if the process
/// must be killed. `exec` is the kernel's account of it, or null once that has gone.
#[inline(always)]
pub fn confirm(
    run: &'static mut Run,
    task: Pointer,
    exec: Pointer,
    find_arguments: impl FnOnce(&mut Authorizer),
) -> u32 {
    let caller = Caller::of(run, task);
    if let Some(process) = task::process(run, caller.pid) {
        process.execs = task::execs(task);
    }
    let entering = run::is_entering(run, || task);
    if entering && !enter_container(run, task, caller.pid) {
        return 0;
    }
    Authorizer::with(run, caller, |authorizer| {
        find_arguments(authorizer);
        authorizer.confirm_stages(task, exec, entering);
        authorizer.record_program(task);
    })
}

/// Whether this exec ends a runtime's set-up: it may start itself again before it changes root.
/// The first such exec shows where the container's names start, and stops for the supervisor.
#[inline(never)]
fn enter_container(run: &mut Run, task: Pointer, pid: u32) -> bool {
    let root = task::root(task);
    if root != run.host_root && run.root == run.host_root {
        // Before the supervisor is told, or its `SIGCONT` could come first.
        signal_current(SIGSTOP);
        run.container_mounts = task.follow(offset!(task_namespaces)).u64(offset!(namespaces_mount));
        (run.root, run.waiting) = (root, pid.into());
    }
    root != run.host_root
}

hook! {
    /// Catches the two ways to start a program by mapping it.
    fn mmap_file(run, file, first, second) {
        const PROT_EXEC: u64 = 4;
        let protection = if config!(mmap_protection) == 1 { first } else { second };
        if file.is_null() || protection.0 & PROT_EXEC == 0 {
            return 0;
        }
        let mm = task::current().follow(offset!(task_mm));
        if file == mm.follow(offset!(mm_program)) {
            return 0;
        }
        let caller = Caller::current(run);
        let is_interpreter = mm.u64(offset!(mm_code_start)) == 0;
        let loads = |process: &mut Line| process.state & Line::LOADER != 0;
        if is_interpreter && is_named_like_a_loader(file) {
            note_loaded(run, caller.pid);
            return 0;
        }
        if !is_interpreter && !task::process(run, caller.pid).is_some_and(loads) {
            return 0;
        }
        Authorizer::with(run, caller, |authorizer| authorizer.judge_mapped_program(file, mm))
    }
}

/// The process has its interpreter or its program, so what it maps from now on is a library.
#[inline(always)]
fn note_loaded(run: &Run, pid: u32) {
    if let Some(process) = task::process(run, pid) {
        process.state &= !Line::LOADER;
    }
}

/// Any program can be named as another's ELF interpreter, and so be run. Those that aren't
/// `ld-linux.so.2`, `ld-musl-x86_64.so.1` or the like need `exec`.
#[inline(always)]
fn is_named_like_a_loader(file: Pointer) -> bool {
    let name = Location::of_file(file).dentry.follow(offset!(dentry_name));
    name.u16(0).to_le_bytes() == *b"ld"
}

impl Authorizer {
    /// [`Self::passes_builtins`] for the program just named. A memfd needs a permit like any other.
    #[inline(always)]
    fn program_has_name(&mut self) -> bool {
        let named = self.scratch.walk.naming != Naming::Failed;
        if !named {
            self.refuse(FIRST, EXEC, Builtin::Unnameable);
        }
        named
    }

    /// Sets the first line's command to the last part of the path that the stage was called by.
    #[inline(never)]
    fn name_command(&mut self, exec: Pointer) {
        let called = exec.follow(offset!(exec_interpreter));
        let text = self.line(SECOND).name.text.as_mut_ptr();
        let length = called.copy_string_to(text, MAX_PATH as u32).unwrap_or(0);
        self.scratch.spare = length.into();
        repeat(MAX_PATH as u32, || {
            let start = self.scratch.spare as u32;
            if start == 0 || self.line(SECOND).name.text[index::<MAX_PATH>(start - 1)] == b'/' {
                return Step::Stop;
            }
            self.scratch.spare -= 1;
            Step::Next
        });
        let start = self.scratch.spare as u32;
        // The kernel calls a descriptor "/dev/fd/N".
        if called == exec.follow(offset!(exec_descriptor_path)) && start == 8 {
            self.command_from_name();
        } else {
            self.set_command(
                Pointer(text as u64).at(index::<MAX_PATH>(start) as u32),
                length - start,
            );
        }
    }

    #[inline(always)]
    fn command_from_name(&mut self) {
        let name = &self.line(FIRST).name;
        let part = Pointer::to(&name.text[index::<MAX_PATH>(name.last)]);
        let length = MAX_PATH as u32 - name.last;
        self.set_command(part, length);
    }

    #[inline(always)]
    fn set_command(&mut self, bytes: Pointer, length: u32) {
        let (line, length) = (self.line(FIRST), index::<256>(length.min(255)));
        bytes.copy_to(line.command.as_mut_ptr(), length);
        line.command_length = length as u32;
    }

    /// Decides on the first line's program and command, and on the scan just started if `scan` is
    /// set. False if the outcome depends on arguments that were not read.
    #[inline(never)]
    fn decide_stage(&mut self, scan: bool) -> bool {
        self.classify_path(FIRST);
        self.classify_command();
        if scan {
            self.classify_arguments();
        }
        self.decide(EXEC);
        self.scratch.scan.result == Scanned::Whole
            || self.scratch.request.outcome.consulted & slot::ARGUMENT_GROUPS == 0
    }

    #[inline(never)]
    fn keep_stage(&mut self, exec: Pointer, is_first: bool) {
        if is_first {
            forget_stages(self.run, self.scratch.caller.pid);
        }
        self.line(FIRST).arguments = exec.u32(offset!(exec_count)).saturating_sub(1);
        self.scratch.turn = 1;
        self.scratch.error = EACCES;
        repeat(MAX_STAGES, || {
            const IF_ABSENT: u64 = 1;
            const EEXIST: i32 = -17;
            let key = task::process_key(self.run, self.scratch.caller.pid, self.scratch.turn);
            self.scratch.turn += 1;
            match PROCESSES.insert(key, &self.scratch.lines[FIRST as usize], IF_ABSENT) {
                Err(EEXIST) => return Step::Next,
                Err(_) => {}
                Ok(()) => self.scratch.error = 0,
            }
            Step::Stop
        });
        if self.denied() {
            fail(self.run, Fault::NoMemory);
        }
    }

    /// Sends the pieces for a refusal by the security hook.
    #[inline(always)]
    fn send_refused(&mut self, vector: u64) {
        self.line(SECOND).name.start = MAX_PATH as u32;
        self.open_pieces(Priority::Denied);
        self.send_proposed_arguments(vector);
        self.send_command(Priority::Denied);
        self.line(FIRST).tail.numbers[0] = self.scratch.scan.skipped;
    }

    /// Judges and records the stage in the first line, on the scan just started.
    #[inline(always)]
    fn authorize_stage(&mut self) {
        if self.program_has_name() {
            if self.decide_stage(true) {
                self.add_decision(FIRST, EXEC);
            } else {
                self.refuse_unless_audit(FIRST, Action::Exec, Builtin::ArgumentLimit);
            }
        }
        self.send_command(Priority::Process);
        self.line(FIRST).tail.numbers[0] = self.scratch.scan.skipped;
        if self.scratch.scan.lost != 0 {
            ring::count_loss(self.run, Priority::Process);
            self.unrecorded();
        }
        self.commit();
    }

    /// Judges each stage of the exec that was just made, and leaves the binary in the first line.
    #[inline(always)]
    fn confirm_stages(&mut self, task: Pointer, exec: Pointer, entering: bool) {
        let mm = task.follow(offset!(task_mm));
        let pid = self.scratch.caller.pid;
        if !entering && stage(self.run, pid, 1).is_none() {
            self.scratch.error = fail(self.run, Fault::MissingStage);
            return;
        }
        self.name(SECOND, Location::of_path(task.follow(offset!(task_fs)).at(offset!(fs_folder))));
        self.open_pieces(Priority::Process);
        self.send_received_arguments();
        self.scratch.turn = 1;
        repeat(MAX_STAGES, || self.confirm_stage(exec, mm));
        forget_stages(self.run, pid);
    }

    #[inline(always)]
    fn confirm_stage(&mut self, exec: Pointer, mm: Pointer) -> Step {
        let (pid, number) = (self.scratch.caller.pid, self.scratch.turn);
        self.scratch.turn += 1;
        // The last stage that was kept is the binary, which is now named afresh.
        let script = stage(self.run, pid, number + 1).and_then(|_| stage(self.run, pid, number));
        if let Some(script) = script {
            Pointer::to(script).copy_to((&raw mut self.scratch.lines[0]).cast(), size_of::<Line>());
            self.scratch.walk.naming = Naming::Named;
        } else {
            self.name(FIRST, Location::of_file(mm.follow(offset!(mm_program))));
            self.line(FIRST).tail.context = 0;
            if let Some(kept) = stage(self.run, pid, number) {
                self.take_context(kept);
            }
            if !exec.is_null() {
                self.name_command(exec);
            } else if let Some(kept) = stage(self.run, pid, number) {
                self.set_command(Pointer::to(&kept.command), kept.command_length);
            }
            self.line(FIRST).arguments = self.scratch.scan.received.count.saturating_sub(1);
            self.scratch.turn = 0;
        }
        let wanted = self.line(FIRST).arguments;
        self.start_scan(Source::last(&self.scratch.scan.received, wanted));
        self.authorize_stage();
        if self.scratch.turn == 0 || self.denied() { Step::Stop } else { Step::Next }
    }

    /// Gives the first line the context of `kept`, if they have one path. On the portable backend
    /// only the supervisor knows who made a file.
    #[inline(never)]
    fn take_context(&mut self, kept: &Line) {
        let scratch = &mut *self.scratch;
        let line = &mut scratch.lines[FIRST as usize];
        line.tail.context = kept.tail.context;
        if kept.tail.context & SAME_RUN == 0 {
            return;
        }
        scratch.spare = kept.name.start.min(line.name.start).into();
        repeat(MAX_PATH as u32, move || {
            let (line, at) = (&mut scratch.lines[FIRST as usize], scratch.spare as u32);
            let byte = index::<MAX_PATH>(at);
            if kept.name.start != line.name.start || kept.name.text[byte] != line.name.text[byte] {
                line.tail.context &= !SAME_RUN;
                return Step::Stop;
            }
            scratch.spare += 1;
            if at + 1 < MAX_PATH as u32 { Step::Next } else { Step::Stop }
        });
    }

    /// Keeps and records the binary in the first line as the process's program.
    #[inline(always)]
    fn record_program(&mut self, task: Pointer) {
        if self.denied() {
            return;
        }
        let (caller, line) = (self.scratch.caller, &mut self.scratch.lines[FIRST as usize]);
        (line.state, line.execs) = (Line::LOADER, task::execs(task));
        line.tail = ring::tail(Kind::Exec, caller);
        if PROCESSES.insert(task::process_key(self.run, caller.pid, 0), &*line, 0).is_err() {
            self.scratch.error = fail(self.run, Fault::NoMemory);
        } else if !ring::send_line(self.run, line, Priority::Process) {
            self.unrecorded();
        }
    }

    #[inline(always)]
    fn judge_mapped_program(&mut self, file: Pointer, mm: Pointer) {
        self.line(SECOND).name.start = MAX_PATH as u32;
        self.open_pieces(Priority::Process);
        self.scratch.scan.received = Received::of_program(mm, 0);
        self.send_received_arguments();
        let location = Location::of_file(file);
        self.name(FIRST, location);
        self.find_context(FIRST, location.dentry);
        self.command_from_name();
        self.start_scan(Source::passed_on(&self.scratch.scan.received));
        self.authorize_stage();
        if !self.denied() {
            note_loaded(self.run, self.scratch.caller.pid);
        }
    }
}

#[inline(always)]
fn stage(run: &Run, pid: u32, number: u32) -> Option<&'static mut Line> {
    found(PROCESSES.get_ptr_mut(task::process_key(run, pid, number)))
}

#[inline(never)]
pub fn forget_stages(run: &Run, pid: u32) {
    for number in 1..=MAX_STAGES {
        if PROCESSES.remove(task::process_key(run, pid, number)).is_err() {
            break;
        }
    }
}
