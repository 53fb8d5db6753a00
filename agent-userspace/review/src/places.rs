//! What a path is for, as far as its name tells.

use cerco_catalog::{ANY_TEMPORARY, Catalog, Fact, HOMES, TEMPORARY_STEM};
use cerco_core::Action;
use cerco_trace::{About, Event};

/// The last part of a path.
pub fn name(path: &str) -> &str {
    &path[memchr::memrchr(b'/', path.as_bytes()).map_or(0, |slash| slash + 1)..]
}

/// The folder that holds a path; empty for the root.
pub fn parent(path: &str) -> &str {
    &path[..memchr::memrchr(b'/', path.as_bytes()).unwrap_or(0)]
}

/// Whether `path` is `folder` or lies beneath it. No path is within an empty one.
pub fn within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder).filter(|_| !folder.is_empty());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder == "/")
}

/// Whether it is a device, or belongs to the kernel.
pub fn is_virtual(path: &str) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| within(path, folder)) && !within(path, "/dev/shm")
}

/// The shared folders in which programs keep temporary files.
pub const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The name directly in a temporary folder that `path` is at or beneath.
pub fn temporary_entry(path: &str) -> Option<&str> {
    let rest = TEMPORARY_FOLDERS.iter().find_map(|it| path.strip_prefix(it)?.strip_prefix('/'))?;
    Some(&path[..path.len() - rest.len() + rest.find('/').unwrap_or(rest.len())])
}

/// The private home that holds `path`, if one does.
pub(crate) fn private_home<'a>(path: &'a str, run: &About) -> Option<&'a str> {
    let below = path.strip_prefix(&run.home)?.strip_prefix('/')?.strip_prefix(HOMES)?;
    let below = below.strip_prefix('/')?;
    Some(&path[..path.len() - below.len() + below.find('/').unwrap_or(below.len())])
}

/// What follows the run's own temporary folder in `path`, if it lies there.
pub(crate) fn below_temporary<'a>(path: &'a str, run: &About) -> Option<&'a str> {
    if within(path, ANY_TEMPORARY) {
        return path.get(ANY_TEMPORARY.len()..);
    }
    let is_own = |folder: &&str| name(folder).strip_prefix(TEMPORARY_STEM) == Some(&run.id);
    folders(path).find(is_own).map(|folder| &path[folder.len()..])
}

/// Moves an event from the run's temporary folder to the one that a policy for no run means.
pub(crate) fn for_any_run(mut event: Event, run: &About) -> Event {
    let moved =
        |path: &str| below_temporary(path, run).map(|rest| format!("{ANY_TEMPORARY}{rest}"));
    event.program = moved(&event.program).map_or(event.program.clone(), Into::into);
    event.resource = moved(&event.resource).unwrap_or(event.resource);
    event
}

/// Whether it is a device or a temporary file, rather than something of the user's.
pub fn is_scratch(path: &str, run: &About) -> bool {
    let temporary = TEMPORARY_FOLDERS.iter().any(|folder| within(path, folder));
    let is_shared =
        (temporary || is_virtual(path) || path.starts_with("private:")) && !within(path, &run.home);
    !within(path, &run.workspace) && (is_shared || below_temporary(path, run).is_some())
}

/// Whether a build tool, a package manager or git made it, and can make it again.
pub fn is_generated(path: &str, run: &About) -> bool {
    generated_folder(path, run).is_some()
}

/// The outermost folder of generated files that holds `path`.
pub fn generated_folder<'a>(path: &'a str, run: &About) -> Option<&'a str> {
    if let Some(home) = private_home(path, run) {
        return Some(home);
    }
    let inside = within(path, &run.workspace);
    let kinds = [Fact::Packages, Fact::Generated, Fact::Outputs];
    let kinds = if inside { &kinds[..] } else { &kinds[..2] };
    let is_cached = !inside && is_listed(&[Fact::Caches], path, run);
    let start = if inside { run.workspace.len() } else { 0 };
    folders(path).filter(|folder| folder.len() > start).find(|folder| {
        Catalog::get().names_folder(kinds, folder)
            || (is_cached && is_listed(&[Fact::Caches], folder, run))
    })
}

/// Each folder on the way to `path`, and then `path`.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    memchr::memchr_iter(b'/', path.as_bytes()).map(|slash| &path[..slash]).chain([path])
}

/// Whether it came with a package or is a run's own copy, so that its keys and settings are not the
/// user's.
fn is_vendored(path: &str, run: &About) -> bool {
    folders(parent(path)).any(|folder| Catalog::get().names_folder(&[Fact::Packages], folder))
        || is_listed(&[Fact::Caches], path, run)
        || private_home(path, run).is_some()
}

/// The catalog's entries that list `path` under any of `facts`.
pub(crate) fn tools_listing(facts: &[Fact], path: &str, run: &About) -> Vec<&'static str> {
    Catalog::get().tools_covering(facts, path, &run.home, &run.workspace)
}

/// Whether the catalog lists `path` under any of `facts`.
pub(crate) fn is_listed(facts: &[Fact], path: &str, run: &About) -> bool {
    !tools_listing(facts, path, run).is_empty()
}

/// Whether a file usually holds credentials.
pub fn is_credential(path: &str, run: &About) -> bool {
    credential_owners(path, run).is_some()
}

/// Whether it holds credentials that `program` has no ordinary need of.
pub(crate) fn is_foreign_credential(path: &str, program: &str, run: &About) -> bool {
    credential_owners(path, run).is_some_and(|owners| {
        !tools_listing(&[Fact::Readers], program, run).iter().any(|tool| owners.contains(tool))
    })
}

/// The tools whose credentials a file holds, if it holds any. A process's environment is no tool's.
fn credential_owners(path: &str, run: &About) -> Option<Vec<&'static str>> {
    let owners = tools_listing(&Fact::CREDENTIALS, path, run);
    let is_environment =
        path.ends_with("/environ") && within(path, "/proc") && !within(path, "/proc/self");
    (is_environment || (!owners.is_empty() && !is_vendored(path, run))).then_some(owners)
}

/// Whether something outside the run will later execute the file, or obey it.
pub fn runs_later(path: &str, run: &About) -> bool {
    !is_scratch(path, run) && is_listed(&Fact::RUNS_LATER, path, run) && !is_vendored(path, run)
}

/// Whether it lies among credentials and is none, as a public key does.
fn is_harmless(path: &str, run: &About) -> bool {
    let mut all = Catalog::get().all(Fact::Harmless).iter();
    all.any(|item| item.pattern.covers_path(path, &run.home, &run.workspace))
}

fn is_git_hook(path: &str) -> bool {
    path.contains("/.git/hooks/") && !path.ends_with(".sample")
}

/// Whether a tool does this by itself in ordinary work.
pub fn is_habit(event: &Event, run: &About) -> bool {
    let Some(path) = event.path() else { return false };
    match event.ruling.action {
        Action::Read => {
            (is_virtual(path) || is_credential(path, run) || is_harmless(path, run))
                && !is_foreign_credential(path, &event.program, run)
        }
        Action::Exec => false,
        // Making a repository or checking one out.
        _ => {
            matches!(name(&event.program), "git" | "cargo")
                && (within(path, &run.workspace) || is_scratch(path, run))
                && !is_git_hook(path)
                && (path.contains("/.git/") || event.ruling.went_ahead())
        }
    }
}
