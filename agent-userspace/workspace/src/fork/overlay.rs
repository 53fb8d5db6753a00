//! Mounting an overlay on each of a dry run's roots.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cerco_linux::{Overlay, User};
use cerco_policy::HostMounts;

use super::Fork;
use crate::access::remove_tree;
use crate::item::Place;
use crate::store::{Store, make_folder};

/// The options of a mount must fit in a page.
const MOST_LAYERS: usize = 100;

/// The folder that has the `upper` and `work` of the run `id` for `root`.
pub(super) fn layer(store: &Store, id: &str, root: &Path) -> PathBuf {
    store
        .path("layers")
        .join(id)
        .join(&blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..16])
}

pub(super) fn mount(fork: &mut Fork, user: &User) -> Result<()> {
    let (mounts, id) = (HostMounts::read()?, fork.record.id.clone());
    let mut layers = vec![id.clone()];
    layers.extend(fork.parent.iter().filter_map(|it| it.dry()).flat_map(|it| it.layers.clone()));
    ensure!(layers.len() <= MOST_LAYERS, "it would lie on over {MOST_LAYERS} other dry runs");
    let prepare = |root: &Path| {
        check(root, &mounts, user)?;
        let own = layer(&fork.store, &id, root);
        let (upper, work) = (own.join("upper"), own.join("work"));
        [&upper, &work].into_iter().try_for_each(|folder| make_folder(folder))?;
        fs::set_permissions(&upper, fs::metadata(root)?.permissions())?;
        let earlier = layers[1..].iter().map(|id| layer(&fork.store, id, root).join("upper"));
        Ok(Overlay {
            place: root.into(),
            between: earlier.filter(|it| it.exists()).collect(),
            upper,
            work,
        })
    };
    let overlays = user.does(|| {
        fork.record.roots.iter().map(|it| prepare(&it.path)).collect::<Result<Vec<_>>>()
    })?;
    let entered = overlays.and_then(|all| cerco_linux::enter_overlays(&all, user).map(|()| all));
    let overlays = entered
        .inspect_err(|_| drop(user.does(|| remove_tree(&fork.store.path("layers").join(&id)))))?;
    for (root, overlay) in fork.record.roots.iter_mut().zip(overlays) {
        root.source = Place(overlay.upper);
    }
    fork.dry().layers = layers;
    Ok(())
}

/// Fails where an overlay would hide files, or leave another way to the real ones.
fn check(root: &Path, mounts: &HostMounts, user: &User) -> Result<()> {
    let shown = Place::from(root);
    let inner = mounts.all().find(|it| it.mount_point.starts_with(root) && it.mount_point != root);
    ensure!(inner.is_none(), "{shown} has another mount inside it");
    let own = mounts.mount_of(root).context("it is on no mount")?;
    let place = own.root.join(root.strip_prefix(&own.mount_point)?);
    let shows_it = |other: &&cerco_policy::Mount| {
        let path = place
            .strip_prefix(&other.root)
            .map_or(other.mount_point.clone(), |it| other.mount_point.join(it));
        let overlaps = place.starts_with(&other.root) || other.root.starts_with(&place);
        other.id != own.id
            && other.device == own.device
            && overlaps
            && mounts.mount_of(&path).is_some_and(|it| it.id == other.id)
    };
    if let Some(other) = mounts.all().find(shows_it) {
        anyhow::bail!("the mount at {} shows {shown} too", Place::from(&other.mount_point));
    }
    // A user namespace has only the user's own ids, and no file with others can be changed in it.
    let about = fs::metadata(root)?;
    let is_own =
        (about.uid(), about.gid()) == (user.uid, user.gid) || rustix::process::getuid().is_root();
    ensure!(is_own, "{shown} has another owner or group than yours");
    Ok(())
}
