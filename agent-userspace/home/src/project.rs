//! The projects in a workspace, and what their files say of caches.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cerco_catalog::Item;
use rustix::fs::OFlags;

use crate::folder::Folder;
use crate::layout::Layout;

/// How many of the workspace's folders are taken for projects of their own.
const MAX_FOLDERS: usize = 64;

/// The workspace, the current folder and the folders directly in the workspace, from the workspace.
pub(crate) fn folders(layout: &Layout) -> BTreeSet<PathBuf> {
    let top = Folder::open(&layout.workspace);
    let inner = top.iter().flat_map(Folder::entries).take(16 * MAX_FOLDERS);
    let inner = inner.filter(|(_, kind)| kind.is_dir()).take(MAX_FOLDERS).map(|(it, _)| it.into());
    let current = std::env::current_dir().unwrap_or_default();
    let current = current.strip_prefix(&layout.workspace).unwrap_or(Path::new(""));
    inner.chain([PathBuf::new(), current.into()]).collect()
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
