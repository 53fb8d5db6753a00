//! The places on the host that a path literal means.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use cerco_catalog::{ANY_TEMPORARY, PRIVATE_HOME, TMPDIR, private_home};
use cerco_git::Repository;

use super::selection::{Copied, Setting};
use crate::mounts::{follow, follow_with, join, read_link};
use crate::{Error, HostMounts};

/// Stands before an absolute path in which no link is to be followed.
pub(super) const UNFOLLOWED: &str = "$UNFOLLOWED";

/// What `~`, `.` and the words with a `$` stand for.
pub(super) struct Host {
    pub(super) mounts: HostMounts,
    pub(super) home: PathBuf,
    pub(super) workspace: PathBuf,
    pub(super) repository: Repository,
    private_home: PathBuf,
    temporary: PathBuf,
    copied: Option<Copied>,
    /// What reading each place as a link gave. Hundreds of literals pass through the same few.
    links: RefCell<HashMap<OsString, Result<PathBuf, ErrorKind>>>,
}

pub(super) struct Places {
    /// The literal made absolute, then each other name of it.
    pub(super) names: Vec<String>,
    /// The links on the way.
    pub(super) links: Vec<PathBuf>,
    /// Where they lead.
    pub(super) real: PathBuf,
}

impl Host {
    pub(super) fn new(setting: &Setting) -> Result<Self, Error> {
        let mounts = HostMounts::read()
            .map_err(|error| Error::new(format!("can't read /proc/self/mountinfo: {error}")))?;
        let real = |what: &str, path: &Path| match path.is_absolute() {
            true => Ok(follow(path).end),
            false => Err(Error::new(format!("the {what} {path:?} is not an absolute path"))),
        };
        let (home, workspace) =
            (real("home", &setting.home)?, real("workspace", &setting.workspace)?);
        let private_home = mounts.real_path(&private_home(&home, &workspace));
        let temporary = setting.temporary.clone().unwrap_or_else(|| ANY_TEMPORARY.into());
        let (temporary, repository) = (
            name_in_real_folder(&mounts, &temporary),
            Repository::find(&workspace, &home, &setting.git_variables),
        );
        Ok(Self {
            mounts,
            repository,
            home,
            workspace,
            private_home,
            temporary,
            copied: setting.copied.clone(),
            links: RefCell::default(),
        })
    }

    /// None if `literal` is not a path on the host. `.` is `here`, or else the workspace.
    pub(super) fn places(
        &self,
        literal: &str,
        here: Option<&Path>,
    ) -> Result<Option<Places>, Error> {
        let here = here.unwrap_or(&self.workspace);
        let (first, rest) = literal.split_once('/').unwrap_or((literal, ""));
        let start = match first {
            "" if !literal.is_empty() => Path::new("/"),
            "~" => &self.home,
            "." => here,
            ".." => here.parent().unwrap_or(here),
            "$GIT_DIR" => &self.repository.folder,
            PRIVATE_HOME => return Places::below(&self.private_home, rest).map(Some),
            TMPDIR => return Places::below(&self.temporary, rest).map(Some),
            UNFOLLOWED => {
                let name = self.mounts.canonical(&Path::new("/").join(rest));
                return Places::below(&name, "").map(Some);
            }
            _ => return Ok(None),
        };
        let route = follow_with(&join(start, Path::new(rest.trim_start_matches('/'))), |place| {
            self.links.borrow_mut().entry(place.into()).or_insert_with(|| read_link(place)).clone()
        });
        let stations = (route.links.iter().map(|(link, rest)| (link, rest.as_path())))
            .filter(|(_, rest)| rest.components().all(|part| part != Component::ParentDir))
            .chain([(&route.end, Path::new(""))]);
        let mut names = Vec::new();
        for (station, rest) in stations {
            for name in [station, &self.mounts.canonical(station)] {
                let name = utf8(&join(name, rest).components().collect::<PathBuf>())?.to_owned();
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        if let Some(copied) = &self.copied {
            for other in
                Vec::from_iter(names.iter().filter_map(|it| copied.other_name(it.as_ref())))
            {
                names.push(utf8(&other)?.to_owned());
            }
        }
        let links = route.links.iter().map(|(link, _)| self.mounts.canonical(link)).collect();
        Ok(Some(Places { names, links, real: self.mounts.canonical(&route.end) }))
    }
}

impl Places {
    /// Follows no link, since runs make those in `folder`.
    fn below(folder: &Path, rest: &str) -> Result<Self, Error> {
        let real: PathBuf = folder.join(rest.trim_start_matches('/')).components().collect();
        Ok(Self { names: vec![utf8(&real)?.to_owned()], links: Vec::new(), real })
    }
}

/// Anybody can put a link in a temporary folder, so the last part isn't followed.
fn name_in_real_folder(mounts: &HostMounts, path: &Path) -> PathBuf {
    let parts = path.parent().zip(path.file_name());
    parts.map_or_else(|| path.into(), |(folder, name)| mounts.real_path(folder).join(name))
}

pub(super) fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| {
        Error::new(format!("Cedar can't name {path:?}, which is not UTF-8")).hint("rename it")
    })
}
