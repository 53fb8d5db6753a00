//! Making, removing and moving names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cerco_core::context::{HARD_LINKED, IGNORES_CASE};
use cerco_core::event::FileContext;
use cerco_core::moves::{Kind, Place, UNMENTIONED_NAME};
use cerco_core::{Action, Builtin, last_part};
use cerco_linux::is_casefolded;
use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use super::reply::{DONE, Reply};
use crate::caller::Call;
use crate::errno::Result;
use crate::git_config::is_commit;
use crate::naming::{Area, Name};
use crate::object::Facts;
use crate::procfs;
use crate::resolve::{Entry, Location};

/// Finds a name that nothing bears yet.
pub(super) fn vacancy(call: &Call, location: &Location, for_folder: bool) -> Result<(Entry, Name)> {
    let entry = call.entry(location)?;
    if entry.is_nameless() || call.occupant(&entry)?.is_some() {
        return Err(Errno::EXIST);
    }
    if entry.has_final_slash() && !for_folder {
        return Err(Errno::NOENT);
    }
    let name = call.name_entry(&entry)?;
    Ok((entry, name))
}

pub(super) fn make_folder(call: &Call, location: Location, mode: u32) -> Result<Reply> {
    let (entry, mut name) = vacancy(call, &location, true)?;
    name.context.empty = true;
    call.permit(Action::Create, &name)?;
    call.adopt_umask()?;
    let _making = call.run.memory.names.read();
    let mode = Mode::from_bits_truncate(mode);
    call.make((&entry, &name), || rustix::fs::mkdirat(&entry.folder, entry.name(), mode))?;
    Ok(DONE)
}

pub(super) fn make_node(call: &Call, location: Location, mode: u32) -> Result<Reply> {
    let kind = match FileType::from_raw_mode(mode) {
        _ if mode & libc::S_IFMT == 0 => FileType::RegularFile,
        FileType::Directory => return Err(Errno::PERM),
        FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL),
        kind => kind,
    };
    let (entry, name) = vacancy(call, &location, false)?;
    if matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) {
        return Err(call.refuse_file(Action::Create, &name, Builtin::Device));
    }
    call.permit(Action::Create, &name)?;
    call.adopt_umask()?;
    let _making = call.run.memory.names.read();
    let mode = Mode::from_bits_truncate(mode);
    call.make((&entry, &name), || rustix::fs::mknodat(&entry.folder, entry.name(), kind, mode, 0))?;
    Ok(DONE)
}

pub(super) fn make_link(call: &Call, target: u64, location: Location) -> Result<Reply> {
    let target = call.read_path(target)?;
    if target.is_empty() {
        return Err(Errno::NOENT);
    }
    let (entry, name) = vacancy(call, &location, false)?;
    call.permit_all(&[(Action::Create, &name)], || check_link(call, &name))?;
    let _making = call.run.memory.names.read();
    call.make((&entry, &name), || rustix::fs::symlinkat(&target, &entry.folder, entry.name()))?;
    Ok(DONE)
}

pub(super) fn remove(call: &Call, location: Location, flags: i32) -> Result<Reply> {
    if flags & !libc::AT_REMOVEDIR != 0 {
        return Err(Errno::INVAL);
    }
    let entry = call.entry(&location)?;
    // The kernel removes no `.` or `..`, and has the right error for each.
    let removed = (!entry.is_nameless()).then(|| call.occupant(&entry)?.ok_or(Errno::NOENT));
    let removed = removed.transpose()?;
    if let Some(occupant) = removed {
        match (occupant.is_folder(), flags == libc::AT_REMOVEDIR) {
            (true, false) => return Err(Errno::ISDIR),
            (false, true) => return Err(Errno::NOTDIR),
            _ => {
                let mut name = call.name_entry(&entry)?;
                name.context.empty = occupant.holds_nothing();
                check_unmounted(&occupant)?;
                call.permit(Action::Delete, &name)?;
            }
        }
    }
    let flags = AtFlags::from_bits_retain(flags as u32);
    call.act(|| rustix::fs::unlinkat(&entry.folder, &entry.spelled, flags))?;
    removed.inspect(|file| call.run.namer.made.forget(entry.name(), file));
    Ok(DONE)
}

