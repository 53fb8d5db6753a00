//! The list of what the kernel said happened to files during a run, whoever did it.
//!
//! The trace has all that the run did. So what is here and not there, somebody else did.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

/// About 70 MB of them.
const MOST: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Happening {
    /// It was closed, after being opened to write.
    Written,
    Made,
    Removed,
    /// Another file was given its name.
    Arrived,
    /// That file was still being written.
    ArrivedOpen,
    /// It was there before its folder was watched, so what made it has no notice.
    Found,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Notice {
    /// When it was read, which is after it happened.
    pub(crate) time: i64,
    pub(crate) path: u64,
    pub(crate) what: Happening,
}

/// What stands for a path.
pub(crate) fn key(path: &Path) -> u64 {
    let hash = blake3::hash(path.as_os_str().as_encoded_bytes());
    u64::from_le_bytes(hash.as_bytes().first_chunk().copied().unwrap_or_default())
}

pub(crate) struct Log {
    file: BufWriter<File>,
    count: usize,
}

impl Log {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(File::create(path)?), count: 0 })
    }

    /// False if there is no room.
    pub(crate) fn add(&mut self, Notice { time, path, what }: Notice) -> bool {
        self.count += 1;
        let bytes = [&time.to_le_bytes()[..], &path.to_le_bytes(), &[what as u8]].concat();
        self.count <= MOST && self.file.write_all(&bytes).is_ok()
    }

    pub(crate) fn flush(&mut self) -> bool {
        self.file.flush().is_ok()
    }
}

pub(crate) fn read(path: &Path) -> impl Iterator<Item = Notice> {
    use Happening::*;
    let mut file = File::open(path).ok().map(BufReader::new);
    std::iter::from_fn(move || {
        let mut bytes = [0; 17];
        file.as_mut()?.read_exact(&mut bytes).ok()?;
        Some(Notice {
            time: i64::from_le_bytes(*bytes.first_chunk()?),
            path: u64::from_le_bytes(*bytes[8..].first_chunk()?),
            what: *[Written, Made, Removed, Arrived, ArrivedOpen, Found]
                .get(usize::from(bytes[16]))?,
        })
    })
}
