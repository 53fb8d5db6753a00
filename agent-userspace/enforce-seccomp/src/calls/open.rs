//! Opening files.

use std::os::fd::OwnedFd;

use cerco_core::{Action, Builtin};
use rustix::fs::{Access, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::attributes::read_structure;
use super::reply::Reply;
use super::terminals::{self, NEW_TERMINAL, OWN_TERMINAL};
use super::{exec, path_only};
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::judge::is_public;
use crate::made::takes_names;
use crate::naming::{Area, Name};
use crate::object::Object;
use crate::resolve::{Entry, Location, MAX_LINKS, is_planted};

/// `O_TMPFILE` without the `O_DIRECTORY` that it includes.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);

/// No folder, so that an open in it gets only its flags checked.
const NOWHERE: i32 = -1;

pub(super) fn open(call: &Call, start: i32, path: u64, flags: i32, mode: u32) -> Result<Reply> {
    let flags = OFlags::from_bits_retain(flags as u32);
    if flags.intersects(UNNAMED) || flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
        // SAFETY: the path is a C string.
        let result = unsafe { libc::openat(NOWHERE, c"x".as_ptr(), flags.bits() as i32, mode) };
        accepts_flags(result.into())?;
    }
    open_at(call, call.locate(start, path)?, flags, Mode::from_bits_truncate(mode))
}

pub(super) fn openat2(call: &Call) -> Result<Reply> {
    let how = read_structure(call, call.word(2), call.word(3))?;
    // SAFETY: the kernel reads `how` and the path, and opens nothing.
    accepts_flags(unsafe {
        libc::syscall(libc::SYS_openat2, NOWHERE, c"x".as_ptr(), how.as_ptr(), how.len())
    })?;
    let [flags, mode, limits]: [u64; 3] =
        bytemuck::pod_read_unaligned(how.get(..24).ok_or(Errno::INVAL)?);
    // The higher flags are unknown here, and get the answer of a kernel that doesn't know them.
    let flags = OFlags::from_bits_retain(flags.try_into().map_err(|_| Errno::INVAL)?);
    let limits = ResolveFlags::from_bits_retain(limits) - ResolveFlags::CACHED;
    let location = call.place(call.int(0), call.read_path(call.word(1))?, limits)?;
    if flags.contains(OFlags::PATH) {
        return path_only::open(call, &location, flags);
    }
    open_at(call, location, flags, Mode::from_bits_truncate(mode as u32))
}

