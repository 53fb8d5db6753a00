//! Acting for a caller that has a sandbox of its own: a root, namespaces or a Landlock ruleset.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;

use crate::caller::Call;
use crate::domains::Inner;
use crate::errno::Result;
use crate::object::Object;
use crate::pids::PidNamespace;
use crate::procfs;
use crate::stand_in::StandIn;

impl Call<'_> {
    /// Whether any process of the run has ever changed its root or its namespaces.
    pub(crate) fn may_be_nested(&self) -> bool {
        self.run.nested.load(SeqCst)
    }

    /// The caller's root, unless it is ours.
    pub(crate) fn root(&self) -> Result<Option<&Object>> {
        if !self.may_be_nested() {
            return Ok(None);
        }
        let root = self.sandbox.root.get_or_init(|| {
            let root = Object::new(self.follow_link(format_args!("root"))?)?;
            Ok((!root.facts.is_at(&self.run.root)).then_some(root))
        });
        root.as_ref().map(Option::as_ref).map_err(|&errno| errno)
    }

    /// The path that the caller would give for `object`, if it seems to be beneath its root.
    pub(crate) fn path_from_root(&self, object: &Object) -> Option<PathBuf> {
        match self.root().ok()? {
            Some(root) => Some(Path::new("/").join(object.path_from(root)?)),
            None => object.path().ok(),
        }
    }

    pub(crate) fn has_user_namespace(&self) -> Result<bool> {
        Ok(self.may_be_nested() && !self.confirm(procfs::shares_namespace(self.tid, "user"))?)
    }

    /// The caller's pid namespace, unless it is ours.
    pub(crate) fn pid_namespace(&self) -> Result<Option<PidNamespace>> {
        if self.may_be_nested() { self.confirm(PidNamespace::of(self.tid)) } else { Ok(None) }
    }

    pub(crate) fn domain(&self) -> Result<Inner> {
        self.sandbox.domain.get_or_init(|| self.run.domains.of(&self.run.tags, self.tid)).clone()
    }

    /// Whether the caller's own Landlock ruleset, and the wishes of process `pid`, let it look there.
    pub(crate) fn may_inspect(&self, pid: u32) -> Result<bool> {
        if self.is_own(pid) {
            return Ok(true);
        }
        let is_within = match self.domain()? {
            Some(own) => {
                self.run.domains.of(&self.run.tags, pid)?.is_some_and(|it| it.is_within(&own))
            }
            None => true,
        };
        Ok(is_within && !self.run.tags.is_hidden(pid))
    }

    /// What a sandbox's read-only mount refuses is not judged, so it adds no event and no mark.
    pub(crate) fn check_writable(&self, object: &Object) -> Result<()> {
        let is_read_only = self.may_be_nested()
            && rustix::fs::fstatvfs(object)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        if is_read_only { Err(Errno::ROFS) } else { Ok(()) }
    }

    /// Makes a system call with the caller's rights. It is made again if it is refused and the caller
    /// has capabilities in a user namespace, since only a stand-in can have those.
    pub(crate) fn act<T: Send>(&self, work: impl Fn() -> Result<T> + Sync) -> Result<T> {
        self.within_ruleset(&work).or_else(|errno| {
            let stand_in = self.stronger(errno)?;
            self.within_ruleset(|| stand_in.run(&work))
        })
    }

    /// The same for a lookup that has failed with `errno`. No ruleset applies.
    pub(crate) fn once_more<T>(&self, errno: Errno, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.stronger(errno)?.run(work)
    }

    /// A stand-in that might not get `errno`. If there is none, the error is that.
    fn stronger(&self, errno: Errno) -> Result<StandIn<'_>> {
        if !matches!(errno, Errno::ACCESS | Errno::PERM) || !self.has_user_namespace()? {
            return Err(errno);
        }
        Some(self.stand_in(&[], None)?).filter(|it| !it.capabilities.is_empty()).ok_or(errno)
    }

    /// Makes a system call whose meaning depends on the user namespace. No ruleset applies.
    pub(crate) fn in_user_namespace<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.has_user_namespace()? {
            self.stand_in(&[], None)?.run(work)
        } else {
            self.rights.plainly(work)
        }
    }

    /// Makes a system call that the owner of a user namespace may make, and the caller perhaps not.
    pub(crate) fn as_caller<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match self.has_user_namespace()?.then(|| self.stand_in(&[], None)).transpose()? {
            Some(stand_in) => self.within_ruleset(|| stand_in.run(work)),
            None => self.within_ruleset(work),
        }
    }

    /// Our id for the thread that the caller knows as `number`.
    pub(crate) fn our_id(&self, number: u32) -> Result<u32> {
        match self.pid_namespace()? {
            Some(namespace) => self.run.namer.pids.find(namespace, number).ok_or(Errno::SRCH),
            None => Ok(number),
        }
    }

    /// One that is also in the caller's namespaces of the `other` kinds, and beneath `root`.
    pub(crate) fn stand_in<'a>(
        &self,
        other: &[&str],
        root: Option<&'a Object>,
    ) -> Result<StandIn<'a>> {
        self.confirm(StandIn::new(self.tid, other, root.map(AsFd::as_fd)))
    }

    /// Does `work` under any Landlock ruleset that the caller has taken on.
    pub(crate) fn within_ruleset<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let Some(domain) = self.domain()? else { return work() };
        let (credentials, umask) = (&self.credentials, rustix::process::umask(Mode::empty()));
        rustix::process::umask(umask);
        domain.run(|rights| {
            rights.assume(credentials)?;
            rustix::process::umask(umask);
            rights.plainly(work)
        })
    }

    /// Opens the object for the caller's use.
    pub(crate) fn reopen(&self, object: &Object, flags: OFlags) -> Result<OwnedFd> {
        if self.may_be_nested() || self.domain()?.is_some() {
            self.act(|| object.reopen(flags))
        } else {
            self.run.namer.reopen(object, flags)
        }
    }
}
