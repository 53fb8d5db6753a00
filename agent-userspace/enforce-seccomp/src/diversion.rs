//! Carries out a rename that the rules deny, by saving what it would add in another file.

use std::os::unix::ffi::OsStrExt;

use cerco_core::Action::{Create, Delete, Read, Write};
use cerco_core::event::Resource;
use cerco_core::last_part;
use cerco_enforce::Diversion;
use rustix::fs::AtFlags;

use crate::git_call::{Change, GitCall};
use crate::git_config::read;

/// Claude Code reads no larger settings.
const MOST_BYTES: u64 = 2 << 20;

/// None if the call has yet to be answered.
pub(crate) fn divert(call: &GitCall<'_>, diversion: &Diversion) -> Option<()> {
    let Change::Rename { from, is_plain: true } = call.change else { return None };
    let name = diversion.from.file_name()?.as_bytes();
    let path = call.path().filter(|path| last_part(path) == name && !call.judges.state.audit())?;
    let source = call.read_string(from.1)?;
    // A program that saves a file writes it under a longer name first.
    source
        .strip_prefix(&path[..])
        .filter(|rest| rest.starts_with(b".tmp") && !rest.contains(&b'/'))?;
    let (target, draft) = (
        call.place(&path).filter(|it| it.path() == diversion.from)?,
        call.place_from(from.0, &source)?,
    );
    let (caller, judges) = (call.caller().filter(|it| it.has_our_rights())?, call.judges);
    let [target_file, draft_file] = [&target, &draft].map(|place| place.name.resource());
    let other = Resource::file(diversion.to.as_os_str().as_bytes());
    let is_due = !judges.allows(&caller, &[Create], &target_file)
        && judges.allows(&caller, &[Read], &target_file)
        && judges.allows(&caller, &[Read, Delete], &draft_file)
        && judges.allows(&caller, &[Write], &other);
    let (new, _) = is_due.then(|| read(&draft.folder, draft.last(), MOST_BYTES))??;
    let old = read(&target.folder, name, MOST_BYTES).map_or(b"{}".into(), |(text, _)| text);
    (diversion.save)(&old, &new).then_some(())?;
    judges.permit(&caller, [(Read, &draft_file), (Write, &other), (Delete, &draft_file)])?;
    let removed = rustix::fs::unlinkat(&draft.folder, draft.last(), AtFlags::empty());
    call.listener.finish(call.id, removed.map(|()| 0));
    Some(())
}
