//! What differs between two snapshots. Folders that are alike aren't read.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::access::child;
use crate::item::{Content, Item, Version, same};
use crate::objects::Objects;

pub(crate) struct Difference {
    pub(crate) path: PathBuf,
    pub(crate) before: Version,
    pub(crate) after: Version,
}

pub(crate) fn compare(
    objects: &Objects,
    roots: Difference,
    mut found: impl FnMut(Difference),
) -> io::Result<()> {
    let mut pending = vec![roots];
    while let Some(pair) = pending.pop() {
        let sides = [&pair.before, &pair.after].map(Option::as_ref);
        let trees = sides.map(|side| side.and_then(Item::tree));
        // Nothing is known of what such a folder holds, so nothing in it counts as added or removed.
        let is_unlisted = |item: &&Item| matches!(item.content, Content::Rebuilt | Content::Closed);
        if trees[0] != trees[1] && !sides.iter().flatten().any(is_unlisted) {
            let mut entries = BTreeMap::<_, [Version; 2]>::new();
            for (side, tree) in trees.iter().enumerate() {
                for (name, item) in tree.map_or(Ok(Vec::new()), |tree| objects.tree(&tree))? {
                    entries.entry(name).or_default()[side] = Some(item);
                }
            }
            let changed = entries.into_iter().filter(|(_, [before, after])| before != after);
            pending.extend(changed.map(|(name, [before, after])| Difference {
                path: child(&pair.path, &name),
                before,
                after,
            }));
        }
        if !same(&pair.before, &pair.after) {
            found(pair);
        }
    }
    Ok(())
}

/// What is at `path` beneath `root`.
pub(crate) fn find(objects: &Objects, root: &Version, path: &Path) -> io::Result<Version> {
    path.iter().try_fold(root.clone(), |folder, part| {
        let Some(tree) = folder.as_ref().and_then(Item::tree) else { return Ok(None) };
        let mut entries = objects.tree(&tree)?.into_iter();
        Ok(entries.find(|(name, _)| name == part.as_bytes()).map(|(_, item)| item))
    })
}
