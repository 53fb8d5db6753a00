//! The first step of a snapshot: finding what there is, and what of it is saved already.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cerco_catalog::{Catalog, Fact};
use rustix::fs::{Access as Right, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use super::{Scan, Taken, parallel};
use crate::access::{Access, child, is_absent, names_in};
use crate::item::{Content, Digest, Item, Place, Tree, Version, join};

const MOST_NAMES: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Done,
    ToSave,
    /// The folder at this place in the list.
    Folder(usize),
    /// It was removed while the snapshot was taken.
    Gone,
}

pub(super) struct Entry {
    pub(super) name: Vec<u8>,
    pub(super) item: Item,
    pub(super) state: State,
}

/// Every folder comes after its parent. The first is made up, and holds the root with an empty name.
#[derive(Default)]
pub(super) struct Folder {
    /// From the root.
    pub(super) path: PathBuf,
    pub(super) entries: Vec<Entry>,
    pub(super) is_closed: bool,
    /// Its listing in the last snapshot, if that still holds for all but the folders in it.
    pub(super) previous: Option<Digest>,
    base: Option<Digest>,
    /// For each folder in it that is yet to be listed: its entry, `previous` and `base`.
    inner: Vec<(usize, Option<Digest>, Option<Digest>)>,
}

impl Folder {
    pub(super) fn path_of(&self, top: &Path, name: &[u8]) -> PathBuf {
        join(&join(top, &self.path), std::ffi::OsStr::from_bytes(name).as_ref())
    }
}

pub(super) fn list(scan: &Scan<'_>, access: &Access, taken: &mut Taken) -> Result<Vec<Folder>> {
    let lister = Lister { scan, access, now: cerco_linux::time::now() };
    let (mut folders, mut done, mut names) = (vec![lister.list_root()?], 0, 0);
    while done < folders.len() {
        let end = folders.len();
        for index in done..end {
            names += folders[index].entries.len();
            for (entry, previous, base) in std::mem::take(&mut folders[index].inner) {
                let path = folders[index].path_of("".as_ref(), &folders[index].entries[entry].name);
                folders[index].entries[entry].state = State::Folder(folders.len());
                taken.folders.push(join(scan.root, &path));
                folders.push(Folder { path, previous, base, ..Folder::default() });
            }
        }
        ensure!(names <= MOST_NAMES, "{} holds over {MOST_NAMES} files", Place::from(scan.root));
        parallel::each(&mut folders[end..], |folder| lister.list_folder(folder))?;
        done = end;
    }
    for folder in &folders {
        let rebuilt = folder.entries.iter().filter(|entry| entry.item.content == Content::Rebuilt);
        taken.rebuilt.extend(rebuilt.map(|entry| folder.path_of(scan.root, &entry.name)));
    }
    Ok(folders)
}

/// The files, named from inside a folder called `name`, of which any shows that it can be rebuilt.
fn signs_of_rebuilding(name: &[u8]) -> impl Iterator<Item = &'static str> {
    let items = Catalog::get().all(Fact::Rebuilt).iter().map(|item| item.halves());
    items.filter(move |(names, _)| names.split('|').any(|it| it.as_bytes() == name)).map(|it| it.1)
}

pub(crate) fn may_be_rebuilt(name: &[u8]) -> bool {
    signs_of_rebuilding(name).next().is_some()
}

/// What is at `name` in `folder`. A file comes as unsaved, and a folder as closed.
pub(crate) fn describe(
    folder: &OwnedFd,
    name: &[u8],
    stat: &Stat,
    now: i64,
) -> Result<Item, Errno> {
    let content = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Content::Unsaved,
        FileType::Directory => Content::Closed,
        FileType::Symlink => Content::Link(rustix::fs::readlinkat(folder, name, [])?.into_bytes()),
        FileType::Fifo => Content::Pipe,
        _ => Content::Special,
    };
    Ok(Item::new(content, stat, now))
}

fn lookup<'a>(tree: &'a Tree, name: &[u8]) -> Option<&'a Item> {
    tree.binary_search_by(|entry| entry.0[..].cmp(name)).ok().map(|at| &tree[at].1)
}

struct Lister<'a> {
    scan: &'a Scan<'a>,
    access: &'a Access,
    now: i64,
}

