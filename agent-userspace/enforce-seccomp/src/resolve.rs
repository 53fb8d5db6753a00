//! Finds the object that a path means to the caller.
//!
//! A lookup that starts from the caller's root or one of its descriptors crosses the caller's mounts,
//! so the two of us see the same tree. Only procfs differs: there, `self` and the right to follow a
//! process's links depend on who asks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cerco_core::context::REPOSITORY;
use cerco_core::{Action, Builtin};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::caller::Call;
use crate::errno::Result;
use crate::inner_mounts::Fresh;
use crate::made::takes_names;
use crate::naming::{Area, Name};
use crate::object::{Facts, Object};
use crate::procfs;

pub(crate) const MAX_LINKS: usize = 40;

/// A path, and the folder that it starts from unless it is absolute.
pub(crate) struct Location {
    pub(crate) start: Option<OwnedFd>,
    pub(crate) path: Vec<u8>,
    /// The limits that an `openat2` asked for.
    pub(crate) limits: ResolveFlags,
}

impl Location {
    fn start(&self) -> BorrowedFd<'_> {
        self.start.as_ref().map_or(CWD, AsFd::as_fd)
    }
}

/// A name in a folder, whether or not anything bears it.
pub(crate) struct Entry {
    pub(crate) folder: Object,
    /// The last part of the path, with any slashes that follow it.
    pub(crate) spelled: Vec<u8>,
}

impl Entry {
    pub(crate) fn name(&self) -> &[u8] {
        without_final_slashes(&self.spelled)
    }

    pub(crate) fn has_final_slash(&self) -> bool {
        self.spelled.ends_with(b"/")
    }

    /// Whether the path ends in `/`, `.` or `..` rather than in a name.
    pub(crate) fn is_nameless(&self) -> bool {
        matches!(self.name(), b"" | b"." | b"..")
    }
}

fn without_final_slashes(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)]
}

fn look_up(start: impl AsFd, path: &[u8], flags: OFlags, limits: ResolveFlags) -> Result<OwnedFd> {
    rustix::fs::openat2(start, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), limits)
}

fn step(folder: impl AsFd, name: &[u8], flags: OFlags) -> Result<OwnedFd> {
    look_up(folder, name, flags, ResolveFlags::empty())
}

