//! Where the user's programs are installed, as `PATH` shows it.

use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};

use crate::layout::Start;

/// What programs need from beside their `bin`.
const BESIDE: [&str; 4] = ["lib", "lib64", "libexec", "include"];

/// The folders of `PATH`, with what belongs to them.
pub(crate) fn folders(start: &Start<'_>) -> Vec<PathBuf> {
    search_path(start).flat_map(|folder| installation(&folder)).collect()
}

/// The file that the run's command names.
pub(crate) fn command(start: &Start<'_>) -> Option<PathBuf> {
    let name = Path::new(start.words.first()?);
    match name.iter().count() {
        1 => search_path(start).map(|folder| folder.join(name)).find(|it| it.is_file()),
        _ => std::path::absolute(name).ok(),
    }
}

fn search_path(start: &Start<'_>) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(start.variable("PATH").unwrap_or_default()).filter(|it| it.is_absolute())
}

/// The program at the real path `program`, with what belongs to it.
pub(crate) fn around(program: &Path) -> Vec<PathBuf> {
    let packages = program.ancestors().filter(|it| it.ends_with("node_modules")).last();
    let folder = program.parent().filter(|it| it.ends_with("bin"));
    packages
        .map(|it| vec![it.into()])
        .or(folder.map(installation))
        .unwrap_or_else(|| vec![program.into()])
}

fn installation(folder: &Path) -> Vec<PathBuf> {
    let Some(above) = folder
        .parent()
        .filter(|_| folder.ends_with("bin") || folder.ends_with("node_modules/.bin"))
    else {
        return vec![folder.into()];
    };
    let mut signs = Catalog::get().all(Fact::InstallationSigns).iter();
    let is_whole = folder.ends_with(".bin") || signs.any(|sign| above.join(sign.text()).exists());
    let beside = BESIDE.map(|name| above.join(name));
    is_whole.then(|| above.into()).into_iter().chain([folder.into()]).chain(beside).collect()
}
