//! What no snapshot looks at.

use std::path::Path;

use cerco_catalog::{Catalog, Fact, HOMES};
use cerco_policy::{HostMounts, Setting};

use crate::item::Place;

/// The folder in the user's home for dry runs that can't mount.
pub(crate) const COPIES: &str = ".local/state/cerco/copies";

/// Filesystems that hold nobody's files.
const OF_THE_KERNEL: [&str; 7] =
    ["proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "mqueue"];

/// What is never saved, wherever it lies. Caches can be filled again, and an agent's own state has
/// tokens that an undo would spoil.
pub(crate) fn skipped(setting: &Setting, mounts: &HostMounts) -> Vec<Place> {
    let home = setting.home.canonicalize().unwrap_or_else(|_| setting.home.clone());
    let listed = [Fact::Caches, Fact::State].into_iter().flat_map(|it| Catalog::get().all(it));
    let listed = listed.filter_map(|item| item.text().strip_prefix("~/"));
    let own = [Path::new(HOMES).parent().unwrap_or(HOMES.as_ref()), COPIES.as_ref()];
    let in_home =
        listed.map(|it| it.trim_end_matches('*').as_ref()).chain(own).map(|it| home.join(it));
    let kernel = mounts.all().filter(|mount| OF_THE_KERNEL.contains(&&*mount.fs_type));
    let protected =
        setting.protected.iter().chain(&setting.temporary).map(|it| mounts.real_path(it));
    in_home.chain(kernel.map(|it| it.mount_point.clone())).chain(protected).map(Place).collect()
}
