//! Parts a project's installed packages from the user's caches.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use cerco_catalog::{Fact, Item};
use cerco_core::Action;
use rustix::fs::OFlags;

use crate::folder::Folder;
use crate::glob::matches;
use crate::layout::{Layout, Rights};
use crate::variables::Moved;

/// How many of the workspace's folders are taken for projects of their own.
const MAX_FOLDERS: usize = 64;
const MAX_DEPTH: usize = 64;
/// Copying this many takes long enough to need a word.
const MANY_FILES: usize = 2000;

/// The workspace, the current folder and the folders directly in the workspace, from the workspace.
pub(crate) fn folders(layout: &Layout) -> BTreeSet<PathBuf> {
    let top = Folder::open(&layout.workspace);
    let inner = top.iter().flat_map(Folder::entries).take(16 * MAX_FOLDERS);
    let inner = inner.filter(|(_, kind)| kind.is_dir()).take(MAX_FOLDERS).map(|(it, _)| it.into());
    let current = std::env::current_dir().unwrap_or_default();
    let current = current.strip_prefix(&layout.workspace).unwrap_or(Path::new(""));
    inner.chain([PathBuf::new(), current.into()]).collect()
}

/// Gives each installed file that is a hard link its own copy. Writing to it would change the user's
/// cache, and every other project that was installed from there.
pub(crate) fn part_hard_links(
    layout: &Layout,
    moved: &Moved,
    rights: &Rights<'_>,
) -> io::Result<()> {
    let (top, [_, records]) = (Folder::open(&layout.workspace)?, layout.open()?);
    let mut items = Vec::from_iter(moved.items(Fact::HardLinked));
    items.retain(|item| layout.users(&item.tool, item.halves().0).exists());
    let mut copied = 0;
    for item in items {
        let found = item.halves().1.split('/').fold(folders(layout), |above, part| {
            let within = |path: PathBuf| {
                let names = Vec::from_iter(top.child(&path).iter().flat_map(Folder::entries));
                names
                    .into_iter()
                    .filter(|(it, _)| matches(part, it))
                    .map(move |(it, _)| path.join(it))
            };
            above.into_iter().flat_map(within).collect()
        });
        for path in
            found.iter().filter(|it| rights.permits_in(Action::Write, &layout.workspace.join(it)))
        {
            let Ok(folder) = top.child(path) else { continue };
            // Every install adds or removes a name here, and nobody can set this time back.
            let stamp = || {
                let found = folder.stat(".".as_ref());
                format!("{:?}", found.map(|it| (it.st_ino, it.st_ctime, it.st_ctime_nsec)))
            };
            let hash = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
            let record = OsString::from(format!("parted-{}", &hash[..16]));
            if records.read(&record) != Some(stamp()) {
                part(&folder, 0, &mut copied).map_err(|error| {
                    io::Error::other(format!(
                        "{path:?} still shares files with your cache: {error}"
                    ))
                })?;
                records.write(&record, &stamp())?;
            }
        }
    }
    Ok(())
}

fn part(folder: &Folder, depth: usize, copied: &mut usize) -> io::Result<()> {
    for (name, kind) in Vec::from_iter(folder.entries()) {
        if kind.is_dir() && depth < MAX_DEPTH {
            part(&folder.child(&name)?, depth + 1, copied)?;
        } else if kind.is_file() && folder.stat(&name).is_some_and(|it| it.st_nlink > 1) {
            let mut source = folder.file(&name, OFlags::RDONLY)?;
            let before = source.metadata()?;
            folder.replace(&name, |file| {
                io::copy(&mut source, file)?;
                file.set_permissions(before.permissions())?;
                file.set_modified(before.modified()?)
            })?;
            *copied += 1;
            if *copied == MANY_FILES {
                log::warn!("copying installed packages that are hard links into your caches, once");
            }
        }
    }
    Ok(())
}

/// Has the files in which a tool notes its cache name the private one, or else the user's again. The
/// tool would refuse to add to packages that were installed from another.
pub(crate) fn note_caches(
    layout: &Layout,
    items: &[&'static Item],
    is_private: bool,
) -> io::Result<()> {
    let top = Folder::open(&layout.workspace)?;
    for item in items {
        let (place, file) = item.halves();
        let (inner, name) = file.rsplit_once('/').unwrap_or(("", file));
        let sides = [layout.users(&item.tool, place), layout.own(place)];
        let [users, own] = sides.map(|path| format!("{}/", path.display()));
        let (old, new) = if is_private { (users, own) } else { (own, users) };
        for folder in folders(layout).iter().filter_map(|it| top.child(it.join(inner)).ok()) {
            let name = OsStr::new(name);
            let Some(text) = folder.read(name).filter(|text| text.contains(&old)) else { continue };
            let permissions = folder.file(name, OFlags::RDONLY)?.metadata()?.permissions();
            folder.replace(name, |file| {
                io::Write::write_all(file, text.replace(&old, &new).as_bytes())?;
                file.set_permissions(permissions)
            })?;
        }
    }
    Ok(())
}
