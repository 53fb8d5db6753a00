//! The last step: storing the files that are new, and then the folders' listings.

use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::limit::weight;
use super::list::{Folder, State};
use super::{Scan, Taken, parallel};
use crate::access::{Access, is_absent};
use crate::item::{Content, Item, Place, Tree, join};
use crate::objects::{Objects, SMALL, copy_hashing};

const LARGEST_INDEX: u64 = 64 << 20;

/// Fills in the content of `item`, which is the file at `path`, and keeps it among any `objects`.
pub(crate) fn read_file(
    access: &Access,
    path: &Path,
    item: &mut Item,
    objects: Option<&Objects>,
) -> io::Result<()> {
    let (file, stat) = access.read(path)?;
    let (size, is_index) = (stat.st_size as u64, path.ends_with("index"));
    (item.content, item.size) = if size <= if is_index { LARGEST_INDEX } else { SMALL } {
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        let digest =
            objects.map_or_else(|| Ok(blake3::hash(&bytes).into()), |it| it.add(&bytes))?;
        let staged = is_index.then(|| crate::git::staged(&bytes)).flatten();
        (staged.map_or(Content::File(digest), |it| Content::Index(digest, it)), bytes.len() as u64)
    } else {
        let hash = || copy_hashing((&file).take(size), io::sink());
        let (digest, size) = objects.map_or_else(hash, |it| it.add_file(&file, size))?;
        (Content::File(digest), size)
    };
    Ok(())
}

pub(super) fn save(
    scan: &Scan<'_>,
    access: &Access,
    mut folders: Vec<Folder>,
    taken: &mut Taken,
) -> Result<()> {
    let mut jobs = Vec::new();
    for Folder { path, entries, previous, .. } in &mut folders {
        let before = jobs.len();
        jobs.extend(
            entries.iter_mut().filter(|it| it.state == State::ToSave).map(|it| (&*path, it)),
        );
        *previous = previous.filter(|_| jobs.len() == before);
    }
    let (done, unreadable) = (AtomicU64::new(0), Mutex::new(Vec::new()));
    parallel::each(&mut jobs, |(folder, entry)| {
        let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(&entry.name);
        let (inner, size) = (join(folder, name.as_ref()), weight(&entry.item));
        let path = join(scan.source, &inner);
        let read = read_file(access, &path, &mut entry.item, Some(scan.objects));
        match read.as_ref().err().and_then(Errno::from_io_error) {
            Some(errno) if is_absent(errno) => entry.state = State::Gone,
            Some(Errno::ACCESS | Errno::PERM | Errno::NAMETOOLONG | Errno::AGAIN) => {
                unreadable
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(join(scan.root, &inner));
            }
            _ => read.with_context(|| format!("can't save {}", Place(path)))?,
        }
        (scan.progress)(done.fetch_add(size, Relaxed) + size, taken.added);
        anyhow::Ok(())
    })?;
    taken.unsaved.extend(unreadable.into_inner().unwrap_or_else(PoisonError::into_inner));

    let mut contents = vec![Content::Closed; folders.len()];
    while let Some(Folder { path, entries, is_closed, mut previous, .. }) = folders.pop() {
        let mut tree = Tree::with_capacity(entries.len());
        for mut entry in entries.into_iter().filter(|entry| entry.state != State::Gone) {
            if let State::Folder(index) = entry.state {
                previous = previous.filter(|_| entry.item.content == contents[index]);
                entry.item.content = contents[index].clone();
            }
            tree.push((entry.name, entry.item));
        }
        if folders.is_empty() {
            taken.version = tree.pop().map(|(_, item)| item);
        } else if is_closed {
            taken.unsaved.push(join(scan.root, &path));
        } else {
            let digest = previous.map_or_else(|| scan.objects.add_tree(&tree), Ok);
            contents[folders.len()] =
                Content::Folder(digest.context("can't save a folder's listing")?);
        }
    }
    Ok(())
}
