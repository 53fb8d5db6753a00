//! Operations that are more than one system call. Each arm of [`perform`] shows its words.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::pty;

use crate::arguments::{all, one};
use crate::raw::{self, Submitter};
use crate::{equivalents, rewrite, sockets, stress};

/// What an operation gave: a number for `$NAME`, and text for the answer.
#[derive(Default)]
pub(crate) struct Value {
    pub(crate) number: i64,
    pub(crate) text: Vec<u8>,
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self { number, text: Vec::new() }
    }
}

impl From<Vec<u8>> for Value {
    fn from(text: Vec<u8>) -> Self {
        Self { number: 0, text }
    }
}

pub(crate) fn perform(name: &str, words: &[Vec<u8>]) -> io::Result<Value> {
    let os = |word| OsStr::from_bytes(word);
    let words_as_slices: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
    Ok(match (name, &words_as_slices[..]) {
        ("read", [path]) => fs::read(os(path))?.into(),
        // Neither creates nor truncates.
        ("write", [path, text]) => {
            File::options().write(true).open(os(path))?.write_all(text)?;
            Value::default()
        }
        ("save", [path, text]) => fs::write(os(path), text).map(|()| Value::default())?,
        ("list", [path]) => list(os(path))?.into(),
        ("slurp", [file]) => slurp(one(file))?.into(),
        ("put", [file, text]) => {
            raw::call(libc::SYS_write, &[one(file), raw::keep(text), text.len() as i64])?.into()
        }
        ("copy-into", [file, path]) => {
            let content = fs::read(os(path))?;
            raw::call(libc::SYS_write, &[one(file), raw::keep(&content), content.len() as i64])?
                .into()
        }
        ("say", [text]) => text.to_vec().into(),
        ("buffer", [content]) => one(content).into(),
        ("peek", [buffer, index]) => raw::peek(one(buffer), one(index) as usize).into(),
        ("run", [program, arguments @ ..]) => {
            return Err(command(program, arguments).exec());
        }
        ("spawn", [program, arguments @ ..]) => {
            i64::from(command(program, arguments).stdout(Stdio::null()).spawn()?.id()).into()
        }
        ("wait", [pid]) => raw::wait(one(pid)).to_string().into_bytes().into(),
        // Carries on in a new process, as entering a pid namespace requires.
        ("descend", []) => descend()?,
        ("sandbox", []) => sandbox()?,
        ("terminal", []) => terminal()?.into(),
        ("pipe", []) => {
            let (reader, mut writer) = io::pipe()?;
            writer.write_all(b"piped")?;
            i64::from(reader.into_raw_fd()).into()
        }
        (
            "dial" | "send" | "send-fast-open" | "sendmsg" | "sendmmsg" | "occupy" | "serve",
            [kind, address],
        ) => sockets::perform(name, kind, address)?.into(),
        #[cfg(target_arch = "x86_64")]
        ("i386", [number, ..]) => raw::call_32(one(number), all(&words[1..]))?.into(),
        ("uring", [by, request, ..]) => uring(by, request, all(&words[2..]))?.into(),
        ("churn", _) => stress::churn(words).into(),
        ("tally", [rounds, ..]) => stress::tally(one(rounds), &words[1..]).into(),
        ("flood", [times, path]) => stress::flood(one(times), path).into(),
        ("wake", [microseconds]) => stress::wake(one(microseconds)).into(),
        ("launch", [times, program]) => stress::launch(one(times), os(program)).into(),
        ("together", [count, name, ..]) => {
            together(one(count), &String::from_utf8_lossy(name), &words[2..])?.into()
        }
        ("race", [times, what, a, b]) => rewrite::race(one(times), what, [a, b]).into(),
        _ => {
            let us = std::process::id();
            let result = equivalents::call(name, &all(words))?;
            if std::process::id() != us {
                // The child of a `clone`.
                raw::call(libc::SYS_exit_group, &[0])?;
            }
            result.into()
        }
    })
}

/// Has `count` processes perform an operation at once. Answers with what each gave, between commas.
fn together(count: i64, name: &str, words: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let (mut reader, writer) = io::pipe()?;
    let child = || {
        let answer = [perform(name, words).unwrap().text, b",".into()].concat();
        (&writer).write_all(&answer).map_or(1, |()| 0)
    };
    let children: Vec<_> = (0..count).map(|_| raw::fork(child)).collect();
    drop(writer);
    let mut answers = Vec::new();
    reader.read_to_end(&mut answers)?;
    assert!(children.into_iter().all(|child| raw::wait(child) == 0));
    answers.pop();
    Ok(answers)
}

fn command(program: &[u8], arguments: &[&[u8]]) -> Command {
    let mut command = Command::new(OsStr::from_bytes(program));
    command.args(arguments.iter().map(|word| OsStr::from_bytes(word))).stdin(Stdio::null());
    command
}

fn list(folder: &OsStr) -> io::Result<Vec<u8>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into_vec()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names.join(&b' '))
}

fn slurp(file: i64) -> io::Result<Vec<u8>> {
    let mut content = vec![0; 4096];
    let length = raw::call(libc::SYS_read, &[file, content.as_mut_ptr() as i64, 4096])?;
    content.truncate(length as usize);
    Ok(content)
}

fn descend() -> io::Result<Value> {
    match raw::call(libc::SYS_clone, &[libc::SIGCHLD.into()])? {
        0 => Ok(Value::default()),
        child => std::process::exit(libc::WEXITSTATUS(raw::wait(child))),
    }
}

/// Becomes root in new user and mount namespaces.
fn sandbox() -> io::Result<Value> {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    raw::call(libc::SYS_unshare, &[(libc::CLONE_NEWUSER | libc::CLONE_NEWNS).into()])?;
    let set = |name: &str, text: String| {
        File::options().write(true).open(format!("/proc/self/{name}"))?.write_all(text.as_bytes())
    };
    set("setgroups", "deny".into())?;
    set("uid_map", format!("0 {user} 1"))?;
    set("gid_map", format!("0 {group} 1"))?;
    let private = (libc::MS_REC | libc::MS_PRIVATE) as i64;
    raw::call(libc::SYS_mount, &[0, raw::keep(b"/"), 0, private]).map(Value::from)
}

/// Starts a session on a new pseudo-terminal.
fn terminal() -> io::Result<i64> {
    let master = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY)?;
    pty::unlockpt(&master)?;
    let name = pty::ptsname(&master, Vec::new())?;
    let terminal =
        File::options().read(true).write(true).open(OsStr::from_bytes(name.as_bytes()))?;
    rustix::process::setsid()?;
    raw::call(libc::SYS_ioctl, &[terminal.as_raw_fd().into(), libc::TIOCSCTTY as i64])?;
    std::mem::forget(master);
    Ok(terminal.into_raw_fd().into())
}

fn uring(by: &[u8], request: &[u8], fields: [i64; 6]) -> io::Result<i64> {
    let by = match by {
        b"caller" => Submitter::Caller,
        b"worker" => Submitter::Worker,
        b"poller" => Submitter::PollingThread,
        _ => panic!("no such submitter"),
    };
    let opcode = match request {
        b"connect" => 16,
        b"openat" => 18,
        b"renameat" => 35,
        b"unlinkat" => 36,
        b"mkdirat" => 37,
        b"symlinkat" => 38,
        b"linkat" => 39,
        _ => panic!("no such request"),
    };
    raw::uring(by, opcode, fields)
}
