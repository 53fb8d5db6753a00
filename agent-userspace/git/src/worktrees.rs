//! Linked work trees that runs make beside the repository's own.

use std::path::Path;

use cerco_catalog::{Catalog, Fact};

use crate::files::{list, name, target};

pub(crate) const MOST_WORKTREES: usize = 32;
/// As in `../trees/feature/name`.
const MOST_DEPTH: usize = 3;

/// Whether a new folder at `path` could be one beside `top`, and be taken for nothing else.
pub(crate) fn is_free_place(path: &Path, top: &Path, home: &Path) -> bool {
    let Some(rest) = top.parent().and_then(|parent| path.strip_prefix(parent).ok()) else {
        return false;
    };
    let catalog = Catalog::get();
    // Tools look in these, so what is put there would run later.
    let kinds = [Fact::Toolchains, Fact::Caches, Fact::Autostart];
    let known = kinds.iter().flat_map(|kind| catalog.all(*kind));
    let known =
        Vec::from_iter(known.filter_map(|it| Some(home.join(it.text().strip_prefix("~/")?))));
    let is_plain = |folder: &Path| {
        !name(folder).starts_with('.')
            && folder.to_str().is_some_and(|it| !catalog.names_folder(&[Fact::Packages], it))
            && (home.starts_with(folder) || known.iter().all(|place| !place.starts_with(folder)))
    };
    // A folder that has files is another project's.
    let holds_only_folders = |folder: &Path| {
        list(folder)
            .is_ok_and(|all| all.iter().all(|(it, kind)| kind.is_dir() && name(it) != ".git"))
    };
    let depth = rest.iter().count();
    (1..=MOST_DEPTH).contains(&depth)
        && path.ancestors().take(depth).all(is_plain)
        && path.ancestors().take(depth).skip(1).all(holds_only_folders)
}

/// Whether `tree` is a real folder, and a linked work tree of the repository in `common`.
pub(crate) fn is_linked(tree: &Path, common: &Path) -> bool {
    tree.canonicalize().is_ok_and(|real| real == tree)
        && target(&tree.join(".git"), "gitdir:")
            .is_some_and(|own| own.parent() == Some(&common.join("worktrees")))
}
