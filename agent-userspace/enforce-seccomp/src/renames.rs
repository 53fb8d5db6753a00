//! Stops renames beside the eBPF hooks, which can't read a file, so that [`Harmless`] configs land.
//!
//! It only ever adds to what the hooks allow. Any other rename, and any that it fails to understand,
//! goes on to them.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use cerco_core::event::{ProcessId, Resource, Rules, Verdict};
use cerco_core::table::{Table, header};
use cerco_core::{Action, Request, decide, last_part};
use cerco_enforce::{Enforcer, Operation, RunState};
use cerco_linux::{Channel, Successor};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::calls::numbers::NATIVE_ABI;
use crate::errno::{Result, owned};
use crate::folder_moves::{BeforeMove, RENAMES_AT, folder_of};
use crate::git_config::{Harmless, is_commit};
use crate::listener::{Listener, filter_flags};
use crate::naming::{Area, Name, Namer};
use crate::object::{Facts, Object};
use crate::{caller, procfs};

/// The call that the C library makes for git, and which of its arguments are the two paths.
#[cfg(target_arch = "x86_64")]
const RENAME: (i64, [usize; 2]) = (libc::SYS_rename, [0, 1]);
#[cfg(not(target_arch = "x86_64"))]
const RENAME: (i64, [usize; 2]) = (38, [1, 3]);

/// An enforcer in the kernel, with a reader of git's configs beside it.
pub struct WithConfigReader {
    kernel: Box<dyn Enforcer>,
    reader: Arc<Reader>,
    /// The child sends its listener from the second end to the first.
    channel: (Channel, Channel),
    successor: Mutex<Option<Successor>>,
}

struct Reader {
    state: Arc<dyn RunState>,
    table: RwLock<Vec<u32>>,
    namer: Namer,
    before_move: Option<BeforeMove>,
}

/// With `stops_all`, it stops every call that renames.
fn install_filter(stops_all: bool) -> Result<OwnedFd> {
    let step = |code: u32, k, jt, jf| sock_filter { code: (code | BPF_K) as u16, jt, jf, k };
    let others = if stops_all { RENAMES_AT } else { [RENAME.0; 2] };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 4, 0, 0),
        step(BPF_JMP | BPF_JEQ, NATIVE_ABI, 0, 5),
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JEQ, others[0] as u32, 2, 0),
        step(BPF_JMP | BPF_JEQ, others[1] as u32, 1, 0),
        step(BPF_JMP | BPF_JEQ, RENAME.0 as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel only reads `program`, and returns a new descriptor.
    unsafe { owned(libc::syscall(libc::SYS_seccomp, mode, filter_flags(), &raw const program)) }
}

impl WithConfigReader {
    /// Whether this host lets it work. A process can have only one listener, and WSL may have taken it.
    pub fn is_possible() -> bool {
        let try_filter =
            || rustix::thread::set_no_new_privs(true).and_then(|()| install_filter(false)).is_ok();
        let yama = procfs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        procfs::parse(yama.trim_ascii()).unwrap_or(0) <= 1 + u8::from(cerco_linux::is_root())
            && std::thread::spawn(try_filter).join().unwrap_or(false)
    }

    /// For a run whose processes will descend from this one.
    pub fn new(
        kernel: Box<dyn Enforcer>,
        state: Arc<dyn RunState>,
        before_move: Option<BeforeMove>,
    ) -> io::Result<Self> {
        let reader =
            Arc::new(Reader { state, table: RwLock::default(), namer: Namer::new()?, before_move });
        let channel = Channel::pair().map(|(ours, theirs)| (ours, theirs.into()))?;
        Ok(Self { kernel, reader, channel, successor: Mutex::default() })
    }
}

impl Enforcer for WithConfigReader {
    fn set_table(&self, table: &[u32]) -> anyhow::Result<()> {
        self.kernel.set_table(table)?;
        *self.reader.table.write().unwrap_or_else(PoisonError::into_inner) = table.into();
        Ok(())
    }

    fn confine(&self) -> io::Result<()> {
        self.kernel.confine()?;
        self.channel.1.send(&(), &[install_filter(self.reader.before_move.is_some())?.as_fd()])
    }

    fn admit(&self, pid: u32) -> anyhow::Result<()> {
        let [listener] = self.channel.0.receive::<()>()?.1.take()?;
        // With nobody to answer, every rename would fail once the supervisor had died.
        let successor = Successor::start(c"cerco-renames", listener.as_fd(), |listener| {
            serve(&Listener::new(listener), |_, _| None);
        })?;
        *self.successor.lock().unwrap_or_else(PoisonError::into_inner) = Some(successor);
        let reader = Arc::clone(&self.reader);
        std::thread::Builder::new().name("renames".into()).spawn(move || {
            serve(&Listener::new(listener), |listener, call| reader.answer(listener, call));
        })?;
        self.kernel.admit(pid)
    }

