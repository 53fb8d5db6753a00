//! Starting programs.
//!
//! Only the caller can carry out its `execve`. So each stage is judged here, to give a denial its
//! `EACCES`, and then announced, so that what really starts can be confirmed.

use std::sync::atomic::Ordering;

use cerco_core::event::{Resource, Verdict};
use cerco_core::{Action, last_part};
use cerco_enforce::ExecStage;
use rustix::fs::{Access, FileType, OFlags};
use rustix::io::Errno;

use super::binary::{Format, loaded_program};
use super::reply::Reply;
use crate::caller::Call;
use crate::confirm;
use crate::errno::Result;
use crate::hold::Hold;
use crate::memory::Loading;
use crate::naming::Name;
use crate::object::Object;
use crate::remote::PAGE;

/// The kernel's limits.
const MAX_INTERPRETERS: usize = 5;
const MAX_ARGUMENT: usize = 128 << 10;
const MAX_ARGUMENTS: usize = 6 << 20;

pub(super) fn exec(call: &Call, start: i32, path: u64, list: u64, flags: i32) -> Result<Reply> {
    call.run.domains.before_exec(call.process, call.tid);
    let path = call.read_path(path)?;
    let mut file = runnable(call.find_at(start, path.clone(), flags)?)?;
    let mut arguments = read_arguments(call, list)?;
    let mut command = last_part(&path).to_vec();
    // What an interpreter is told to open.
    let mut called = match path.first() {
        Some(b'/') => path,
        _ if start == libc::AT_FDCWD => path,
        Some(_) => [format!("/dev/fd/{start}/").as_bytes(), &path].concat(),
        None => format!("/dev/fd/{start}").into(),
    };
    let mut stages = Vec::new();
    let is_unreadable = loop {
        let stage = prejudge(call, &file, &command, &arguments)?;
        let format = format(call, &file)?;
        let is_unreadable = format.is_none();
        match format.unwrap_or(Format::Other) {
            Format::Script { .. } if stages.len() >= MAX_INTERPRETERS => return Err(Errno::LOOP),
            Format::Script { interpreter, argument } => {
                stages.push(stage);
                arguments.splice(..0, argument.into_iter().chain([called]));
                file = runnable(call.find_at(libc::AT_FDCWD, interpreter.clone(), 0)?)?;
                command = last_part(&interpreter).to_vec();
                called = interpreter;
                continue;
            }
            Format::Elf { interpreter: Some(path) } => {
                let loader = runnable(call.find_at(libc::AT_FDCWD, path.clone(), 0)?)?;
                if !last_part(&call.run.namer.name(&loader)?.path).starts_with(b"ld") {
                    stages.push(prejudge(call, &loader, last_part(&path), &arguments)?);
                }
            }
            Format::Loader => stages.extend(prejudge_loaded(call, &file, &arguments)?),
            Format::Elf { interpreter: None } | Format::Other => {}
        }
        stages.push(stage);
        break is_unreadable;
    };
    call.confirm(Ok(()))?;
    Ok(Hold::take(call, stages, is_unreadable)?.map_or(Reply::Resume, Reply::Exec))
}

fn runnable(file: Object) -> Result<Object> {
    match file.facts.kind {
        FileType::RegularFile => file.check_access(Access::EXEC_OK).map(|()| file),
        FileType::Symlink => Err(Errno::LOOP),
        _ => Err(Errno::ACCESS),
    }
}

/// `None` if we can't read it.
fn format(call: &Call, file: &Object) -> Result<Option<Format>> {
    // The kernel runs a program that its caller can't read.
    match call.rights.insisting(|| call.run.namer.reopen(file, OFlags::RDONLY)) {
        Err(Errno::ACCESS) => Ok(None),
        opened => opened.map(|file| Some(Format::of(file))),
    }
}

/// Judges one stage, and records it only if it is denied. An empty `command` is the file's name.
fn prejudge(call: &Call, file: &Object, command: &[u8], list: &[Vec<u8>]) -> Result<ExecStage> {
    let stage = confirm::stage(call, file, command, list.len())?;
    let ruling = confirm::ask(call, &stage, list)?;
    if ruling.verdict == Verdict::Deny {
        call.enact(ruling)?;
    }
    Ok(stage)
}

/// Reads the arguments after the 0th.
fn read_arguments(call: &Call, list: u64) -> Result<Vec<Vec<u8>>> {
    let (mut arguments, mut total, mut at) = (Vec::new(), 0, list);
    while at != 0 {
        let length = ((PAGE - at % PAGE) / 8).clamp(1, 64) * 8;
        for pointer in call.read_bytes(at, length as usize)?.chunks_exact(8) {
            let argument = match bytemuck::pod_read_unaligned(pointer) {
                0 => return Ok(arguments.into_iter().skip(1).collect()),
                address => call.read_string(address, MAX_ARGUMENT),
            };
            let mut argument =
                argument.map_err(|e| if e == Errno::NAMETOOLONG { Errno::TOOBIG } else { e })?;
            argument.shrink_to_fit();
            total += argument.len() + 1 + pointer.len();
            if total > MAX_ARGUMENTS {
                return Err(Errno::TOOBIG);
            }
            arguments.push(argument);
        }
        at += length;
    }
    Ok(arguments)
}

/// Judges the program that a dynamic loader is asked to load.
fn prejudge_loaded(call: &Call, loader: &Object, list: &[Vec<u8>]) -> Result<Option<ExecStage>> {
    let mut loading = Loading { loader: loader.facts.id, program: None };
    let mut stage = None;
    if let Some([path, rest @ ..]) = loaded_program(list).map(|index| &list[index..])
        && let Ok(program) = call.find_at(libc::AT_FDCWD, path.clone(), 0)
    {
        stage = Some(prejudge(call, &program, last_part(path), rest)?);
        loading.program = Some(program.facts.id);
    }
    call.run.memory.loaders.change(|all| all.insert(call.process, loading));
    Ok(stage)
}

/// Called on each open. The first ELF file that a loader opens is its program, so unless that is
/// the very file that was judged, it needs `exec` now.
pub(super) fn check_loaded(call: &Call, file: &Object, name: &Name) -> Result<()> {
    let loaders = &call.run.memory.loaders;
    if !loaders.any.load(Ordering::SeqCst) || file.facts.kind != FileType::RegularFile {
        return Ok(());
    }
    let Some(loading) = loaders.change(|all| all.get(&call.process).copied()) else {
        return Ok(());
    };
    let running = Object::new(call.follow_link(format_args!("exe"))?)?;
    if running.facts.id != loading.loader
        || matches!(format(call, file)?, None | Some(Format::Script { .. } | Format::Other))
    {
        return Ok(());
    }
    if loading.program != Some(file.facts.id) {
        let path = call.judged_path(Action::Exec, name)?;
        let command = last_part(&path).to_vec();
        let program =
            Resource::Program { path, command, arguments: Vec::new(), context: name.context };
        call.enact(call.ask(Action::Exec, program)?)?;
    }
    loaders.change(|all| all.remove(&call.process));
    Ok(())
}
