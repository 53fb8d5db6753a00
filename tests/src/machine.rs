//! The machine that `tests/enter.sh` has prepared: a guest, or private namespaces.

use std::fs;
use std::path::{Path, PathBuf};

/// Where scenes are made: ext4 in a guest, tmpfs otherwise.
pub(crate) fn scratch() -> &'static Path {
    let scratch = Path::new("/run/scratch");
    // Tests rewrite /etc and much else, which must never happen on a real machine.
    assert!(scratch.join("disposable").exists(), "run this suite with `cargo xtask test`");
    scratch
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Lsm,
    FmodRet,
    Portable,
    Rootless,
}

impl Backend {
    pub const ALL: [Self; 4] = [Self::Lsm, Self::FmodRet, Self::Portable, Self::Rootless];

    /// The one that this pass of the suite is about.
    pub fn under_test() -> Self {
        let name = std::env::var("CERCO_TEST_BACKEND").unwrap_or_default();
        let backend = Self::ALL.into_iter().find(|backend| backend.name() == name);
        backend.unwrap_or_else(|| panic!("run this suite with `cargo xtask test`"))
    }

    /// Whether it is `portable`, or `rootless`, which judges files with the same code.
    pub fn is_portable() -> bool {
        matches!(Self::under_test(), Self::Portable | Self::Rootless)
    }

    pub fn is_rootless() -> bool {
        Self::under_test() == Self::Rootless
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod-ret",
            Self::Portable => "portable",
            Self::Rootless => "rootless",
        }
    }
}

/// The guest's preemption model, which debugfs shows among the others and lets root change.
pub struct Preemption;

impl Preemption {
    const FILE: &str = "/sys/kernel/debug/sched/preempt";

    pub fn current() -> String {
        fs::read_to_string(Self::FILE).unwrap().split(['(', ')']).nth(1).unwrap().to_owned()
    }

    pub fn is_on() -> bool {
        !["none", "voluntary"].contains(&Self::current().as_str())
    }

    pub fn can_be_off() -> bool {
        fs::read_to_string(Self::FILE).unwrap().contains("voluntary")
    }

    pub fn set(model: &str) {
        fs::write(Self::FILE, model).unwrap();
    }
}

/// Keeps the guest's second CPU on until it is dropped, for tests in which tasks must race.
pub struct SecondCpu(());

impl SecondCpu {
    const FILE: &str = "/sys/devices/system/cpu/cpu1/online";

    pub fn start() -> Self {
        assert!(Path::new("/run/guest").exists(), "only in a guest");
        fs::write(Self::FILE, "1").unwrap();
        Self(())
    }
}

impl Drop for SecondCpu {
    fn drop(&mut self) {
        fs::write(Self::FILE, "0").unwrap();
    }
}

/// Whether the kernel is at least this version.
pub fn kernel_is_from(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split('.').take(2).map(|number| number.parse::<u32>().unwrap()).ge([major, minor])
}

/// Who the guarded command runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    /// `tester`, who is also in the group `testers` and may use sudo.
    Normal,
}

impl User {
    pub const BOTH: [Self; 2] = [Self::Root, Self::Normal];

    /// The user's id, and that of their group.
    pub fn id(self) -> u32 {
        match self {
            Self::Root => 0,
            Self::Normal => 1500,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Normal => "tester",
        }
    }

    /// Makes `home` this user's home, for programs that ask the account database.
    pub(crate) fn move_into(self, home: &Path) {
        let mut accounts = String::new();
        for account in fs::read_to_string("/etc/passwd").unwrap().lines() {
            let mut fields: Vec<_> = account.split(':').collect();
            if fields[0] == self.name() {
                fields[5] = home.to_str().unwrap();
            }
            accounts += &(fields.join(":") + "\n");
        }
        fs::write("/etc/passwd", accounts).unwrap();
    }
}

/// The cgroups, pins and state folders of the runs that this suite started, and that still exist.
pub fn leftovers() -> Vec<PathBuf> {
    let mut found = children(Path::new("/run/cerco/runs"));
    found.extend(children(scratch()).iter().flat_map(|scene| children(&scene.join("state/runs"))));
    let cgroup = std::env::var("CERCO_TEST_CGROUP").unwrap();
    let mut pending = vec![PathBuf::from(cgroup)];
    while let Some(folder) = pending.pop() {
        for child in children(&folder).into_iter().filter(|child| child.is_dir()) {
            let is_run = child.file_name().unwrap().to_string_lossy().starts_with("cerco-");
            if is_run { found.push(child) } else { pending.push(child) }
        }
    }
    found
}

pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut children: Vec<_> = entries.map(|entry| entry.path()).collect();
    children.sort();
    children
}
