//! A set of places that stays short by taking a folder in place of many things in it.

use std::collections::BTreeMap;

use cerco_policy::write::{path_in, path_is, pattern, string};
use cerco_trace::places::parent;
use cerco_trace::unescape;

use super::set;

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
    /// The size after the last shortening.
    shortened_at: usize,
}

impl Places {
    /// The place that covers `path` with at least `reach`.
    pub(super) fn covering(&self, path: &str, reach: Reach) -> Option<(&str, Reach)> {
        let ends = path.char_indices().map(|(at, _)| at).skip(1).chain([path.len()]);
        ends.filter_map(|end| self.places.get_key_value(&path[..end])).find_map(
            |(place, &found)| {
                let covers = match found {
                    _ if place.len() == path.len() => found >= reach,
                    Reach::Itself => false,
                    Reach::Beneath => path[place.len()..].starts_with('/'),
                    Reach::Prefix => true,
                };
                covers.then_some((place.as_str(), found))
            },
        )
    }

    pub(super) fn add(&mut self, path: &str, reach: Reach) {
        if self.places.get(path).is_none_or(|&known| known < reach)
            && self.covering(path, reach).is_none()
        {
            self.places.insert(path.to_owned(), reach);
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

    /// Cedar conditions, any of which holds for a resource in these places.
    pub(super) fn conditions(&self) -> Vec<String> {
        let (mut folders, mut files, mut others) = (vec![], vec![], vec![]);
        for (path, reach) in self.iter() {
            let bytes = unescape(path);
            let Ok(path) = str::from_utf8(&bytes) else { continue };
            let entity = format!("Path::{}", string(path));
            match (reach, path.contains('*')) {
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

/// Whether Cedar can spell a stored path.
pub(super) fn is_text(path: &str) -> bool {
    str::from_utf8(&unescape(path)).is_ok()
}
