//! Starting a program as a shell would, from a forked child.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

/// Strings for `execve`.
struct Vector {
    _strings: Vec<CString>,
    pointers: Vec<*const libc::c_char>,
}

impl Vector {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> Result<Self> {
        let strings = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers =
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}

pub(crate) struct Command {
    /// The paths to try, in order.
    candidates: Vector,
    /// A shell, and then the arguments.
    arguments: Vector,
    environment: Vector,
}

impl Command {
    pub(crate) fn new(words: &[OsString], environment: &[(OsString, OsString)]) -> Result<Self> {
        let name = words.first().map_or(&[][..], |name| name.as_bytes());
        let search = environment
            .iter()
            .find(|(variable, _)| variable == "PATH")
            .map(|(_, path)| path.as_os_str());
        let candidates: Vec<Vec<u8>> = if name.is_empty() || name.contains(&b'/') {
            vec![name.to_vec()]
        } else {
            let folders =
                std::env::split_paths(search.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
            folders
                .map(|folder| folder.join(OsStr::from_bytes(name)).as_os_str().as_bytes().to_vec())
                .collect()
        };
        Ok(Self {
            candidates: Vector::new(candidates.into_iter())?,
            arguments: Vector::new(
                [b"/bin/sh".to_vec()]
                    .into_iter()
                    .chain(words.iter().map(|word| word.as_bytes().to_vec())),
            )?,
            environment: Vector::new(
                environment
                    .iter()
                    .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()),
            )?,
        })
    }

    /// Searches as `execvp` does, and gives the error if nothing runs.
    pub(crate) fn exec(&mut self) -> i32 {
        let (arguments, environment) =
            (&mut self.arguments.pointers, self.environment.pointers.as_ptr());
        let mut outcome = libc::ENOENT;
        for &path in self.candidates.pointers.iter().take_while(|path| !path.is_null()) {
            // SAFETY: the strings and vectors are valid and end properly.
            unsafe {
                libc::execve(path, arguments.as_ptr().add(1), environment);
                match last_error() {
                    libc::ENOEXEC => {
                        arguments[1] = path;
                        libc::execve(arguments[0], arguments.as_ptr(), environment);
                        return last_error();
                    }
                    libc::ENOENT | libc::ENOTDIR => {}
                    // A folder in PATH that the user can't search doesn't hold the command.
                    libc::EACCES if libc::access(path, libc::F_OK) != 0 => {}
                    libc::EACCES => outcome = libc::EACCES,
                    other => return other,
                }
            }
        }
        outcome
    }
}

fn last_error() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}
