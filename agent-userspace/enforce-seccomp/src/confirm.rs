//! Judges what an exec has really started, before that makes a system call of its own.

use cerco_core::event::Resource;
use cerco_core::table::slot;
use cerco_core::{Action, Builtin, MAX_ARGUMENT_BYTES, last_part};
use cerco_enforce::ExecStage;
use rustix::io::Errno;

use crate::caller::Call;
use crate::errno::Result;
use crate::judge::Ruling;
use crate::memory::Loading;
use crate::object::Object;
use crate::procfs;
use crate::tracing::tree::{Image, Tree};

/// As the kernel gave them to the program, each with a NUL after it.
pub(crate) fn received_arguments(pid: u32) -> Vec<u8> {
    procfs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

fn split(arguments: &[u8]) -> Vec<Vec<u8>> {
    let arguments = arguments.strip_suffix(b"\0").unwrap_or(arguments);
    arguments.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// Describes the start of `file`. An empty `command` is the file's name.
pub(crate) fn stage(call: &Call, file: &Object, command: &[u8], count: usize) -> Result<ExecStage> {
    let name = call.run.namer.name(file)?;
    let (path, context) = (call.judged_path(Action::Exec, &name)?, name.context);
    let command = if command.is_empty() { last_part(&path) } else { command }.to_vec();
    Ok(ExecStage { path, command, arguments: count as u32, context })
}

/// Asks the table about a stage, whose arguments are the last ones in `list`.
pub(crate) fn ask(call: &Call, stage: &ExecStage, list: &[Vec<u8>]) -> Result<Ruling> {
    let list = &list[list.len().saturating_sub(stage.arguments as usize)..];
    let resource = || Resource::Program {
        path: stage.path.clone(),
        command: stage.command.clone(),
        arguments: list.to_vec(),
        context: stage.context,
    };
    let ruling = call.ask(Action::Exec, resource())?;
    let length: usize = list.iter().map(|argument| argument.len() + 1).sum();
    if length > MAX_ARGUMENT_BYTES && ruling.outcome.consulted & slot::ARGUMENT_GROUPS != 0 {
        return Err(call.refuse(Action::Exec, resource(), Builtin::ArgumentLimit, Errno::ACCESS));
    }
    Ok(ruling)
}

fn program(call: &Call) -> Result<Object> {
    Object::new(call.follow_link(format_args!("exe"))?)
}

/// Judges and records each stage that was `announced`, with the real binary and the real arguments.
/// After an error the process must be killed.
pub(crate) fn judge_started(
    call: &Call,
    tree: &Tree,
    announced: Option<Vec<ExecStage>>,
    arguments: &[u8],
    was_unreadable: bool,
) -> Result<()> {
    let unknown = || call.refuse_system("exec", Builtin::InternalError, Errno::ACCESS);
    // Without them, it has just been killed.
    let list = Some(arguments).filter(|all| !all.is_empty()).map(split).ok_or(Errno::SRCH)?;
    let (mut stages, binary) =
        (announced.ok_or_else(unknown)?, program(call).map_err(|_| unknown())?);
    let command = stages.pop().ok_or_else(unknown)?.command;
    let binary = stage(call, &binary, &command, list.len() - 1)?;
    for stage in stages.iter().chain([&binary]) {
        call.enact(ask(call, stage, &list[1..])?)?;
    }
    if was_unreadable {
        judge_interpreter(call, arguments)?;
    }
    let folder = Object::new(call.anchor(libc::AT_FDCWD)?).and_then(|it| call.run.namer.name(&it));
    let folder = folder.map(|name| name.path).unwrap_or_default();
    let is_recorded = tree.executed(call.process, binary.path, list, folder);
    let must_be = call.run.internet().is_some_and(|it| it.denies_on_overflow);
    if is_recorded || !must_be { Ok(()) } else { Err(Errno::ACCESS) }
}

/// For a program that we couldn't read beforehand: whatever else the kernel has mapped is its ELF
/// interpreter. With none, it may be a loader itself.
pub(crate) fn judge_interpreter(call: &Call, arguments: &[u8]) -> Result<()> {
    let unknown = || call.refuse_system("an ELF interpreter", Builtin::Unnameable, Errno::ACCESS);
    let binary = program(call).map_err(|_| unknown())?;
    let maps = procfs::read(format!("/proc/{}/maps", call.process))?;
    let mut files = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let inode = procfs::parse::<u64>(fields.nth(4)?).filter(|&inode| inode != 0)?;
        Some((inode, fields.next()?.trim_ascii_start()))
    });
    let own = rustix::fs::readlink(procfs::path_to(&binary), Vec::new())?;
    let is_other =
        |(inode, path): &(u64, &[u8])| *inode != binary.facts.id.2 || *path != own.as_bytes();
    let Some((inode, path)) = files.find(is_other) else {
        let loading = Loading { loader: binary.facts.id, program: None };
        call.run.memory.loaders.change(|all| all.insert(call.process, loading));
        return Ok(());
    };
    if last_part(path).starts_with(b"ld") {
        return Ok(());
    }
    let file = call.find_at(libc::AT_FDCWD, path.to_vec(), 0).ok();
    let file = file.filter(|file| file.facts.id.2 == inode).ok_or_else(unknown)?;
    let list = split(arguments);
    call.enact(ask(call, &stage(call, &file, b"", list.len() - 1)?, &list)?)
}

/// What tells the program that the caller runs from the one that it runs next.
pub(crate) fn image(call: &Call) -> Result<Image> {
    Ok((program(call)?.facts.id, procfs::read(format!("/proc/{}/auxv", call.tid))?))
}

/// For a process that a debugger traces: judges its last exec, if it has made one since its last
/// stopped call.
pub(crate) fn judge_unheld(call: &Call, tree: &Tree) -> Result<()> {
    let mut has_started = false;
    let announced = tree.take_announced(call.process, |exec| {
        exec.unheld.as_ref().is_some_and(|(tid, before)| {
            has_started = image(call).ok().as_ref() != Some(before);
            has_started || *tid == call.tid
        })
    });
    let Some(announced) = announced.filter(|_| has_started) else { return Ok(()) };
    judge_started(call, tree, Some(announced.stages), &received_arguments(call.process), false)
}