impl Call<'_> {
    /// Reads the path at `address`, which is relative to the caller's descriptor `start`.
    pub(crate) fn locate(&self, start: i32, address: u64) -> Result<Location> {
        self.place(start, self.read_path(address)?, ResolveFlags::empty())
    }

    pub(crate) fn place(
        &self,
        start: i32,
        path: Vec<u8>,
        limits: ResolveFlags,
    ) -> Result<Location> {
        let start = match path.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') if !limits.contains(ResolveFlags::IN_ROOT) => None,
            Some(_) => Some(self.anchor(start)?),
        };
        Ok(Location { start, path, limits })
    }

    /// The object of a call that takes `AT_EMPTY_PATH` and `AT_SYMLINK_NOFOLLOW`.
    pub(crate) fn find_at(&self, start: i32, path: Vec<u8>, flags: i32) -> Result<Object> {
        if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno::INVAL);
        }
        if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return Object::new(self.anchor(start)?);
        }
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let location = self.place(start, path, ResolveFlags::empty())?;
        self.find(&location, if follow { OFlags::empty() } else { OFlags::NOFOLLOW })
    }

    /// Of `flags`, only `NOFOLLOW` and `DIRECTORY` count.
    pub(crate) fn find(&self, location: &Location, flags: OFlags) -> Result<Object> {
        self.search(location, &location.path, flags & (OFlags::NOFOLLOW | OFlags::DIRECTORY))
    }

    pub(crate) fn entry(&self, location: &Location) -> Result<Entry> {
        let trimmed = without_final_slashes(&location.path);
        let cut = trimmed.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (folder, spelled) = match location.path.split_at(cut) {
            _ if trimmed.is_empty() => (&b"/"[..], &b"/"[..]),
            (b"", spelled) => (&b"."[..], spelled),
            parts => parts,
        };
        let folder = self.search(location, folder, OFlags::DIRECTORY)?;
        Ok(Entry { folder, spelled: spelled.to_vec() })
    }

    pub(crate) fn occupant(&self, entry: &Entry) -> Result<Option<Facts>> {
        let look = || Facts::at(&entry.folder, entry.name());
        match look().or_else(|errno| self.once_more(errno, look)) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The name of an entry that is about to change.
    pub(crate) fn name_entry(&self, entry: &Entry) -> Result<Name> {
        self.check_writable(&entry.folder)?;
        let folder = self.run.namer.name(&entry.folder)?;
        let mut name = folder.child(entry.name());
        let is_shared = takes_names(&entry.folder.facts, &folder.path);
        if is_shared || entry.name() == REPOSITORY {
            let occupant = self.occupant(entry)?;
            name.is_tracked = occupant.is_none_or(|it| self.run.namer.made.is_own(&name.path, &it));
            // Any name may be taken in a shared folder. A `.git` is the run's only once it is made.
            name.context.same_run |= name.is_tracked && (is_shared || occupant.is_some());
        }
        Ok(name)
    }

    /// Carries out `make`, which puts a file at `entry`.
    pub(crate) fn make<T: Send>(
        &self,
        place: (&Entry, &Name),
        make: impl Fn() -> Result<T> + Sync,
    ) -> Result<T> {
        self.note(place, || self.act(make))
    }

    /// The same, for a `make` that takes on the caller's rights by itself.
    pub(crate) fn note<T>(
        &self,
        (entry, name): (&Entry, &Name),
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let made = &self.run.namer.made;
        if name.is_tracked { made.note(&entry.folder, entry.name(), make) } else { make() }
    }

    pub(crate) fn is_own(&self, pid: u32) -> bool {
        pid == self.process || procfs::is_thread_of(self.process, pid)
    }

    fn search(&self, location: &Location, path: &[u8], flags: OFlags) -> Result<Object> {
        let is_bounded = location.limits.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        let (start, bound) = match self.root()?.filter(|_| !is_bounded) {
            None => (location.start(), ResolveFlags::empty()),
            Some(root) if path.starts_with(b"/") => (root.as_fd(), ResolveFlags::IN_ROOT),
            // Above its start, the kernel wouldn't know where the caller's root is.
            Some(_) => (location.start(), ResolveFlags::BENEATH),
        };
        let attempt = |limits| look_up(start, path, flags, limits | bound | location.limits);
        let met_bound = |errno| {
            let crossed = errno == Errno::XDEV && !location.limits.contains(ResolveFlags::NO_XDEV);
            !bound.is_empty() && (crossed || errno == Errno::AGAIN)
        };
        // A path without links means the same to both of us.
        match attempt(ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP) if !location.limits.contains(ResolveFlags::NO_SYMLINKS) => {}
            Err(Errno::ACCESS) if location.limits.is_empty() => {}
            Err(errno) if met_bound(errno) => {}
            found => return Object::new(found?),
        }
        // So does one that ends outside procfs without a jump through it.
        match attempt(ResolveFlags::NO_MAGICLINKS).and_then(Object::new) {
            Ok(object) if !self.run.namer.is_in_procfs(&object)? => Ok(object),
            _ if location.limits.is_empty() => self.walk(location.start(), path, flags),
            Err(errno) if errno != Errno::LOOP && !met_bound(errno) => Err(errno),
            _ => Err(self.unmediated("openat2 through a link in /proc", Errno::NOSYS)),
        }
    }

    /// Resolves `path` one part at a time.
    fn walk(&self, start: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<Object> {
        let own_root = self.root()?;
        let root = || match own_root {
            Some(root) => rustix::io::fcntl_dupfd_cloexec(root, 0),
            None => step(CWD, b"/", OFlags::empty()),
        };
        let mut rest = path.to_vec();
        let mut at = if path.starts_with(b"/") {
            root()?
        } else {
            rustix::io::fcntl_dupfd_cloexec(start, 0)?
        };
        let mut links = 0;
        while let Some(first) = rest.iter().position(|&byte| byte != b'/') {
            let length = rest[first..].iter().take_while(|&&byte| byte != b'/').count();
            let after = rest.split_off(first + length);
            let name = std::mem::replace(&mut rest, after).split_off(first);
            let needs_folder = !rest.is_empty() || flags.contains(OFlags::DIRECTORY);
            let follows = !rest.is_empty() || !flags.contains(OFlags::NOFOLLOW);
            if let Some(root) = own_root.filter(|_| name == b"..")
                && Facts::at(&at, b"")?.is_at(&root.facts)
            {
                continue;
            }
            if needs_folder {
                // Asking for a folder also triggers an automount.
                match self.descend(&at, &name, OFlags::DIRECTORY) {
                    Err(Errno::NOTDIR) => {}
                    folder => {
                        at = folder?;
                        continue;
                    }
                }
            }
            let mut next = Object::new(self.descend(&at, &name, OFlags::empty())?)?;
            if next.facts.is_link() && follows {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP);
                }
                match self.follow(&at, &name, &next)? {
                    Target::Object(object) => next = object,
                    Target::Path(target) => {
                        if target.starts_with(b"/") {
                            at = root()?;
                        }
                        rest.splice(..0, target);
                        continue;
                    }
                }
            }
            if needs_folder && !next.facts.is_folder() {
                return Err(Errno::NOTDIR);
            }
            at = next.fd;
        }
        Object::new(at)
    }

    fn descend(&self, folder: &OwnedFd, name: &[u8], flags: OFlags) -> Result<OwnedFd> {
        let attempt = || step(folder, name, flags | OFlags::NOFOLLOW);
        match attempt() {
            // A process may look into its own folder in /proc even when root owns that.
            Err(Errno::ACCESS) => {
                let folder = Object::new(rustix::io::fcntl_dupfd_cloexec(folder, 0)?)?;
                match self.run.namer.name(&folder)?.area {
                    Area::Process(pid) if self.is_own(pid) => self.rights.insisting(attempt),
                    _ => self.once_more(Errno::ACCESS, attempt),
                }
            }
            found => found,
        }
    }

    fn follow(&self, folder: &OwnedFd, name: &[u8], link: &Object) -> Result<Target> {
        let text = || Ok(Target::Path(rustix::fs::readlinkat(link, "", Vec::new())?.into_bytes()));
        if !self.run.namer.is_in_procfs(link)? {
            return if link.facts.owner == self.credentials.file_user()
                || !is_planted(&Facts::at(folder, b"")?, &link.facts, "symlinks")
            {
                text()
            } else {
                Err(Errno::ACCESS)
            };
        }
        let named = self.run.namer.name(link)?;
        let jump = || step(folder, name, OFlags::empty());
        let numbers = || match self.run.namer.fresh(link)? {
            Some(Fresh::Processes(namespace)) => namespace.numbers_of(self.tid).ok_or(Errno::NOENT),
            _ => Ok((self.process, self.tid)),
        };
        let jumped = match (named.area, name) {
            (Area::Proc, b"self") => return Ok(Target::Path(numbers()?.0.to_string().into())),
            (Area::Proc, b"thread-self") => {
                let (process, tid) = numbers()?;
                return Ok(Target::Path(format!("{process}/task/{tid}").into()));
            }
            (Area::Proc, _) => return text(),
            (Area::Process(pid), _) if self.is_own(pid) => self.rights.insisting(jump),
            (Area::Process(pid), _) if self.run.contains(pid) => {
                if self.may_inspect(pid)? {
                    self.in_user_namespace(jump)
                } else {
                    Err(Errno::ACCESS)
                }
            }
            (Area::Process(_), _) => {
                Err(self.refuse_file(Action::Read, &named, Builtin::OutsideProcess))
            }
            _ => Err(self.refuse_file(Action::Read, &named, Builtin::Unnameable)),
        };
        let object = Object::new(jumped?)?;
        if self.run.tags.any_hidden() {
            self.check_held_open(folder, name, &object)?;
        }
        Ok(Target::Object(object))
    }

    /// An `O_PATH` open isn't stopped, so it can reach the pipe or memfd of a process that has hidden
    /// itself. Such a descriptor, `name` in a process's `folder` of them, then leads nowhere.
    fn check_held_open(&self, folder: &OwnedFd, name: &[u8], object: &Object) -> Result<()> {
        let is_unjudged = match self.run.namer.name(object)?.area {
            Area::Anonymous => object.facts.kind == FileType::Fifo,
            area => area == Area::Memory && name != b"exe",
        };
        if !is_unjudged {
            return Ok(());
        }
        let about = Object::new(step(folder, &[b"../fdinfo/", name].concat(), OFlags::empty())?)?;
        let about = procfs::read(procfs::path_to(&about))?;
        let is_open = procfs::has_flag(&about, libc::O_PATH) == Some(false);
        let inode = procfs::field(&about, "ino").and_then(procfs::parse);
        if is_open && inode == Some(object.facts.id.2) { Ok(()) } else { Err(Errno::ACCESS) }
    }
}

enum Target {
    Path(Vec<u8>),
    Object(Object),
}

/// Whether the kernel's `fs.protected_*` setting for `kind` keeps others from using `file`, which
/// someone may have planted in a shared folder.
pub(crate) fn is_planted(folder: &Facts, file: &Facts, kind: &str) -> bool {
    if folder.mode & libc::S_ISVTX == 0 || folder.owner == file.owner {
        return false;
    }
    let setting = procfs::read(format!("/proc/sys/fs/protected_{kind}")).ok();
    // Some kernels show the setting only to root. Distributions turn it on.
    match setting.and_then(|text| procfs::parse(text.trim_ascii())).unwrap_or(1) {
        0 => false,
        1 => folder.mode & libc::S_IWOTH != 0,
        _ => folder.mode & (libc::S_IWOTH | libc::S_IWGRP) != 0,
    }
}
