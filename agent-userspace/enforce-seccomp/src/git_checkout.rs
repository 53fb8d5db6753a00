//! Lets a checkout change a file that the rules protect, to a version that the user has committed.
//!
//! Git writes a file in place, so it is given one under a name that no run can open. At git's next
//! call that is read, and takes its real name only if the content is the user's.
//!
//! Git carries on when it can't write a file, and may exit 0. But it ends by renaming a new index
//! into place, and that is made to fail.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cerco_core::Action::{self, Create, Delete, Write as Overwrite};
use cerco_core::event::Resource;
use cerco_core::moves::{self, UNMENTIONED_NAME};
use cerco_git::{Command, Guard, Version};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::errno::{Result, errno};
use crate::git_call::{Caller, Change, GitCall, Judges, Place, as_harmless};
use crate::git_config::read;
use crate::object::{Facts, FileId, Object};

/// The presets let no run change a file whose name starts so.
const PENDING: &str = ".cerco-pending-";
const MOST_BYTES: u64 = 64 << 20;

/// A file under such a name. Dropping it removes it, unless it has landed.
struct Pending {
    folder: Object,
    name: String,
}

impl Pending {
    fn next_name() -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("{PENDING}{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed))
    }

    fn make(place: &Place, name: String, mode: u32) -> Result<(Self, File)> {
        let folder = Object::new(place.folder.fd.try_clone().map_err(errno)?)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file =
            rustix::fs::openat(&folder, &name, flags, Mode::from_bits_truncate(mode & 0o777))?;
        Ok((Self { folder, name }, file.into()))
    }

    fn with(place: &Place, content: &[u8], mode: u32) -> Result<Self> {
        let (pending, mut file) = Self::make(place, Self::next_name(), mode)?;
        file.write_all(content).map(|()| pending).map_err(errno)
    }

