//! Asks the table about an operation, and records the answer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use cerco_core::event::{FileContext, ProcessId, Resource, Rules, Verdict};
use cerco_core::table::{Table, header, slot};
use cerco_core::{Action, Builtin, Outcome, Request, decide};
use cerco_enforce::Operation;
use cerco_linux::is_casefolded;
use rustix::io::Errno;

use crate::caller::Call;
use crate::errno::Result;
use crate::git_call::Judges;
use crate::naming::{Area, Name};
use crate::object::Object;

/// What anyone may read in any process's folder: enough for `ps`, and nothing of its memory.
const PUBLIC_PROCESS_FILES: [&[u8]; 22] = [
    b"",
    b"attr",
    b"cgroup",
    b"children",
    b"cmdline",
    b"comm",
    b"cpuset",
    b"gid_map",
    b"limits",
    b"loginuid",
    b"mountinfo",
    b"mounts",
    b"net",
    b"oom_score",
    b"oom_score_adj",
    b"sched",
    b"schedstat",
    b"sessionid",
    b"stat",
    b"statm",
    b"status",
    b"uid_map",
];

/// An answer from the table that has had no effect yet.
pub(crate) struct Ruling {
    action: Action,
    resource: Resource,
    marks: u32,
    pub(crate) outcome: Outcome,
    pub(crate) verdict: Verdict,
}

