//! The certificates that the user's tools trust through their settings, not through a variable.

use std::ffi::OsString;
use std::path::Path;

use cerco_catalog::{Catalog, Fact};

use crate::folder::read_users;
use crate::layout::relative;
use crate::values::values_of;

/// The same as variables. A run's bundle overrides those settings, so it must hold what they name.
pub fn authorities(home: &Path) -> Vec<(OsString, OsString)> {
    let found = Catalog::get().all(Fact::Authorities).iter().filter_map(|item| {
        let (file, rest) = item.halves();
        let ((setting, variable), text) =
            (rest.split_once(' ')?, read_users(&home.join(relative(file)))?);
        let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
        let path = lines.flat_map(|line| values_of(line, setting)).last()?;
        Some((variable.into(), home.join(relative(path)).into()))
    });
    found.collect()
}
