//! The one name that a file has on the host, whatever links and bind mounts lead to it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use cerco_core::machine::IGNORING_CASE;

/// The kernel gives up after as many links.
const MAX_LINKS: usize = 40;

/// A line of `/proc/self/mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u32,
    /// The filesystem's major and minor numbers.
    pub device: (u32, u32),
    /// The folder of the filesystem that is mounted.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    pub fs_type: String,
}

/// The host's mounts. A file is named through the oldest mount that shows it.
#[derive(Clone, Debug, Default)]
pub struct HostMounts {
    /// Each with its parent's id.
    all: Vec<(Mount, u32)>,
    anchors: Vec<Mount>,
}

/// Where a path leads.
pub(crate) struct Route {
    /// Each link that was followed, and what remained of the path after it.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    pub(crate) end: PathBuf,
}

impl HostMounts {
    /// Those that this process sees.
    pub fn read() -> io::Result<Self> {
        fs::read("/proc/self/mountinfo").map(|text| Self::parse(&text))
    }

    /// Those in the text of a `mountinfo`.
    pub fn parse(mountinfo: &[u8]) -> Self {
        let all: Vec<_> = mountinfo.split(|&byte| byte == b'\n').filter_map(parse_line).collect();
        let mut mounts = Self { all, anchors: Vec::new() };
        let root = mounts.mount_of(Path::new("/"));
        let mut anchors: Vec<Mount> = Vec::new();
        for mount in root.into_iter().chain(mounts.all.iter().map(|(mount, _)| mount)) {
            if !anchors.iter().any(|older| older.shows(mount.device, &mount.root)) {
                anchors.push(mount.clone());
            }
        }
        mounts.anchors = anchors;
        mounts
    }

    /// In the order of `mountinfo`.
    pub fn all(&self) -> impl Iterator<Item = &Mount> {
        self.all.iter().map(|(mount, _)| mount)
    }

    /// The mounts that name files: that of `/`, then those that no older one covers, oldest first.
    /// A file is named by the first whose root is above it.
    pub fn anchors(&self) -> &[Mount] {
        &self.anchors
    }

    /// The host's name for `path`, which is absolute and free of links.
    pub fn canonical(&self, path: &Path) -> PathBuf {
        let named = || {
            let mount = self.mount_of(path)?;
            let inner = join(&mount.root, path.strip_prefix(&mount.mount_point).ok()?);
            let anchor = self.anchors.iter().find(|anchor| anchor.shows(mount.device, &inner))?;
            Some(join(&anchor.mount_point, inner.strip_prefix(&anchor.root).ok()?))
        };
        if is_own_process(path) { None } else { named() }.unwrap_or_else(|| path.into())
    }

    /// The host's name for what the absolute `path` leads to. It need not exist.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        self.canonical(&follow(path).end)
    }

    /// Descends from the top mount as the kernel would, so that hidden mounts are passed over.
    pub fn mount_of(&self, path: &Path) -> Option<&Mount> {
        let on_the_way: Vec<_> = (self.all.iter())
            .filter(|(mount, _)| {
                let point = mount.mount_point.as_os_str().as_bytes();
                path.as_os_str().as_bytes().starts_with(point)
                    && path.starts_with(&mount.mount_point)
            })
            .collect();
        let shallowest = |accept: &dyn Fn(&Mount, u32) -> bool| {
            (on_the_way.iter().rev().filter(|(mount, parent)| accept(mount, *parent)))
                .map(|(mount, _)| mount)
                .min_by_key(|mount| mount.mount_point.as_os_str().len())
        };
        let top = shallowest(&|mount, parent| {
            mount.id == parent || on_the_way.iter().all(|(other, _)| other.id != parent)
        });
        std::iter::successors(top, |above| {
            shallowest(&|mount, parent| parent == above.id && mount.id != above.id)
        })
        .take(on_the_way.len())
        .last()
    }
}

impl Mount {
    /// Whether its kind of filesystem ignores case, or may.
    pub fn may_ignore_case(&self) -> bool {
        self.fs_type.split('.').next().is_some_and(|kind| IGNORING_CASE.contains(&kind))
    }

    fn shows(&self, device: (u32, u32), inner: &Path) -> bool {
        self.device == device && inner.starts_with(&self.root)
    }
}

/// The kernel names a run's own processes so, whoever `self` is while the policy loads.
fn is_own_process(path: &Path) -> bool {
    path.starts_with("/proc/self") || path.starts_with("/proc/thread-self")
}

/// Follows the links in the absolute `path`, as far as it exists.
pub(crate) fn follow(path: &Path) -> Route {
    follow_with(path, read_link)
}

pub(crate) fn read_link(path: &Path) -> Result<PathBuf, io::ErrorKind> {
    fs::read_link(path).map_err(|error| error.kind())
}

pub(crate) fn follow_with(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Result<PathBuf, io::ErrorKind>,
) -> Route {
    let mut route = Route { links: Vec::new(), end: "/".into() };
    let mut remaining = path.to_path_buf();
    let mut exists = true;
    'restart: loop {
        let mut parts = remaining.components();
        while let Some(part) = parts.next() {
            match part {
                Component::RootDir => route.end = "/".into(),
                Component::ParentDir => {
                    route.end.pop();
                    exists = true;
                }
                Component::Normal(name) => route.end.push(name),
                Component::CurDir | Component::Prefix(_) => {}
            }
            let may_be_link = matches!(part, Component::Normal(_)) && !is_own_process(&route.end);
            if !exists || !may_be_link || route.links.len() == MAX_LINKS {
                continue;
            }
            match read_link(&route.end) {
                Ok(target) => {
                    route.links.push((route.end.clone(), parts.as_path().into()));
                    route.end.pop();
                    remaining = join(&target, parts.as_path());
                    continue 'restart;
                }
                Err(error) => exists = error == io::ErrorKind::InvalidInput,
            }
        }
        return route;
    }
}

/// [`Path::join`] that adds no final slash.
pub(crate) fn join(folder: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { folder.into() } else { folder.join(rest) }
}

fn parse_line(line: &[u8]) -> Option<(Mount, u32)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (id, parent) = (word()?.parse().ok()?, word()?.parse().ok()?);
    let (major, minor) = word()?.split_once(':')?;
    let device = (major.parse().ok()?, minor.parse().ok()?);
    let (root, mount_point) = (unescape(fields.next()?).into(), unescape(fields.next()?).into());
    let fs_type = fields.skip_while(|field| field != b"-").nth(1)?;
    let fs_type = OsStr::from_bytes(fs_type).to_string_lossy().into();
    Some((Mount { id, device, root, mount_point, fs_type }, parent))
}

/// Undoes the kernel's `\040`.
fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let escaped = rest.get(..3).filter(|_| first == b'\\').and_then(octal);
        bytes.push(escaped.unwrap_or(first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes)
}