pub(super) fn link(call: &Call, start: i32, path: u64, to: Location, flags: i32) -> Result<Reply> {
    if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
        return Err(Errno::INVAL);
    }
    let follow = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
    let file = call.find_at(start, call.read_path(path)?, follow | flags & libc::AT_EMPTY_PATH)?;
    let (entry, new) = vacancy(call, &to, false)?;
    if file.facts.mount != entry.folder.facts.mount {
        return Err(Errno::XDEV);
    }
    if file.facts.is_folder() {
        return Err(Errno::PERM);
    }
    let old = call.run.namer.name(&file)?;
    call.permit_all(&[(Action::Create, &new)], || check_move(call, &old, &new, &file.facts))?;
    let _making = call.run.memory.names.read();
    let flags = AtFlags::SYMLINK_FOLLOW;
    let link =
        || rustix::fs::linkat(CWD, procfs::path_to(&file), &entry.folder, entry.name(), flags);
    call.make((&entry, &new), link)?;
    Ok(DONE)
}

pub(super) fn rename(call: &Call, from: Location, to: Location, flags: u32) -> Result<Reply> {
    let flags = RenameFlags::from_bits_retain(flags);
    let exchange = flags == RenameFlags::EXCHANGE;
    if !exchange && !RenameFlags::NOREPLACE.contains(flags) {
        return Err(Errno::INVAL);
    }
    let (from, to) = (call.entry(&from)?, call.entry(&to)?);
    if from.folder.facts.mount != to.folder.facts.mount {
        return Err(Errno::XDEV);
    }
    if from.is_nameless() || to.is_nameless() {
        let is_taken = !from.is_nameless() && flags == RenameFlags::NOREPLACE;
        return Err(if is_taken { Errno::EXIST } else { Errno::BUSY });
    }
    // The kernel moves a name, not an object. The run must not put another behind it meanwhile.
    let _moving = call.run.memory.names.write();
    let moved = call.occupant(&from)?.ok_or(Errno::NOENT)?;
    let replaced = call.occupant(&to)?;
    match replaced {
        Some(_) if flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST),
        None if exchange => return Err(Errno::NOENT),
        _ => {}
    }
    let (old, mut new) = (call.name_entry(&from)?, call.name_entry(&to)?);
    [moved].iter().chain(&replaced).try_for_each(check_unmounted)?;
    let config = (flags.is_empty() && is_commit(&old.path, &new.path)).then(|| new.path.clone());
    let config = config
        .as_ref()
        .and_then(|path| call.run.git.harmless_config((call.judges(), call.tid), &to.folder, path));
    new.context.harmless_config = config.is_some();
    let mut rights = vec![(Action::Delete, &old)];
    if replaced.is_some() {
        rights.extend([(Action::Write, &new), (Action::Delete, &new)]);
    }
    rights.push((Action::Create, &new));
    if exchange {
        rights.extend([(Action::Write, &old), (Action::Create, &old)]);
    }
    call.permit_all(&rights, || {
        check_move(call, &old, &new, &moved)?;
        replaced.filter(|_| exchange).map_or(Ok(()), |other| check_move(call, &new, &old, &other))
    })?;
    if let Some(config) = config {
        return call.make((&to, &new), || config.install()).map(|()| DONE);
    }
    if let Some(before_move) = call.run.before_move.get().filter(|_| moved.is_folder()) {
        before_move(Path::new(OsStr::from_bytes(&old.path)));
    }
    let attempt = |flags| {
        let rename = || {
            call.act(|| {
                rustix::fs::renameat_with(
                    &from.folder,
                    &from.spelled,
                    &to.folder,
                    &to.spelled,
                    flags,
                )
            })
        };
        // A mount point may be beneath a folder.
        let moves_folder = moved.is_folder() || replaced.is_some_and(|other| other.is_folder());
        if moves_folder { call.run.namer.inner.change(rename) } else { rename() }
    };
    call.note((&to, &new), || match replaced {
        Some(_) => attempt(flags),
        // Nor may it replace what something outside has just put there, if the filesystem can tell.
        None => attempt(RenameFlags::NOREPLACE).or_else(|errno| match errno {
            Errno::INVAL => attempt(flags),
            // The worker starts the call again.
            Errno::EXIST if flags.is_empty() => Err(Errno::INTR),
            _ => Err(errno),
        }),
    })?;
    if exchange {
        call.note((&from, &old), || Ok(()))?;
    }
    if replaced.is_none_or(|other| other.id != moved.id) {
        call.run.namer.made.forget(from.name(), &moved);
        replaced.inspect(|file| call.run.namer.made.forget(to.name(), file));
    }
    Ok(DONE)
}

