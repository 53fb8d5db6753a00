//! How the catalog names files, and which paths that means.

/// What a pattern is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// `~/…`: the part of a path below a home.
    Home,
    /// `./…`: the part below a project.
    Project,
    /// Anything else with a `/`: the whole path.
    Path,
    /// No `/`: the last part of a path.
    Name,
}

/// A file or a folder with all beneath it, or, if it has a `*`, whatever Cedar's `like` would match.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    root: Root,
    /// Where the first `*` is, or else the end.
    star: usize,
}

/// A path, taken apart once for all the patterns that it is compared with.
pub(crate) struct Parts<'a> {
    path: &'a str,
    name: &'a str,
    /// From the `/` that follows the home.
    in_home: Option<&'a str>,
    /// The same for the workspace.
    in_workspace: Option<&'a str>,
}

impl<'a> Parts<'a> {
    /// Other users' homes count as well as `home`.
    pub(crate) fn new(path: &'a str, home: &str, workspace: &str) -> Self {
        let below = |home| path.strip_prefix(home).filter(|rest| rest.starts_with('/'));
        let in_other = || path.strip_prefix("/home/").and_then(|it| it.get(it.find('/')?..));
        let own = below(home).filter(|_| !home.is_empty());
        let in_home = own.or_else(|| below("/root")).or_else(in_other);
        Self {
            path,
            name: path.rsplit('/').next().unwrap_or(path),
            in_home,
            in_workspace: below(workspace),
        }
    }
}

impl Pattern {
    /// `text` is written as in the catalog.
    pub fn new(text: String) -> Self {
        let root = match text.split_once('/') {
            Some(("~", _)) => Root::Home,
            Some((".", _)) => Root::Project,
            Some(_) => Root::Path,
            None => Root::Name,
        };
        Self { star: text.find('*').unwrap_or(text.len()), text, root }
    }

    /// As it was written, which is also how a policy spells it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What it is compared with.
    pub fn root(&self) -> Root {
        self.root
    }

    /// Whether it has a `*`.
    pub fn has_star(&self) -> bool {
        self.star < self.text.len()
    }

    /// Whether some real path could match it.
    pub(crate) fn is_well_formed(&self) -> bool {
        let has_start = self.root != Root::Path || self.text.starts_with(['/', '@', '*']);
        let is_step = |part| !matches!(part, "" | "." | "..");
        has_start && !self.text.is_empty() && self.text.split('/').skip(1).all(is_step)
    }

    /// Whether it covers `path`, in a run with this home and workspace.
    pub fn covers_path(&self, path: &str, home: &str, workspace: &str) -> bool {
        self.covers(&Parts::new(path, home, workspace))
    }

    pub(crate) fn covers(&self, parts: &Parts<'_>) -> bool {
        match self.root {
            Root::Name => self.matches(0, parts.name),
            Root::Path => self.matches(0, parts.path),
            Root::Home => parts.in_home.is_some_and(|rest| self.matches(1, rest)),
            // Any folder may be a project, but the same name directly in a home means another thing.
            Root::Project => {
                let slashes = parts.path.bytes().enumerate().filter(|(_, byte)| *byte == b'/');
                let mut tails = slashes.map(|(at, _)| &parts.path[at..]);
                let in_project =
                    |tail| Some(tail) != parts.in_home || Some(tail) == parts.in_workspace;
                tails.any(|tail| self.matches(1, tail) && in_project(tail))
            }
        }
    }

    /// Compares all but the first `skip` bytes with `text`.
    fn matches(&self, skip: usize, text: &str) -> bool {
        let Some(rest) = text.strip_prefix(&self.text[skip..self.star]) else { return false };
        match self.has_star() {
            true => fits(&self.text[self.star..], rest),
            false => rest.is_empty() || rest.starts_with('/'),
        }
    }
}

/// Whether all of `text` fits `form`, in which a `*` stands for any text.
pub fn fits(form: &str, text: &str) -> bool {
    let mut pieces = form.split('*');
    let rest = pieces.next().and_then(|first| text.strip_prefix(first));
    let Some(last) = pieces.next_back() else { return rest == Some("") };
    let middle = rest.and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|it| pieces.try_fold(it, |rest, it| Some(rest.split_once(it)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_covers_what_it_says() {
        for (pattern, covered, others) in [
            ("~/.a", "/h/.a /h/.a/b /root/.a /home/bea/.a", "/h/.ab /h/b/.a /hh/.a /.a /home/.a"),
            ("./.a/b", "/home/app/.a/b /srv/x/.a/b/c", "/h/.a/b /root/.a/b /h/app/x.a/b /x/.a/bc"),
            ("./.a/*", "/h/app/.a/b", "/h/app/.a"),
            ("/etc/a*", "/etc/a /etc/a.d/b", "/x/etc/a /etc/b"),
            ("/run/*/a*a", "/run/1/aa /run/1/2/aba", "/run/a /run/1/a /run/1/aab"),
            ("*b*/*", "/a/xbx/c", "/a/b"),
            ("a.sock", "/x/a.sock", "/x/a.sock/b /x/ba.sock"),
            ("*.pub", "/x/a.pub", "/x.pub/a"),
        ] {
            let pattern = Pattern::new(pattern.into());
            let covers = |path| pattern.covers(&Parts::new(path, "/h", "/home/app"));
            assert!(covered.split(' ').all(covers), "{pattern:?}");
            assert!(!others.split(' ').any(covers), "{pattern:?}");
        }
    }
}
