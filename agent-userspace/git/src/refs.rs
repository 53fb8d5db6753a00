//! What a repository's refs point to, and the other stores that it borrows objects from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files::{as_path, list, read, read_up_to};
use crate::objects::from_hex;
use crate::repository::Repository;

/// Tags come last, so they are the first to be left out.
const MOST_REFS: usize = 5000;
const MOST_PACKED_BYTES: u64 = 64 << 20;

/// An id in hexadecimal, by the name of its ref. A borrowed store is its own name and value.
pub(crate) type Tips = BTreeMap<String, String>;

pub(crate) fn tips(repository: &Repository) -> Tips {
    let Repository { folder, own_folder, .. } = repository;
    let mut tips = Tips::new();
    let mut add = |name: &Path, id: &[u8]| {
        if from_hex(id).is_some() {
            tips.insert(name.to_string_lossy().into(), String::from_utf8_lossy(id).into());
        }
    };
    let packed = read_up_to(&folder.join("packed-refs"), MOST_PACKED_BYTES).unwrap_or_default();
    for line in packed.split(|byte| *byte == b'\n').take(4 * MOST_REFS) {
        let mut words = line.splitn(2, |byte| *byte == b' ');
        words.next().zip(words.next()).inspect(|(id, name)| add(as_path(name), id));
    }
    let (mut pending, mut left) = (vec![folder.join("refs")], 4 * MOST_REFS);
    while let Some(inner) = pending.pop() {
        for (path, kind) in list(&inner).unwrap_or_default().into_iter().take(left) {
            left -= 1;
            if kind.is_dir() {
                pending.push(path);
            } else if let (true, Ok(name)) = (kind.is_file(), path.strip_prefix(folder)) {
                add(name, read_up_to(&path, 128).unwrap_or_default().trim_ascii());
            }
        }
    }
    // Whatever the user checks out, they have taken for their own.
    let head = String::from_utf8_lossy(&read(&own_folder.join("HEAD")).unwrap_or_default())
        .trim()
        .to_owned();
    let head = head.strip_prefix("ref: ").map_or(Some(&head), |branch| tips.get(branch)).cloned();
    let name = Path::new("HEAD").join(own_folder.strip_prefix(folder).unwrap_or(own_folder));
    tips.extend(
        head.filter(|id| from_hex(id.as_bytes()).is_some())
            .map(|id| (name.to_string_lossy().into(), id)),
    );
    let stores =
        alternates(folder).into_iter().filter_map(|it| it.into_os_string().into_string().ok());
    tips.into_iter().take(MOST_REFS).chain(stores.map(|store| (store.clone(), store))).collect()
}

/// The object folders that the repository in `folder` names in `objects/info/alternates`.
pub(crate) fn alternates(folder: &Path) -> Vec<PathBuf> {
    let objects = folder.join("objects");
    let text = read(&objects.join("info/alternates")).unwrap_or_default();
    let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).take(8);
    let stores = lines.filter_map(|line| objects.join(as_path(line)).canonicalize().ok());
    stores.filter(|store| store.ends_with("objects")).collect()
}
