//! Reads enough of a program to know what else starting it would run.

use std::os::fd::AsFd;

use bytemuck::Pod;

/// How much of a script the kernel reads.
const HEAD: usize = 256;
const MAX_TABLE: u64 = 65536;
const SEGMENT_SIZE: usize = 56;
const DT_SONAME: u64 = 14;

/// A dynamic loader's options that take a value.
const OPTIONS_WITH_VALUES: [&[u8]; 7] = [
    b"--argv0",
    b"--audit",
    b"--glibc-hwcaps-mask",
    b"--glibc-hwcaps-prepend",
    b"--inhibit-rpath",
    b"--library-path",
    b"--preload",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Format {
    Script {
        interpreter: Vec<u8>,
        argument: Option<Vec<u8>>,
    },
    /// An ELF program, and the loader that it names.
    Elf {
        interpreter: Option<Vec<u8>>,
    },
    /// An ELF library that needs no loader, as a dynamic loader is.
    Loader,
    Other,
}

impl Format {
    pub(super) fn of(file: impl AsFd) -> Self {
        let read = |offset, length: u64| {
            let mut bytes = vec![0; length.min(MAX_TABLE) as usize];
            let count = rustix::io::pread(&file, &mut bytes, offset).unwrap_or(0);
            bytes.truncate(count);
            bytes
        };
        let head = read(0, HEAD as u64);
        match head.strip_prefix(b"#!") {
            Some(line) => Self::of_script(line),
            None if head.starts_with(b"\x7fELF") => {
                Self::of_elf(&head, read).unwrap_or(Self::Elf { interpreter: None })
            }
            None => Self::Other,
        }
    }

    fn of_script(line: &[u8]) -> Self {
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let trim = |text: &'_ [u8]| {
            let start = text.iter().take_while(|byte| is_blank(byte)).count();
            let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(start, |last| last + 1);
            text[start..end].to_vec()
        };
        let line = &line[..line.len().min(HEAD - 3)];
        let mut interpreter =
            trim(line.split(|byte| matches!(byte, b'\n' | 0)).next().unwrap_or(line));
        let rest = interpreter.iter().position(is_blank).map(|end| interpreter.split_off(end));
        if interpreter.is_empty() {
            return Self::Other;
        }
        Self::Script { interpreter, argument: rest.map(|rest| trim(&rest)) }
    }

    /// Reads the file as 64-bit. No other kind can make a system call in a run.
    fn of_elf(head: &[u8], read: impl Fn(u64, u64) -> Vec<u8>) -> Option<Self> {
        let (offset, count) = (field(head, 32)?, field::<u16>(head, 56)?);
        let segments = read(offset, u64::from(count) * SEGMENT_SIZE as u64);
        let contents = |kind: u32| {
            let segment =
                segments.chunks_exact(SEGMENT_SIZE).find(|s| field(s, 0) == Some(kind))?;
            Some(read(field(segment, 8)?, field(segment, 32)?))
        };
        if let Some(path) = contents(libc::PT_INTERP) {
            let interpreter = path.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
            return Some(Self::Elf { interpreter });
        }
        let dynamic = contents(libc::PT_DYNAMIC)?;
        let mut tags = dynamic.chunks_exact(16).filter_map(|entry| field::<u64>(entry, 0));
        tags.any(|tag| tag == DT_SONAME).then_some(Self::Loader)
    }
}

fn field<T: Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    bytes.get(offset..offset + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Which of a dynamic loader's arguments is the program to load.
pub(super) fn loaded_program(arguments: &[Vec<u8>]) -> Option<usize> {
    let mut index = 0;
    while arguments.get(index)?.starts_with(b"--") {
        index += if OPTIONS_WITH_VALUES.contains(&arguments[index].as_slice()) { 2 } else { 1 };
    }
    Some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_has_an_interpreter_and_at_most_one_argument() {
        let script = |interpreter: &str, argument: Option<&str>| Format::Script {
            interpreter: interpreter.into(),
            argument: argument.map(Into::into),
        };
        assert_eq!(Format::of_script(b"/bin/sh\necho"), script("/bin/sh", None));
        assert_eq!(Format::of_script(b" /bin/sh \t"), script("/bin/sh", None));
        assert_eq!(Format::of_script(b"/bin/env  -S a b \n"), script("/bin/env", Some("-S a b")));
        assert_eq!(Format::of_script(b"  \n/bin/sh"), Format::Other);
    }

    #[test]
    fn a_loaders_program_follows_its_options() {
        let find = |line: &str| loaded_program(&line.split(' ').map(Vec::from).collect::<Vec<_>>());
        assert_eq!(find("/bin/cat --help"), Some(0));
        assert_eq!(find("--inhibit-cache --argv0 /bin/true /bin/cat"), Some(3));
        assert_eq!(find("--library-path"), None);
    }
}
