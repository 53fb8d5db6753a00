//! A set of places that stays short by taking a folder in place of many things in it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cerco_catalog::{PRIVATE_HOME, TMPDIR};
use cerco_policy::special_root;
use cerco_policy::write::{path_in, path_is, pattern, set, string};
use cerco_trace::{REDACTED, Run, unescape};

use crate::places::{name, parent};

/// How much a place covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Itself,
    Beneath,
    /// Every path that starts so.
    Prefix,
}

/// Paths are in stored form, and start with `.`, `~` or `/` as they would in a policy.
#[derive(Default)]
pub(super) struct Places {
    places: BTreeMap<String, Reach>,
    /// By length, the most that any place has reached. It spares most lookups of a path's beginnings.
    widest: Vec<Option<Reach>>,
    /// The size after the last shortening.
    shortened_at: usize,
}

impl Places {
    /// The place that covers `path` with at least `reach`.
    pub(super) fn covering(&self, path: &str, reach: Reach) -> Option<(&str, Reach)> {
        let covers = |end: usize, found: Reach| match found {
            _ if end == path.len() => found >= reach,
            Reach::Itself => false,
            Reach::Beneath => path.as_bytes()[end] == b'/',
            Reach::Prefix => true,
        };
        let ends = self.widest.iter().enumerate().take(path.len() + 1);
        ends.filter(|(end, widest)| widest.is_some_and(|widest| covers(*end, widest)))
            .filter_map(|(end, _)| self.places.get_key_value(path.get(..end)?))
            .find(|(place, found)| covers(place.len(), **found))
            .map(|(place, found)| (place.as_str(), *found))
    }

    pub(super) fn contains(&self, path: &str) -> bool {
        self.places.contains_key(path)
    }

    /// Passes over a path that a policy can't spell.
    pub(super) fn add(&mut self, path: &str, reach: Reach) {
        if self.covering(path, reach).is_none() && is_spellable(path) {
            self.places.insert(path.to_owned(), reach);
            self.widest.resize(self.widest.len().max(path.len() + 1), None);
            self.widest[path.len()] = self.widest[path.len()].max(Some(reach));
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Reach)> {
        self.places.iter().map(|(path, &reach)| (path.as_str(), reach))
    }

    pub(super) fn has_grown(&self) -> bool {
        self.places.len() > 2 * self.shortened_at + 1024
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&str, Reach) -> bool) {
        self.places.retain(|path, reach| keep(path, *reach));
    }

    /// Replaces `crowd` or more places in one folder by that folder, where `may_take` it.
    pub(super) fn shorten(&mut self, crowd: usize, may_take: impl Fn(&str) -> bool) {
        loop {
            // In order, a place comes before all that it covers.
            for (path, reach) in std::mem::take(&mut self.places) {
                self.add(&path, reach);
            }
            let mut counts: BTreeMap<String, usize> = BTreeMap::new();
            self.places
                .keys()
                .for_each(|path| *counts.entry(parent(path).to_owned()).or_default() += 1);
            counts.retain(|folder, count| *count >= crowd && may_take(folder));
            if counts.is_empty() {
                self.shortened_at = self.places.len();
                return;
            }
            counts.keys().for_each(|folder| self.add(folder, Reach::Beneath));
        }
    }

    /// Keeps the places whose names fit in `bytes_left`, the wider ones first.
    pub(super) fn drop_to_fit(&mut self, bytes_left: &mut usize) {
        for turn in [Reach::Prefix, Reach::Beneath, Reach::Itself] {
            self.retain(|path, reach| {
                reach != turn
                    || bytes_left.checked_sub(path.len()).map(|it| *bytes_left = it).is_some()
            });
        }
    }

    /// Takes ever emptier folders in place of what is in them, until the names fit in `bytes`.
    pub(super) fn widen_to_fit(&mut self, mut bytes: usize) {
        for crowd in [64, 16, 4, 2, 1] {
            if self.places.keys().map(String::len).sum::<usize>() > bytes {
                self.shorten(crowd, is_spellable);
            }
        }
        self.drop_to_fit(&mut bytes);
    }

    /// Cedar conditions, any of which holds for a resource in these places.
    ///
    /// A literal that is a link also means what the link leads to, and the runs may have made links.
    pub(super) fn conditions(&self, runs: &[Run]) -> Vec<String> {
        let (mut folders, mut files, mut others) = (vec![], vec![], vec![]);
        for (path, reach) in self.iter() {
            let in_workspace = path.starts_with("./");
            let mut above = path.match_indices('/').skip(1).map(|(at, _)| &path[..at]);
            if in_workspace && above.any(|folder| is_link(folder, runs)) {
                continue;
            }
            let as_link = reach == Reach::Itself || (reach == Reach::Beneath && in_workspace);
            let (as_link, bytes) = (as_link && is_link(path, runs), unescape(path));
            let Ok(path) = str::from_utf8(&bytes) else { continue };
            let entity = format!("Path::{}", string(path));
            match (reach, path.contains('*')) {
                _ if as_link => others.push(format!(
                    "(resource.path like \"{}*\" && resource.name like \"{}\")",
                    pattern(path),
                    pattern(name(path))
                )),
                (Reach::Beneath, false) => folders.push(entity),
                (Reach::Itself, false) => files.push(entity),
                (Reach::Beneath, true) => others.extend(path_in("resource", &bytes)),
                (Reach::Itself, true) => others.extend(path_is("resource", &bytes)),
                (Reach::Prefix, _) => {
                    others.push(format!("resource.path like \"{}*\"", pattern(path)))
                }
            }
        }
        let folders = (!folders.is_empty()).then(|| format!("resource in {}", set(folders)));
        let files = (!files.is_empty()).then(|| format!("{}.contains(resource)", set(files)));
        folders.into_iter().chain(files).chain(others).collect()
    }
}

fn is_link(place: &str, runs: &[Run]) -> bool {
    runs.iter().any(|run| {
        let path = match place.split_at_checked(1) {
            Some((".", rest)) => format!("{}{rest}", run.workspace),
            Some(("~", rest)) => format!("{}{rest}", run.home),
            _ => place.to_owned(),
        };
        path.starts_with('/') && Path::new(OsStr::from_bytes(&unescape(&path))).is_symlink()
    })
}

/// Whether a literal can name a stored path.
pub(super) fn is_spellable(path: &str) -> bool {
    /// Well within a policy's limit, even once the path is absolute.
    const MOST_BYTES: usize = 8 << 10;
    let has_root = ["/", "./", "~/", PRIVATE_HOME, TMPDIR].iter().any(|it| path.starts_with(it))
        || special_root(path).is_some();
    (has_root || matches!(path, "." | "~"))
        && !path.contains(REDACTED)
        && str::from_utf8(&unescape(path)).is_ok_and(|text| pattern(text).len() <= MOST_BYTES)
}