    fn end_proof(&self, pid: u32) -> anyhow::Result<()> {
        self.kernel.end_proof(pid)
    }

    fn adopt(&self, paths: &[PathBuf]) -> anyhow::Result<()> {
        self.kernel.adopt(paths)
    }

    fn made_among(&self, paths: Vec<PathBuf>) -> anyhow::Result<Vec<PathBuf>> {
        self.kernel.made_among(paths)
    }

    fn has_made_repository(&self) -> anyhow::Result<bool> {
        self.kernel.has_made_repository()
    }
}

/// Until the run has no process. A call that gets no answer is left to the kernel.
fn serve(
    listener: &Listener,
    answer: impl Fn(&Listener, &libc::seccomp_notif) -> Option<Result<()>>,
) {
    // Older kernels don't wake a receiver when the last process goes.
    while listener.wait_for_call() {
        let Ok(call) = listener.receive() else { continue };
        match answer(listener, &call) {
            Some(result) => listener.finish(call.id, result.map(|()| 0)),
            None => listener.resume(call.id),
        }
    }
}

impl Reader {
    fn answer(&self, listener: &Listener, call: &libc::seccomp_notif) -> Option<Result<()>> {
        if let Some(before_move) = &self.before_move
            && let Some(name) = folder_of(call).and_then(|folder| self.name(&folder))
        {
            before_move(Path::new(OsStr::from_bytes(&name.path)));
        }
        (i64::from(call.data.nr) == RENAME.0).then_some(())?;
        let read = |index: usize| {
            let copy = |at, buffer: &mut [u8]| crate::remote::read(call.pid, at, buffer);
            caller::read_string(copy, call.data.args[RENAME.1[index]], libc::PATH_MAX as usize).ok()
        };
        let new = read(1).filter(|new| cerco_git::is_config(last_part(new)))?;
        // Git gives absolute paths.
        (is_commit(&read(0)?, &new) && new.starts_with(b"/")).then_some(())?;
        let open = |link: &str| {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            rustix::fs::open(format!("/proc/{}/{link}", call.pid), flags, Mode::empty()).ok()
        };
        let (flags, limits) =
            (OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
        let folder = &new[..new.len() - last_part(&new).len()];
        let folder = rustix::fs::openat2(open("root")?, folder, flags, Mode::empty(), limits);
        let folder = folder.and_then(Object::new).ok()?;
        let (program, status) = (Object::new(open("exe")?).ok()?, procfs::status(call.pid).ok()?);
        listener.is_waiting(call.id).then_some(())?;

        let (name, program) = (self.name(&folder)?.child(last_part(&new)), self.name(&program)?);
        // Having made the lock shows that the caller may change the folder.
        let config =
            Harmless::read(&folder, &name.path).filter(|it| it.about.st_uid == status.fuid)?;
        let mut context = name.context;
        context.ignores_case |=
            cerco_linux::is_casefolded(Path::new(OsStr::from_bytes(&name.path)));
        let lock = Resource::File { path: [&name.path[..], b".lock"].concat(), context };
        context.harmless_config = true;
        let target = Resource::File { path: name.path.clone(), context };
        let mut parts = vec![(Action::Delete, lock)];
        let old = Facts::at(&folder, last_part(&new));
        // A sandbox has mounted something over it, and our rename would undo that.
        (!old.is_ok_and(|old| old.is_mount_top)).then_some(())?;
        let exists = old.is_ok();
        let replacing = [Action::Write, Action::Delete].into_iter().filter(|_| exists);
        parts.extend(replacing.chain([Action::Create]).map(|action| (action, target.clone())));
        self.permit(parts, &program.path, status.tgid as u32)?;
        Some(config.install())
    }

    fn name(&self, object: &Object) -> Option<Name> {
        self.namer.name(object).ok().filter(|name| name.area == Area::Ordinary)
    }

    /// Records `parts` if the table allows them all. The hooks record a denial.
    fn permit(&self, parts: Vec<(Action, Resource)>, program: &[u8], pid: u32) -> Option<()> {
        let (table, marks) = (self.table.read().ok()?, self.state.marks());
        let policy_version = table.word(header::VERSION as u32);
        let judge = |(action, resource)| {
            let mut request = Request::default();
            request.set_resource(&table, &resource);
            request.set_program(&table, program);
            decide(&table[..], action, marks, &mut request);
            let (outcome, process) = (request.outcome, ProcessId { pid, started: 0 });
            let operation = Operation { process, action, resource, policy_version, marks };
            outcome.allowed().then(|| {
                operation.decided(Verdict::Allow, Rules::Sets(outcome.rule_sets), outcome.gained)
            })
        };
        let decisions = parts.into_iter().map(judge).collect::<Option<Vec<_>>>()?;
        decisions.iter().try_for_each(|decision| self.state.enact(decision).ok())
    }
}