    /// Whether nobody has it open for writing. Nobody can open it so again.
    fn is_closed(&self) -> bool {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty()) else {
            return false;
        };
        // SAFETY: the request takes a number. The lease ends as the file is closed.
        unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 }
    }

    fn land(self, place: &Place) -> Result<()> {
        let Self { folder, name } = &self;
        let rename = |flags| rustix::fs::renameat_with(folder, name, folder, place.last(), flags);
        // Not every filesystem has the flag.
        rename(RenameFlags::NOREPLACE).or_else(|errno| {
            if errno == Errno::INVAL { rename(RenameFlags::empty()) } else { Err(errno) }
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}

/// What has yet to be seen of git's last call.
enum Last {
    Writing {
        place: Place,
        pending: Pending,
        caller: Caller,
    },
    /// It was left to the enforcer, and has failed if this is still what is there.
    Doubted(Place, Option<FileId>),
}

/// One git process's work on a work tree.
#[derive(Default)]
pub(crate) struct Checkout {
    last: Option<Last>,
    /// The last file that was removed for it, and its mode, in case no other may take its place.
    removed: Option<(Vec<u8>, Vec<u8>, u32)>,
    pub(crate) has_failed: bool,
}

impl Checkout {
    /// Call it whenever that process makes another call.
    pub(crate) fn settle(&mut self, judges: Judges<'_>, guard: &Guard) {
        self.has_failed |= match self.last.take() {
            None => false,
            Some(Last::Doubted(place, before)) => place.occupant().map(|it| it.id) == before,
            Some(Last::Writing { place, pending, caller }) => {
                let has_landed = land(judges, guard, (&place, pending), &caller).is_some();
                if !has_landed {
                    judges.state.record(&judges.decide(&caller, Create, place.name.resource()));
                    let old = self.removed.take().filter(|(path, ..)| *path == place.name.path);
                    let _ = old.map(|(_, content, mode)| {
                        Pending::with(&place, &content, mode)?.land(&place)
                    });
                }
                !has_landed
            }
        };
    }

    /// Answers `call` if the rules would deny it but for what cerco can check.
    pub(crate) fn answer(
        &mut self,
        call: &GitCall<'_>,
        guard: &Guard,
        command: &Command,
        place: Place,
    ) -> Option<()> {
        let (caller, occupant) = (call.caller()?, place.occupant());
        let actions: &[Action] = match (call.change, occupant) {
            (Change::Remove | Change::RemoveFolder, Some(_)) => &[Delete],
            (Change::Create { .. }, None) if command.checks_out() => &[Create, Overwrite],
            (Change::MakeFolder { .. } | Change::MakeLink { .. }, None) if command.checks_out() => {
                &[Create]
            }
            _ => return None,
        };
        if call.judges.allows(&caller, actions, &place.name.resource()) {
            return None;
        }
        let read = as_harmless(&place.name);
        let may_help = !self.has_failed
            && caller.has_our_rights()
            && call.judges.allows(&caller, actions, &read)
            && guard.can_undo(place.path());
        let record = || call.judges.permit(&caller, actions.iter().map(|action| (*action, &read)));
        let done = may_help.then(|| match (call.change, occupant) {
            (Change::Create { mode }, _) => {
                stage(call, &place, &caller, mode).map(|it| Ok(Some(it)))
            }
            (_, Some(occupant)) => {
                self.remove(call, guard, (&place, occupant), record).map(|it| it.map(|()| None))
            }
            _ => make(call, guard, (&place, &caller), record).map(|it| it.map(|()| None)),
        });
        match done.flatten() {
            Some(Ok(Some((pending, file)))) => {
                call.listener.hand_over(call.id, file.as_fd(), false);
                self.last = Some(Last::Writing { place, pending, caller });
            }
            Some(result) => {
                self.has_failed |= result.is_err() && call.change != Change::RemoveFolder;
                call.listener.finish(call.id, result.map(|_| 0));
            }
            // Git tries to remove each folder that it may have emptied.
            None if call.change == Change::RemoveFolder => return None,
            None => {
                self.last = Some(Last::Doubted(place, occupant.map(|it| it.id)));
                return None;
            }
        }
        Some(())
    }

    fn remove(
        &mut self,
        call: &GitCall<'_>,
        guard: &Guard,
        (place, occupant): (&Place, Facts),
        record: impl Fn() -> Option<()>,
    ) -> Option<Result<()>> {
        // A sandbox has mounted something there, and our call would undo that.
        (!occupant.is_mount_top && occupant.is_folder() == (call.change == Change::RemoveFolder))
            .then_some(())?;
        if occupant.is_folder() {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let folder =
                rustix::fs::openat(&place.folder, place.last(), flags, Mode::empty()).ok()?;
            if rustix::fs::Dir::new(folder).ok()?.nth(2).is_some() {
                return Some(Err(Errno::NOTEMPTY));
            }
            guard.may_remove(place.path(), Version::Folder).then_some(())?;
        } else if occupant.is_link() {
            let target = rustix::fs::readlinkat(&place.folder, place.last(), Vec::new()).ok()?;
            // Such a link couldn't be made again.
            (hides_nothing(call.judges, place)
                && guard.may_remove(place.path(), Version::Link(target.as_bytes())))
            .then_some(())?;
        } else {
            let (content, _) = read(&place.folder, place.last(), MOST_BYTES)?;
            guard.may_remove(place.path(), Version::File(&content)).then_some(())?;
            self.removed = Some((place.name.path.clone(), content, occupant.mode));
        }
        let flags = if occupant.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        record().map(|()| rustix::fs::unlinkat(&place.folder, place.last(), flags))
    }
}

/// None unless the rules keep the run from the file that git is to write.
fn stage(call: &GitCall<'_>, place: &Place, caller: &Caller, mode: u32) -> Option<(Pending, File)> {
    let name = Pending::next_name();
    let path =
        [&place.name.path[..place.name.path.len() - place.last().len()], name.as_bytes()].concat();
    let file = Resource::File { path, context: place.name.context };
    let is_open =
        [Overwrite, Delete].iter().any(|action| call.judges.allows(caller, &[*action], &file));
    (!is_open).then(|| Pending::make(place, name, mode & !caller.umask).ok())?
}

fn land(
    judges: Judges<'_>,
    guard: &Guard,
    (place, pending): (&Place, Pending),
    caller: &Caller,
) -> Option<()> {
    let is_closed = pending.is_closed();
    let (content, about) = read(&pending.folder, pending.name.as_bytes(), MOST_BYTES)?;
    guard.is_users(place.path(), Version::File(&content)).then_some(())?;
    // Git has noted the file's inode in its index, so a copy is second best.
    let pending =
        if is_closed { pending } else { Pending::with(place, &content, about.st_mode).ok()? };
    let file = as_harmless(&place.name);
    judges.permit(caller, [(Create, &file), (Overwrite, &file)])?;
    pending.land(place).ok()
}

fn make(
    call: &GitCall<'_>,
    guard: &Guard,
    (place, caller): (&Place, &Caller),
    record: impl Fn() -> Option<()>,
) -> Option<Result<()>> {
    match call.change {
        Change::MakeFolder { mode } if guard.is_users(place.path(), Version::Folder) => {
            let mode = Mode::from_bits_truncate(mode & 0o777 & !caller.umask);
            record().map(|()| rustix::fs::mkdirat(&place.folder, place.last(), mode))
        }
        Change::MakeLink { target } => {
            let target = call.read_string(target)?;
            (hides_nothing(call.judges, place)
                && guard.is_users(place.path(), Version::Link(&target)))
            .then_some(())?;
            record().map(|()| rustix::fs::symlinkat(target, &place.folder, place.last()))
        }
        _ => None,
    }
}

/// Whether no rule names a path beneath `place`, which a link there would hide.
fn hides_nothing(judges: Judges<'_>, place: &Place) -> bool {
    let path = &place.name.path;
    let sibling = [&path[..path.len() - place.last().len()], &[UNMENTIONED_NAME]].concat();
    let of = |path| moves::Place::of(judges.table, path, cerco_core::context::IGNORES_CASE);
    of(path).same_beneath(&of(&sibling))
}