impl Call<'_> {
    pub(crate) fn table(&self) -> &[u32] {
        self.table.get_or_init(|| self.run.table())
    }

    pub(crate) fn judges(&self) -> Judges<'_> {
        Judges { state: &*self.run.state, table: self.table(), namer: &self.run.namer }
    }

    /// Judges and records `action` on a file.
    pub(crate) fn permit(&self, action: Action, name: &Name) -> Result<()> {
        self.permit_all(&[(action, name)], || Ok(()))
    }

    /// Judges the parts of one operation. Unless all are allowed and pass `check`, only the
    /// refusal is recorded.
    pub(crate) fn permit_all(
        &self,
        parts: &[(Action, &Name)],
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (mut rulings, mut gained) = (Vec::with_capacity(parts.len()), 0);
        for &(action, name) in parts {
            if matches!(name.area, Area::Anonymous | Area::Memory) {
                continue;
            }
            let path = self.judged_path(action, name)?;
            let resource = Resource::File { path, context: name.context };
            let ruling = self.ask_holding(gained, action, resource)?;
            gained |= ruling.outcome.gained;
            if ruling.verdict == Verdict::Deny {
                return self.enact(ruling);
            }
            rulings.push(ruling);
        }
        check()?;
        rulings.into_iter().try_for_each(|ruling| self.enact(ruling))
    }

    /// Whether an open may make the file only if that stays empty.
    pub(crate) fn must_stay_empty(&self, name: &Name) -> Result<bool> {
        let denies = |empty| {
            let context = FileContext { empty, ..name.context };
            let resource = Resource::File { path: name.path.clone(), context };
            self.ask(Action::Create, resource).map(|ruling| ruling.verdict == Verdict::Deny)
        };
        Ok(name.area == Area::Ordinary && denies(false)? && !denies(true)?)
    }

    /// The path for the table, unless a built-in refusal applies.
    pub(crate) fn judged_path(&self, action: Action, name: &Name) -> Result<Vec<u8>> {
        let changes = !matches!(action, Action::Read | Action::Exec);
        let builtin = match name.area {
            Area::Unnameable | Area::Anonymous => Builtin::Unnameable,
            Area::Cgroups if changes => Builtin::Cgroup,
            Area::Kernel => Builtin::Kernel,
            Area::Settings | Area::Proc if changes => Builtin::Kernel,
            Area::Proc if name.path == b"/proc/kcore" => Builtin::Kernel,
            Area::Process(_) if changes && process_file(name) == b"net" => Builtin::Kernel,
            Area::Process(pid) if self.is_own(pid) || self.run.contains(pid) => {
                return Ok([b"/proc/self", name.within_process()].concat());
            }
            Area::Process(pid) if !cerco_linux::procfs::exists(pid) => return Err(Errno::NOENT),
            Area::Process(pid) if changes || !is_public(name) || self.run.in_another_run(pid) => {
                Builtin::OutsideProcess
            }
            _ => return Ok(name.path.clone()),
        };
        Err(self.refuse_file(action, name, builtin))
    }

    pub(crate) fn ask(&self, action: Action, resource: Resource) -> Result<Ruling> {
        self.ask_holding(0, action, resource)
    }

    /// `pending` are marks that the run is about to gain.
    fn ask_holding(&self, pending: u32, action: Action, resource: Resource) -> Result<Ruling> {
        let ruling = self.ask_as_given(pending, action, resource)?;
        let mut other = ruling.resource.clone();
        let (Resource::File { path, context } | Resource::Program { path, context, .. }) =
            &mut other
        else {
            return Ok(ruling);
        };
        if std::mem::replace(&mut context.ignores_case, true) || ruling.verdict == Verdict::Deny {
            return Ok(ruling);
        }
        // Looking for a casefolded folder is slow, and it seldom changes a verdict.
        let path = PathBuf::from(OsStr::from_bytes(path));
        let other = self.ask_as_given(pending, action, other)?;
        let differs =
            (other.verdict, other.outcome.gained) != (ruling.verdict, ruling.outcome.gained);
        Ok(if differs && is_casefolded(&path) { other } else { ruling })
    }

    fn ask_as_given(&self, pending: u32, action: Action, resource: Resource) -> Result<Ruling> {
        let (state, table) = (&self.run.state, self.table());
        if self.run.proving.load(SeqCst) {
            return Err(Errno::ACCESS);
        }
        let mut request = Request::default();
        request.set_resource(table, &resource);
        let marks = state.marks() | pending;
        decide(table, action, marks, &mut request);
        // Naming the caller's program is slow, and few decisions turn on it.
        if request.outcome.consulted & slot::PROGRAM_GROUPS != 0 {
            let program = Object::new(self.follow_link(format_args!("exe"))?)?;
            let program = self.run.namer.name(&program)?;
            if program.area == Area::Unnameable {
                return Err(self.refuse(action, resource, Builtin::Unnameable, Errno::ACCESS));
            }
            request.set_program(table, &program.path);
            decide(table, action, marks, &mut request);
        }
        let outcome = request.outcome;
        let verdict = state.verdict(outcome.allowed(), outcome.builtin());
        Ok(Ruling { action, resource, marks, outcome, verdict })
    }

    /// Records the ruling and adds its marks. Fails if the operation must not happen.
    pub(crate) fn enact(&self, ruling: Ruling) -> Result<()> {
        let Ruling { action, resource, marks, outcome, verdict } = ruling;
        let operation = self.operation(action, resource, marks);
        let decision = operation.decided(verdict, Rules::Sets(outcome.rule_sets), outcome.gained);
        let can_wait =
            |_: &_| verdict == Verdict::Deny && outcome.flags == 0 && self.run.asker().is_some();
        if self.unrecorded.filter(can_wait).is_some_and(|it| it.set(decision.clone()).is_ok()) {
            return Err(Errno::ACCESS);
        }
        self.run.state.enact(&decision).map_err(|_| Errno::ACCESS)
    }

    /// Records a built-in refusal, and returns `errno`.
    pub(crate) fn refuse(
        &self,
        action: Action,
        resource: Resource,
        builtin: Builtin,
        errno: Errno,
    ) -> Errno {
        if !self.run.proving.load(SeqCst) {
            let _ = self.enact_builtin(action, resource, builtin, Verdict::Deny);
        }
        errno
    }

    pub(crate) fn refuse_file(&self, action: Action, name: &Name, builtin: Builtin) -> Errno {
        let errno = if builtin == Builtin::Move { Errno::XDEV } else { Errno::ACCESS };
        self.refuse(action, name.resource(), builtin, errno)
    }

    /// Refuses a new name for the sake of the policy's own rules, which audit mode only reports.
    pub(crate) fn refuse_unless_auditing(&self, name: &Name, builtin: Builtin) -> Result<()> {
        if !self.run.state.audit() {
            return Err(self.refuse_file(Action::Create, name, builtin));
        }
        let resource = name.resource();
        self.enact_builtin(Action::Create, resource, builtin, Verdict::WouldDeny)
    }

    pub(crate) fn refuse_system(&self, text: &str, builtin: Builtin, errno: Errno) -> Errno {
        self.refuse(Action::System, Resource::Other { text: text.into() }, builtin, errno)
    }

    pub(crate) fn unmediated(&self, text: &str, errno: Errno) -> Errno {
        self.refuse_system(text, Builtin::Unmediated, errno)
    }

    fn enact_builtin(
        &self,
        action: Action,
        resource: Resource,
        builtin: Builtin,
        verdict: Verdict,
    ) -> Result<()> {
        let operation = self.operation(action, resource, self.run.state.marks());
        let decision = operation.decided(verdict, Rules::Builtin(builtin), 0);
        self.run.state.enact(&decision).map_err(|_| Errno::ACCESS)
    }

    fn operation(&self, action: Action, resource: Resource, marks: u32) -> Operation {
        let process = ProcessId { pid: self.process, started: 0 };
        let policy_version = self.table().word(header::VERSION as u32);
        Operation { process, action, resource, policy_version, marks }
    }
}

pub(crate) fn is_public(name: &Name) -> bool {
    PUBLIC_PROCESS_FILES.contains(&process_file(name))
}

/// The entry of a process's or thread's folder that `name` is at or beneath.
fn process_file(name: &Name) -> &[u8] {
    let mut parts = name.within_process().split(|&byte| byte == b'/').skip(1);
    match parts.next() {
        Some(b"task") => parts.nth(1),
        first => first,
    }
    .unwrap_or_default()
}
