//! Changing a file's length, mode, owner, times and extended attributes.

use std::ffi::CString;

use cerco_core::Action;
use rustix::fs::{FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::numbers::{SYS_FILE_SETATTR, SYS_SETXATTRAT};
use super::reply::{DONE, Reply};
use crate::caller::Call;
use crate::errno::{Result, checked};
use crate::object::Object;
use crate::procfs;
use crate::remote::PAGE;

const MAX_ATTRIBUTE_NAME: usize = 255;
const MAX_ATTRIBUTE_VALUE: u64 = 65536;

/// How a call names its file.
pub(super) enum Subject {
    Open(i32),
    /// A folder's descriptor, the address of a path, and `AT_` flags.
    At(i32, u64, i32),
}

impl Subject {
    /// The calls that set times take a null path to mean the descriptor itself.
    fn of_times(start: i32, path: u64, flags: i32) -> Result<Self> {
        match (path, flags) {
            (0, 0) if start != libc::AT_FDCWD => Ok(Self::Open(start)),
            (0, _) if start != libc::AT_FDCWD => Err(Errno::INVAL),
            _ => Ok(Self::At(start, path, flags)),
        }
    }

    /// For a call that older kernels lack, and that takes a folder and then a path, which may be null.
    pub(super) fn of_newer_call(call: &Call, number: i64, flags: i32) -> Result<Self> {
        // SAFETY: each of these calls refuses such arguments before it reads any memory.
        if checked(unsafe { libc::syscall(number, -1, 0, -1, 0, -1, 0) }) == Err(Errno::NOSYS) {
            return Err(Errno::NOSYS);
        }
        let is_descriptor = call.word(1) == 0 && flags & libc::AT_EMPTY_PATH != 0;
        Ok(if is_descriptor {
            Self::Open(call.int(0))
        } else {
            Self::At(call.int(0), call.word(1), flags)
        })
    }

    /// The file, if its attributes may be set.
    pub(super) fn permitted(self, call: &Call) -> Result<Object> {
        let object = match self {
            Self::At(start, path, flags) => call.find_at(start, call.read_path(path)?, flags)?,
            Self::Open(fd) => {
                let file = call.duplicate(fd)?;
                if rustix::fs::fcntl_getfl(&file)?.contains(OFlags::PATH) {
                    return Err(Errno::BADF);
                }
                Object::new(file)?
            }
        };
        call.check_writable(&object)?;
        call.permit(Action::SetAttributes, &call.run.namer.name(&object)?)?;
        Ok(object)
    }
}

fn c_path_to(object: &Object) -> Result<CString> {
    CString::new(procfs::path_to(object)).map_err(|_| Errno::INVAL)
}

pub(super) fn truncate(call: &Call) -> Result<Reply> {
    let length = i64::try_from(call.word(1)).map_err(|_| Errno::INVAL)?;
    let file = call.find_at(libc::AT_FDCWD, call.read_path(call.word(0))?, 0)?;
    match file.facts.kind {
        FileType::RegularFile => call.check_writable(&file)?,
        FileType::Directory => return Err(Errno::ISDIR),
        _ => return Err(Errno::INVAL),
    }
    let mut name = call.run.namer.name(&file)?;
    name.context.hard_linked = file.facts.is_hard_linked();
    call.permit(Action::Write, &name)?;
    let path = c_path_to(&file)?;
    // SAFETY: the path is a C string.
    call.act(|| checked(unsafe { libc::truncate(path.as_ptr(), length) })).map(Reply::Value)
}

pub(super) fn mode(call: &Call, subject: Subject, mode: u32) -> Result<Reply> {
    let file = subject.permitted(call)?;
    if file.facts.is_link() {
        return Err(Errno::OPNOTSUPP);
    }
    call.act(|| rustix::fs::chmod(procfs::path_to(&file), Mode::from_bits_truncate(mode)))?;
    Ok(DONE)
}

pub(super) fn owner(call: &Call, subject: Subject, user: u32, group: u32) -> Result<Reply> {
    let file = subject.permitted(call)?;
    let path = c_path_to(&file)?;
    // SAFETY: the path is a C string.
    call.in_user_namespace(|| checked(unsafe { libc::chown(path.as_ptr(), user, group) }))
        .map(Reply::Value)
}

/// Seconds and nanoseconds, of the last access and of the last change.
type Times = [[i64; 2]; 2];

fn optional<T: bytemuck::Pod>(call: &Call, address: u64) -> Result<Option<T>> {
    (address != 0).then(|| call.read(address)).transpose()
}

pub(super) fn utimensat(call: &Call) -> Result<Reply> {
    let times: Option<Times> = optional(call, call.word(2))?;
    if times.is_some_and(|times| times.iter().all(|time| time[1] == libc::UTIME_OMIT)) {
        return Ok(DONE);
    }
    set_times(call, Subject::of_times(call.int(0), call.word(1), call.int(3))?, times)
}

#[cfg(target_arch = "x86_64")]
pub(super) fn utime(call: &Call) -> Result<Reply> {
    let seconds: Option<[i64; 2]> = optional(call, call.word(1))?;
    let times = seconds.map(|seconds| seconds.map(|second| [second, 0]));
    set_times(call, Subject::At(libc::AT_FDCWD, call.word(0), 0), times)
}

#[cfg(target_arch = "x86_64")]
pub(super) fn utimes(call: &Call, start: i32, path: u64, times: u64) -> Result<Reply> {
    let mut times: Option<Times> = optional(call, times)?;
    for [_, fraction] in times.iter_mut().flatten() {
        if !(0..1_000_000).contains(fraction) {
            return Err(Errno::INVAL);
        }
        *fraction *= 1000;
    }
    set_times(call, Subject::of_times(start, path, 0)?, times)
}

fn set_times(call: &Call, subject: Subject, times: Option<Times>) -> Result<Reply> {
    let file = subject.permitted(call)?;
    let path = c_path_to(&file)?;
    let set = || {
        let times = times.as_ref().map_or(std::ptr::null(), |times| times.as_ptr().cast());
        // SAFETY: the path is a C string, and `times` is null or laid out as two `timespec`s.
        checked(unsafe { libc::utimensat(libc::AT_FDCWD, path.as_ptr(), times, 0) })
    };
    call.act(set).map(Reply::Value)
}

fn attribute_name(call: &Call, address: u64) -> Result<Vec<u8>> {
    match call.read_string(address, MAX_ATTRIBUTE_NAME + 1) {
        Err(Errno::NAMETOOLONG) => Err(Errno::RANGE),
        name => name,
    }
}

pub(super) fn set_extended(call: &Call, subject: Subject) -> Result<Reply> {
    set_value(call, subject, call.word(1), (call.word(2), call.word(3)), call.unsigned(4))
}

pub(super) fn setxattrat(call: &Call) -> Result<Reply> {
    let subject = Subject::of_newer_call(call, SYS_SETXATTRAT, call.int(2))?;
    let arguments = read_structure(call, call.word(4), call.word(5))?;
    let (known, rest) = arguments.split_at_checked(16).ok_or(Errno::INVAL)?;
    if rest.iter().any(|&byte| byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let [length, flags]: [u32; 2] = bytemuck::pod_read_unaligned(&known[8..]);
    let value = (bytemuck::pod_read_unaligned(&known[..8]), length.into());
    set_value(call, subject, call.word(3), value, flags)
}

/// `name` is an address, and `value` an address and a length.
fn set_value(
    call: &Call,
    subject: Subject,
    name: u64,
    value: (u64, u64),
    flags: u32,
) -> Result<Reply> {
    let name = attribute_name(call, name)?;
    if value.1 > MAX_ATTRIBUTE_VALUE {
        return Err(Errno::TOOBIG);
    }
    let value = call.read_bytes(value.0, value.1 as usize)?;
    let file = subject.permitted(call)?;
    let (path, flags) = (procfs::path_to(&file), XattrFlags::from_bits_retain(flags));
    // An access list or a capability holds ids.
    call.in_user_namespace(|| rustix::fs::setxattr(&path, &name, &value, flags))?;
    Ok(DONE)
}

pub(super) fn remove_extended(call: &Call, subject: Subject, name: u64) -> Result<Reply> {
    let name = attribute_name(call, name)?;
    let file = subject.permitted(call)?;
    call.act(|| rustix::fs::removexattr(procfs::path_to(&file), &name))?;
    Ok(DONE)
}

pub(super) fn file_setattr(call: &Call) -> Result<Reply> {
    let subject = Subject::of_newer_call(call, SYS_FILE_SETATTR, call.int(4))?;
    let new = read_structure(call, call.word(2), call.word(3))?;
    let file = subject.permitted(call)?;
    let path = c_path_to(&file)?;
    // SAFETY: the path is a C string, and the kernel reads no more of `new` than its length.
    checked(unsafe {
        libc::syscall(SYS_FILE_SETATTR, libc::AT_FDCWD, path.as_ptr(), new.as_ptr(), new.len(), 0)
    })
    .map(Reply::Value)
}

/// Reads a structure that later kernels may make longer.
pub(super) fn read_structure(call: &Call, address: u64, length: u64) -> Result<Vec<u8>> {
    if length > PAGE { Err(Errno::TOOBIG) } else { call.read_bytes(address, length as usize) }
}
