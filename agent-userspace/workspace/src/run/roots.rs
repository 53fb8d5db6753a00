//! Which places are saved: those of the user's that the policy lets a run change.

use std::path::{Path, PathBuf};

use cerco_policy::{HostMounts, Policy};
use cerco_review::places::{TEMPORARY_FOLDERS, is_virtual};

use crate::item::Place;

/// None lies in another.
pub(crate) fn roots(policy: &Policy, always: &[&Path], skipped: &[Place]) -> Vec<PathBuf> {
    let is_users = |path: &PathBuf| {
        let is_shared =
            path.to_str().is_some_and(|it| is_virtual(it) || TEMPORARY_FOLDERS.contains(&it));
        // A literal that crosses a link also means the place that it leads to.
        let is_real = path.ancestors().find_map(|it| Some(it.canonicalize().ok()? == it));
        let is_own = skipped.iter().any(|it| path.starts_with(&**it));
        path.parent().is_some() && !is_shared && !is_own && is_real == Some(true)
    };
    let mut roots = Vec::from_iter(policy.changeable_places().into_iter().filter(is_users));
    roots.extend(always.iter().map(PathBuf::from));
    roots.sort();
    roots.dedup_by(|later, earlier| later.starts_with(earlier));
    roots
}

/// For each mount at or in `root` whose files the trace calls otherwise: that name, and ours.
pub(crate) fn aliases(root: &Path, mounts: &HostMounts) -> Vec<(Place, Place)> {
    let inside = mounts.all().map(|mount| &*mount.mount_point).filter(|it| it.starts_with(root));
    let named = inside.chain([root]).map(|place| (Place(mounts.canonical(place)), place.into()));
    named.filter(|(theirs, ours)| theirs != ours).collect()
}
