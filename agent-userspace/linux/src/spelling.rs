//! Folders that ignore case on a filesystem that otherwise doesn't.

use std::path::Path;

use rustix::fs::{IFlags, Mode, OFlags};

const CASEFOLD: IFlags = IFlags::from_bits_retain(0x4000_0000);

/// Whether any folder above `path` has the casefold attribute.
pub fn is_casefolded(path: &Path) -> bool {
    path.ancestors().skip(1).any(|folder| {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match rustix::fs::open(folder, flags, Mode::empty()) {
            Ok(folder) => rustix::fs::ioctl_getflags(folder).is_ok_and(|it| it.contains(CASEFOLD)),
            // A folder that can't be read could hide the attribute.
            Err(error) => error == rustix::io::Errno::ACCESS,
        }
    })
}
