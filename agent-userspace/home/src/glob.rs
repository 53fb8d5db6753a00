//! The catalog's patterns for what goes into a private home, which are matched part by part.

use std::ffi::OsStr;

/// Whether `name` fits one of the `|`-separated forms in `part`, each with at most a few `*`.
pub(crate) fn matches(part: &str, name: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    part.split('|').any(|form| cerco_catalog::fits(form, name))
}

/// The folder that all of a pattern lies in, and the parts after it. The last is always among those.
pub(crate) fn split(pattern: &str) -> (&str, Vec<&str>) {
    let end = pattern.find(['*', '|']).unwrap_or(pattern.len());
    let folder = &pattern[..pattern[..end].rfind('/').unwrap_or(0)];
    (folder, pattern[folder.len()..].trim_start_matches('/').split('/').collect())
}

/// What follows `place` in `path`, if that is it or lies beneath it.
pub(crate) fn below<'a>(path: &'a str, place: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(place)?;
    rest.strip_prefix('/').or(rest.is_empty().then_some(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_forms_with_stars() {
        let fits = |name: &&str| matches("bin|*.md|a*@@*z", name.as_ref());
        assert!(["bin", ".md", "x.md", "a@@z", "ab@@cz"].iter().all(fits));
        assert!(!["bins", "x.mdx", "a@z", ""].iter().any(fits));
        assert_eq!(split("~/a/b|c/*"), ("~/a", vec!["b|c", "*"]));
        assert_eq!(split("~/.a"), ("~", vec![".a"]));
    }
}