impl Lister<'_> {
    fn list_root(&self) -> Result<Folder> {
        let Scan { source, previous, base, .. } = *self.scan;
        let as_tree = |version: &Version| Tree::from_iter(version.clone().map(|it| (vec![], it)));
        let mut top = Folder::default();
        let root = match self.access.open(source, OFlags::PATH) {
            Err(errno) if is_absent(errno) => return Ok(top),
            root => root.with_context(|| format!("can't reach {}", Place::from(source)))?,
        };
        let (previous, base) = (as_tree(previous), base.map(as_tree).unwrap_or_default());
        self.add(&mut top, &root, (vec![], &rustix::fs::fstat(&root)?), &previous, &base)?;
        Ok(top)
    }

    fn list_folder(&self, folder: &mut Folder) -> Result<()> {
        let path = join(self.scan.source, &folder.path);
        // Without it, files are only read again.
        let previous = folder.previous.and_then(|digest| self.scan.objects.tree(&digest).ok());
        let base = folder.base.map(|digest| self.scan.objects.tree(&digest)).transpose()?;
        let known = previous.as_ref().unwrap_or(const { &Tree::new() });
        match self.read(folder, &path, known, base.unwrap_or_default()) {
            Ok(()) => {}
            Err(errno) if is_absent(errno) => (folder.entries, folder.inner) = Default::default(),
            Err(Errno::ACCESS | Errno::PERM | Errno::NAMETOOLONG | Errno::NOTCONN) => {
                *folder =
                    Folder { is_closed: true, path: folder.path.clone(), ..Folder::default() };
            }
            Err(errno) => Err(errno).with_context(|| format!("can't list {}", Place(path)))?,
        }
        let is_same = |tree: Tree| {
            let now = folder.entries.iter().map(|entry| (&entry.name, &entry.item));
            tree.iter().map(|(name, item)| (name, item)).eq(now)
        };
        folder.previous = folder.previous.filter(|_| previous.is_some_and(is_same));
        Ok(())
    }

    fn read(
        &self,
        folder: &mut Folder,
        path: &Path,
        previous: &Tree,
        mut base: Tree,
    ) -> Result<(), Errno> {
        let open = self.access.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        if !base.is_empty() && crate::layer::is_opaque(&open) {
            base.clear();
        }
        let real = join(self.scan.root, &folder.path);
        let skipped = self.scan.skipped.iter().filter_map(|it| {
            let rest = it.bytes().strip_prefix(real.as_os_str().as_bytes())?;
            if real.parent().is_none() { Some(rest) } else { rest.strip_prefix(b"/") }
        });
        let (skipped, names) = (Vec::from_iter(skipped), names_in(&open)?);
        let is_replaced = |name: &Vec<u8>| names.binary_search(name).is_ok();
        let beneath = Vec::from_iter(base.iter().filter(|(name, _)| !is_replaced(name)).cloned());
        let mut beneath = beneath.into_iter().peekable();
        let kept = |(name, item)| Entry { name, item, state: State::Done };
        folder.entries.reserve_exact(names.len() + beneath.len());
        for name in names.into_iter().filter(|name| !skipped.contains(&&name[..])) {
            folder
                .entries
                .extend(std::iter::from_fn(|| beneath.next_if(|it| it.0 < name)).map(kept));
            let stat = || rustix::fs::statat(&open, &name[..], AtFlags::SYMLINK_NOFOLLOW);
            let added = self.access.insisting(path, stat).and_then(|stat| {
                match self.scan.base.is_some() && crate::layer::is_whiteout(&stat) {
                    true => Ok(()),
                    false => self.add(folder, &open, (name, &stat), previous, &base),
                }
            });
            // It went, or stopped being a link, since the folder was listed.
            added.or_else(|errno| {
                if [Errno::NOENT, Errno::INVAL].contains(&errno) { Ok(()) } else { Err(errno) }
            })?;
        }
        folder.entries.extend(beneath.map(kept));
        Ok(())
    }

    fn add(
        &self,
        folder: &mut Folder,
        open: &OwnedFd,
        (name, stat): (Vec<u8>, &Stat),
        previous: &Tree,
        base: &Tree,
    ) -> Result<(), Errno> {
        let (mut item, before) = (describe(open, &name, stat, self.now)?, lookup(previous, &name));
        let mut state = State::Done;
        if item.is_folder() {
            let decided = lookup(base, &name).or(before.filter(|_| self.scan.continues));
            let is_rebuilt = match decided.map(|item| &item.content) {
                Some(Content::Rebuilt) => true,
                Some(Content::Folder(_)) => false,
                _ => self.can_be_rebuilt(folder, &name),
            };
            let previous = before.and_then(Item::tree);
            item.content = if is_rebuilt {
                Content::Rebuilt
            } else {
                Content::Folder(previous.unwrap_or_default())
            };
            let base = lookup(base, &name).and_then(Item::tree);
            folder.inner.extend((!is_rebuilt).then_some((folder.entries.len(), previous, base)));
        } else if item.is_file() {
            let is_usable = |before: &&Item| match before.digest() {
                Some(digest) => {
                    !self.scan.is_doubtful || self.scan.objects.has(digest, before.size)
                }
                None => self.scan.continues && before.is_file(),
            };
            match before.filter(|it| it.is_settled && it.has_times_of(&item)).filter(is_usable) {
                Some(before) => item.content = before.content.clone(),
                None => state = State::ToSave,
            }
        }
        folder.entries.push(Entry { name, item, state });
        Ok(())
    }

    fn can_be_rebuilt(&self, parent: &Folder, name: &[u8]) -> bool {
        let tops = [Some(self.scan.source), self.scan.base.map(|_| self.scan.root)];
        signs_of_rebuilding(name).any(|sign| {
            let mut folders = tops.into_iter().flatten().map(|top| parent.path_of(top, name));
            folders.any(|it| rustix::fs::access(child(&it, sign.as_bytes()), Right::EXISTS).is_ok())
        })
    }
}