/// Takes the result of an open in [`NOWHERE`].
fn accepts_flags(result: i64) -> Result<()> {
    match checked(result) {
        Err(Errno::BADF) | Ok(_) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn open_at(call: &Call, location: Location, flags: OFlags, mode: Mode) -> Result<Reply> {
    let file = if flags.intersects(UNNAMED) {
        create_unnamed(call, &location, flags, mode)
    } else if flags.contains(OFlags::CREATE) {
        open_or_create(call, location, flags, mode)
    } else {
        open_existing(call, &call.find(&location, flags)?, flags)
    }?;
    Ok(Reply::File {
        file,
        writable: writes(flags),
        close_on_exec: flags.contains(OFlags::CLOEXEC),
    })
}

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
}

fn reads(flags: OFlags) -> bool {
    flags & OFlags::ACCMODE != OFlags::WRONLY
}

/// An open with `O_CREAT` among its `flags` makes a new file.
fn permit_access(call: &Call, name: &Name, flags: OFlags) -> Result<()> {
    let needs = [
        (Action::Create, flags.contains(OFlags::CREATE)),
        (Action::Read, reads(flags)),
        (Action::Write, writes(flags)),
    ];
    let parts: Vec<_> = needs.iter().filter(|need| need.1).map(|need| (need.0, name)).collect();
    call.permit_all(&parts, || Ok(()))
}

fn open_existing(call: &Call, object: &Object, flags: OFlags) -> Result<OwnedFd> {
    let facts = &object.facts;
    let mut name = call.run.namer.name(object)?;
    name.context.hard_linked = writes(flags) && object.facts.is_hard_linked();
    let refuse = |builtin| {
        let action = if writes(flags) { Action::Write } else { Action::Read };
        Err(call.refuse_file(action, &name, builtin))
    };
    match facts.kind {
        FileType::Symlink => return Err(Errno::LOOP),
        FileType::Socket => return Err(Errno::NXIO),
        FileType::Directory if writes(flags) || flags.contains(OFlags::CREATE) => {
            return Err(Errno::ISDIR);
        }
        FileType::BlockDevice => return refuse(Builtin::Device),
        FileType::CharacterDevice => {
            if let Some(builtin) = call.run.device_refusal(facts.device) {
                return refuse(builtin);
            }
        }
        FileType::RegularFile if writes(flags) => call.check_writable(object)?,
        _ => {}
    }
    match name.area {
        Area::Ordinary => check_permissions(call, object, flags)?,
        // `ps` tries the environment of every process, whoever owns it.
        Area::Process(pid) if !call.is_own(pid) => {
            call.rights.plainly(|| check_permissions(call, object, flags))?;
            if (writes(flags) || !is_public(&name))
                && call.run.contains(pid)
                && !call.may_inspect(pid)?
            {
                return Err(Errno::ACCESS);
            }
        }
        _ => {}
    }
    let flags = flags - OFlags::CREATE - OFlags::NOFOLLOW;
    permit_access(call, &name, flags)?;
    exec::check_loaded(call, object, &name)?;
    match name.area {
        Area::Process(_) | Area::Proc => open_in_procfs(call, object, &name, flags),
        _ if terminals::is_device(facts, OWN_TERMINAL) => terminals::open_own(call, object, flags),
        _ if terminals::is_device(facts, NEW_TERMINAL) => {
            let other_end = call.reopen(object, flags)?;
            call.run.namer.made.note_terminal(&other_end).map(|()| other_end)
        }
        _ => call.reopen(object, flags),
    }
}

/// What such a file shows or accepts can depend on who opened it.
fn open_in_procfs(call: &Call, object: &Object, name: &Name, flags: OFlags) -> Result<OwnedFd> {
    let reopen = || object.reopen(flags);
    if call.domain()?.is_some() {
        match call.within_ruleset(reopen) {
            // Our copy of a domain may inspect no process. A file that anyone can open shows
            // whether the ruleset objects too.
            Err(Errno::ACCESS) if matches!(name.area, Area::Process(_)) => {
                let folder = &name.path[..name.path.len() - name.within_process().len()];
                let other = call.find_at(libc::AT_FDCWD, [folder, b"/comm"].concat(), 0)?;
                call.within_ruleset(|| other.reopen(flags & OFlags::ACCMODE))
            }
            opened => opened,
        }?;
    }
    match (call.in_user_namespace(reopen), name.area) {
        // A process may look at itself, whatever it is.
        (Err(Errno::ACCESS), Area::Process(pid)) if call.is_own(pid) => {
            if object.facts.is_folder() { call.rights.insisting(reopen) } else { reopen() }
        }
        (opened, _) => opened,
    }
}

/// What the file's own permissions refuse is not judged, so it adds no event and no mark.
fn check_permissions(call: &Call, object: &Object, flags: OFlags) -> Result<()> {
    let mut access = Access::empty();
    access.set(Access::READ_OK, reads(flags));
    access.set(Access::WRITE_OK, writes(flags));
    let shift = if object.facts.owner == call.credentials.file_user() { 6 } else { 0 };
    let is_evident = object.facts.mode >> shift & access.bits() == access.bits();
    let check = || object.check_access(access);
    if is_evident { Ok(()) } else { check().or_else(|errno| call.once_more(errno, check)) }
}

fn open_or_create(call: &Call, mut at: Location, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let exclusive = flags.contains(OFlags::EXCL);
    let mut links = 0;
    loop {
        let entry = call.entry(&at)?;
        if entry.has_final_slash() {
            return Err(Errno::ISDIR);
        }
        let occupant = match call.occupant(&entry) {
            // A process's own /proc/self/fd can be closed to us and open to it.
            Err(Errno::ACCESS) if !exclusive && call.run.namer.is_in_procfs(&entry.folder)? => {
                return open_existing(call, &call.find(&at, flags)?, flags);
            }
            occupant => occupant?,
        };
        let Some(occupant) = occupant else {
            match create(call, &entry, flags, mode) {
                Err(Errno::EXIST) if !exclusive => {
                    call.confirm(Ok(()))?;
                    continue;
                }
                created => return created?.ok_or(Errno::EXIST),
            }
        };
        if exclusive {
            return Err(Errno::EXIST);
        }
        let guarded_kind = match occupant.kind {
            FileType::RegularFile => Some("regular"),
            FileType::Fifo => Some("fifos"),
            _ => None,
        };
        if occupant.owner != call.credentials.file_user()
            && guarded_kind.is_some_and(|kind| is_planted(&entry.folder.facts, &occupant, kind))
        {
            return Err(Errno::ACCESS);
        }
        match call.find(&at, flags) {
            Err(Errno::NOENT) => {}
            found => return open_existing(call, &found?, flags),
        }
        // The name is a link to nothing, or has just gone.
        if let Ok(target) = rustix::fs::readlinkat(&entry.folder, entry.name(), Vec::new()) {
            if !at.limits.is_empty() {
                return Err(call.unmediated("openat2 through a dangling link", Errno::NOSYS));
            }
            links += 1;
            if links > MAX_LINKS || flags.contains(OFlags::NOFOLLOW) {
                return Err(Errno::LOOP);
            }
            at = Location { start: Some(entry.folder.fd), path: target.into_bytes(), ..at };
        }
        call.confirm(Ok(()))?;
    }
}

/// None if the file was made, but must stay empty.
fn create(call: &Call, entry: &Entry, flags: OFlags, mode: Mode) -> Result<Option<OwnedFd>> {
    let mut name = call.name_entry(entry)?;
    if matches!(name.area, Area::Process(_) | Area::Proc) {
        return Err(Errno::NOENT);
    }
    name.context.empty = call.must_stay_empty(&name)?;
    match name.context.empty {
        true => call.permit(Action::Create, &name)?,
        false => permit_access(call, &name, flags - OFlags::TRUNC)?,
    }
    call.adopt_umask()?;
    let _making = call.run.memory.names.read();
    let flags = flags | OFlags::EXCL | OFlags::CLOEXEC | OFlags::NOCTTY;
    let open = || rustix::fs::openat(&entry.folder, entry.name(), flags, mode);
    call.make((entry, &name), open).map(|file| (!name.context.empty).then_some(file))
}

/// The file has no name to be judged by until it exists, and no effect until it is handed over.
fn create_unnamed(call: &Call, location: &Location, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let folder = call.find(location, flags)?;
    call.adopt_umask()?;
    let file = call.act(|| rustix::fs::openat(&folder, ".", flags | OFlags::CLOEXEC, mode));
    let file = Object::new(file?)?;
    if takes_names(&folder.facts, &call.run.namer.name(&folder)?.path) {
        call.run.namer.made.note_unnamed(&file.facts);
    }
    let name = call.run.namer.name(&file)?;
    permit_access(call, &name, flags | OFlags::CREATE)?;
    Ok(file.fd)
}