/// The kernel keeps only our own mount points in place. It would undo a sandbox's mount for us.
fn check_unmounted(occupant: &Facts) -> Result<()> {
    if occupant.is_mount_top { Err(Errno::BUSY) } else { Ok(()) }
}

/// Refuses a new name under which the object would gain a right or shed a mark.
fn check_move(call: &Call, old: &Name, new: &Name, object: &Facts) -> Result<()> {
    if object.is_link() {
        check_link(call, new)?;
    }
    let kind = match object.kind {
        FileType::Directory => Kind::Folder,
        FileType::Socket => Kind::Socket,
        _ => Kind::File,
    };
    let table = call.table();
    let place = |name: &Name| {
        // A file that has another name keeps that wherever it goes.
        let linked = if object.is_hard_linked() { HARD_LINKED } else { 0 };
        let place = |bits| Place::of(table, &name.path, bits | linked);
        let (given, folded) =
            (place(name.context.bits()), place(name.context.bits() | IGNORES_CASE));
        let may_differ = kind == Kind::Folder || !given.same_rights(&folded);
        if may_differ && with_spelling(name) & IGNORES_CASE != 0 { folded } else { given }
    };
    let (from, to) = (place(old), place(new));
    if old.area == Area::Unnameable || !from.builtins_let_move(&to, kind) {
        Err(call.refuse_file(Action::Create, new, Builtin::Move))
    } else if !from.may_move(table, &to, kind) {
        call.refuse_unless_auditing(new, Builtin::Move)
    } else {
        Ok(())
    }
}

/// Its context bits, once a casefolded folder has been looked for.
fn with_spelling(name: &Name) -> u8 {
    let is_folded = || is_casefolded(Path::new(OsStr::from_bytes(&name.path)));
    FileContext { ignores_case: name.context.ignores_case || is_folded(), ..name.context }.bits()
}

/// Refuses a symbolic link that would stand in for paths that a rule names.
fn check_link(call: &Call, name: &Name) -> Result<()> {
    let folder = &name.path[..name.path.len() - last_part(&name.path).len()];
    let unmentioned = [folder, &[UNMENTIONED_NAME]].concat();
    let places =
        |context| [&name.path, &unmentioned].map(|path| Place::of(call.table(), path, context));
    let [mut place, mut sibling] = places(IGNORES_CASE);
    // No spelling is mentioned in most cases, and then this one isn't.
    if !place.same_beneath(&sibling) {
        [place, sibling] = places(with_spelling(name));
    }
    if !place.same_builtins_beneath(&sibling) {
        Err(call.refuse_file(Action::Create, name, Builtin::LinkOverRule))
    } else if !place.same_beneath(&sibling) {
        call.refuse_unless_auditing(name, Builtin::LinkOverRule)
    } else {
        Ok(())
    }
}
