//! What a repository's refs point to, and the other stores that it borrows objects from.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::{as_path, list, read, read_up_to};
use crate::objects::{from_hex, to_hex};

/// Tags are left out, since they can be many, and branches lead to most.
const KINDS: [&str; 3] = ["refs/heads", "refs/remotes", "refs/stash"];
const MOST_REFS: usize = 20_000;
const MOST_PACKED_BYTES: u64 = 64 << 20;

/// An id in hexadecimal, by the name of its ref. A borrowed store is its own name and value.
pub(crate) type Tips = BTreeMap<String, String>;

/// Those of the repository in `folder`. Also says whether git could find no other, which a run might
/// have hidden for the user's next `git gc` to bring out.
pub(crate) fn tips(folder: &Path) -> (Tips, bool) {
    let (mut tips, mut is_whole) = (Tips::new(), true);
    let mut add = |name: &Path, id: &[u8]| {
        let id = from_hex(id).filter(|_| tips.len() < MOST_REFS);
        id.map(|id| tips.insert(name.to_string_lossy().into(), to_hex(&id))).is_some()
    };
    let file = folder.join("packed-refs");
    let packed = read_up_to(&file, MOST_PACKED_BYTES);
    is_whole &= packed.is_some() || !file.exists();
    for line in packed.iter().flat_map(|text| text.split(|byte| *byte == b'\n')) {
        let mut words = line.splitn(2, u8::is_ascii_whitespace);
        if let (Some(id), Some(name)) = (words.next(), words.next().map(as_path))
            && KINDS.iter().any(|kind| name.starts_with(kind))
        {
            is_whole &= add(name, id);
        }
    }
    let mut pending = Vec::from(KINDS.map(PathBuf::from));
    for _ in 0..2 * MOST_REFS {
        let Some(name) = pending.pop() else { break };
        let path = folder.join(&name);
        is_whole &= match path.symlink_metadata() {
            Err(error) => error.kind() == ErrorKind::NotFound,
            Ok(about) if about.is_dir() => {
                let inside = list(&path).map(|all| all.into_iter().map(|(path, _)| path));
                inside
                    .map(|all| {
                        pending.extend(all.filter_map(|it| Some(name.join(it.file_name()?))))
                    })
                    .is_ok()
            }
            Ok(_) => read_up_to(&path, 4096)
                .is_some_and(|it| it.starts_with(b"ref:") || add(&name, it.trim_ascii())),
        };
    }
    add_heads(folder, &mut tips);
    let stores =
        alternates(folder).into_iter().filter_map(|it| it.into_os_string().into_string().ok());
    tips.extend(stores.map(|store| (store.clone(), store)));
    (tips, is_whole && pending.is_empty())
}

/// Whatever the user checks out, they have taken for their own.
fn add_heads(folder: &Path, tips: &mut Tips) {
    let linked = list(&folder.join("worktrees")).unwrap_or_default().into_iter().map(|it| it.0);
    for own in linked.chain([folder.into()]) {
        let head = read_up_to(&own.join("HEAD"), 4096).unwrap_or_default();
        let id = match head.trim_ascii().strip_prefix(b"ref: ") {
            Some(branch) => tips.get(&*String::from_utf8_lossy(branch)).cloned(),
            None => from_hex(head.trim_ascii()).map(|id| to_hex(&id)),
        };
        let name = Path::new("HEAD").join(own.strip_prefix(folder).unwrap_or(&own));
        tips.extend(id.map(|id| (name.to_string_lossy().into(), id)));
    }
}

/// The object folders that the repository in `folder` names in `objects/info/alternates`.
pub(crate) fn alternates(folder: &Path) -> Vec<PathBuf> {
    let objects = folder.join("objects");
    let text = read(&objects.join("info/alternates")).unwrap_or_default();
    let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).take(8);
    let stores = lines.filter_map(|line| objects.join(as_path(line)).canonicalize().ok());
    stores.filter(|store| store.ends_with("objects")).collect()
}
