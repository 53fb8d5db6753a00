//! The kernel's list of security modules.

use std::fs;

/// The modules that this boot has, as `lsm=` names them, if `bpf` isn't one.
pub fn modules_without_bpf() -> Option<String> {
    let active = fs::read_to_string("/sys/kernel/security/lsm").ok()?;
    let line = fs::read_to_string("/proc/cmdline").ok()?;
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    (!has_bpf(active.trim())).then(|| present_list(active.trim(), &line, &release))
}

fn present_list(active: &str, line: &str, release: &str) -> String {
    let version = release.split(['.', '-']).take(2).map(|number| number.parse().unwrap_or(0));
    match last_list(line) {
        Some(named) => named.to_owned(),
        // These kernels don't list this module, yet IMA panics if `lsm=` leaves it out.
        None if version.lt([6, 4]) => format!("{active},integrity"),
        None => active.to_owned(),
    }
}

/// The kernel obeys the last `lsm=` of a line.
pub fn last_list(line: &str) -> Option<&str> {
    line.split_whitespace().rev().find_map(|word| word.trim_matches('"').strip_prefix("lsm="))
}

/// Whether `bpf` is in a list as `lsm=` takes it.
pub fn has_bpf(list: &str) -> bool {
    list.split(',').any(|module| module == "bpf")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_present_list_loses_no_module() {
        assert_eq!(present_list("yama", "ro quiet", "6.12.9-amd64"), "yama");
        assert_eq!(present_list("yama", "ro nolsm=x", "6.1.0-9-amd64"), "yama,integrity");
        assert_eq!(present_list("yama", "lsm=tomoyo ro lsm=ipe,yama\n", "6.1.0"), "ipe,yama");
    }
}
