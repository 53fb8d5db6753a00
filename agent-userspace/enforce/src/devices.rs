//! Which character devices reach a disk's contents.

use std::io;

use cerco_core::machine::MAJORS;
use cerco_linux::procfs::{self, Devices};

/// Tapes, SCSI devices, flash memory and raw disks.
const FIXED: [usize; 4] = [9, 21, 90, 162];
/// The drivers of the same kind that take whichever number is free.
const DYNAMIC: [&str; 6] = ["bsg", "dax", "nvme", "nvme-generic", "rpmb", "ubi"];

/// Major numbers, a bit each.
pub type Majors = [u64; MAJORS / 64];

/// Those of the drivers that this kernel has now. The numbers that it has yet to hand out are among
/// them, since it could give one to such a driver at any moment.
pub fn storage_majors() -> io::Result<Majors> {
    procfs::read("/proc/devices").map(|devices| among(&devices))
}

fn among(devices: &Devices) -> Majors {
    let drivers = devices.char_devices.iter().map(|driver| {
        (driver.major as usize, driver.name.trim_end_matches(|c: char| c.is_ascii_digit()))
    });
    let mut refused: [bool; MAJORS] =
        std::array::from_fn(|major| matches!(major, 234..=254 | 384..) || FIXED.contains(&major));
    for (major, name) in drivers.filter(|(major, _)| *major < MAJORS && !FIXED.contains(major)) {
        refused[major] = DYNAMIC.contains(&name);
    }
    let word = |bits: &[bool]| bits.iter().rfold(0, |word, &bit| word << 1 | u64::from(bit));
    std::array::from_fn(|index| word(&refused[64 * index..][..64]))
}

#[cfg(test)]
mod tests {
    use cerco_core::Builtin;
    use cerco_core::machine::device_refusal;
    use cerco_linux::procfs::Parse;

    use super::*;

    #[test]
    fn storage_and_unassigned_numbers_are_refused_and_the_rest_are_not() {
        let listing = "Character devices:\n  1 mem\n 21 sg\n136 pts\n195 nvidia\n240 nvme\n\
                       241 ubi0\n248 hidraw\n510 nvidia-uvm\n\nBlock devices:\n253 virtblk\n";
        let storage = among(&Devices::from_read(listing.as_bytes()).unwrap());
        let refusal = |major| device_refusal(major, 3, |word| storage[word]);
        assert_eq!([1, 136, 195, 248, 510].map(refusal), [None; 5]);
        assert_eq!([9, 21, 240, 241, 253, 511].map(refusal), [Some(Builtin::Device); 6]);
    }
}
