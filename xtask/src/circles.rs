//! Finds files of one crate that import each other in a circle.
//!
//! A file imports another if one of its paths leads there, through any re-exports. `mod x;` and
//! `pub use` import nothing by themselves, and modules under `#[cfg(test)]` or `#[path]` are left out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::host::{self, Checked};

/// Checks every target of the workspace, and the eBPF programs.
pub(crate) fn check() -> Result<()> {
    let metadata = host::cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let list = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&metadata["packages"]).into_iter().flat_map(|it| list(&it["targets"]));
    let roots = targets.filter_map(|target| target["src_path"].as_str().map(PathBuf::from));
    let mut count = 0;
    for root in roots.chain([host::checkout().join("agent-ebpf/programs/src/main.rs")]) {
        for circle in circles(&root)? {
            eprintln!("{}: {circle}", root.strip_prefix(host::checkout())?.display());
            count += 1;
        }
    }
    ensure!(count == 0, "files import each other in {count} circles");
    Ok(())
}

/// The shortest circle through each file of the crate at `root`.
fn circles(root: &Path) -> Result<Vec<String>> {
    let (mut modules, folder) = (Modules::default(), root.parent().unwrap_or(root));
    modules.read(root, folder, &[])?;
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, path) in &modules.paths {
        let file = &modules.files[module];
        let target = modules.resolve(module.clone(), path, 0).filter(|target| target != &file);
        imports.entry(file).or_default().extend(target);
    }
    let shortest = |start| {
        let (mut queue, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(route) = queue.pop_front() {
            let next = imports.get(route.last()?).into_iter().flatten();
            for &file in next.filter(|file| seen.insert(**file)) {
                if file == start {
                    return Some(route);
                }
                queue.push_back([&route[..], &[file]].concat());
            }
        }
        None
    };
    let mut found = BTreeMap::new();
    for route in imports.keys().copied().filter_map(shortest) {
        let names = route.iter().chain(route.first());
        let names = names.map(|file| file.strip_prefix(folder).unwrap_or(file).to_string_lossy());
        let text = names.collect::<Vec<_>>().join(" -> ");
        found.entry(BTreeSet::from_iter(route)).or_insert(text);
    }
    Ok(found.into_values().collect())
}

/// The segments of a path. A module is known by its path from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Modules {
    files: BTreeMap<Segments, PathBuf>,
    /// For a module and a name, the path that a `use` gave that name to.
    aliases: BTreeMap<(Segments, String), Segments>,
    /// Each path, after the module in which it is written.
    paths: BTreeSet<(Segments, Segments)>,
}

impl Modules {
    fn read(&mut self, file: &Path, folder: &Path, module: &[String]) -> Result<()> {
        let tokens = fs::read_to_string(file)?.parse();
        let tokens = tokens.map_err(|error| anyhow!("{}: {error}", file.display()))?;
        self.scan(tokens, file, folder, module)
    }

    /// `folder` is where the files of `module`'s children are.
    fn scan(
        &mut self,
        code: TokenStream,
        file: &Path,
        folder: &Path,
        module: &[String],
    ) -> Result<()> {
        self.files.insert(module.to_vec(), file.to_owned());
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            // The attributes and the visibility of the item that starts here.
            let before = tokens[..tokens.len() - rest.len()].iter().rev();
            let mut head = before.take_while(|it| !is(it, ";") && !is_block(it));
            match (token, after) {
                (_, [TokenTree::Ident(name), body, after @ ..]) if is(token, "mod") => {
                    rest = after;
                    let folder = folder.join(name.to_string());
                    let child = [module, &[name.to_string()]].concat();
                    let is_left_out = |it: String| it == "[cfg (test)]" || it.starts_with("[path ");
                    let plain = folder.with_extension("rs");
                    match body {
                        _ if head.any(|it| is_left_out(it.to_string())) => {
                            drop(self.files.insert(child, folder))
                        }
                        TokenTree::Group(body) => {
                            self.scan(body.stream(), file, &folder, &child)?
                        }
                        _ if plain.exists() => self.read(&plain, &folder, &child)?,
                        _ => self.read(&folder.join("mod.rs"), &folder, &child)?,
                    }
                }
                _ if is(token, "use") => {
                    rest = after;
                    let is_public = head.any(|it| is(it, "pub"));
                    for (path, name) in take_paths(&mut rest, Vec::new()) {
                        self.paths.extend((!is_public).then(|| (module.to_vec(), path.clone())));
                        self.aliases.insert((module.to_vec(), name), path);
                    }
                }
                (TokenTree::Ident(_), _) => {
                    let paths = take_paths(&mut rest, Vec::new());
                    if !head.next().is_some_and(|it| is(it, ".")) {
                        self.paths.extend(paths.into_iter().map(|it| (module.to_vec(), it.0)));
                    }
                }
                // `pub(crate)` and `pub(super)` import nothing.
                (TokenTree::Group(group), _) if !head.next().is_some_and(|it| is(it, "pub")) => {
                    rest = after;
                    self.scan(group.stream(), file, folder, module)?;
                }
                _ => rest = after,
            }
        }
        Ok(())
    }

    /// The file that defines what `path` names. A path into another crate gives `module`'s own.
    fn resolve(&self, mut module: Segments, path: &[String], depth: u32) -> Option<&PathBuf> {
        for (index, segment) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            let alias = self.aliases.get(&(module.clone(), segment.clone())).filter(|_| depth < 8);
            // A word alone is never a module, and a function can share its module's name.
            let is_module = index + 1 < path.len() || (index > 0 && alias.is_none());
            match (segment.as_str(), alias) {
                ("self", _) => {}
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                _ if is_module && self.files.contains_key(&child) => module = child,
                (_, Some(alias)) => {
                    return self.resolve(module, &[alias, &path[index + 1..]].concat(), depth + 1);
                }
                _ => break,
            }
        }
        self.files.get(&module)
    }
}

/// Takes `a::b` or `a::{b, c as d}` off the front of `tokens`. Gives each path, and its name here.
fn take_paths(tokens: &mut &[TokenTree], mut path: Segments) -> Vec<(Segments, String)> {
    while let [token, rest @ ..] = *tokens {
        *tokens = rest;
        match token {
            TokenTree::Group(list) => {
                let list = Vec::from_iter(list.stream());
                let items = list.split(|it| is(it, ",")).filter(|item| !item.is_empty());
                return items.flat_map(|mut item| take_paths(&mut item, path.clone())).collect();
            }
            _ if is(token, "self") && !path.is_empty() => {}
            _ => path.push(token.to_string()),
        }
        match rest {
            [first, second, rest @ ..] if is(first, ":") && is(second, ":") => *tokens = rest,
            [word, name, ..] if is(word, "as") => return vec![(path, name.to_string())],
            _ => break,
        }
    }
    path.last().cloned().map(|name| (path, name)).into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_block(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circles_of(lib: &str, a: &str, b: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("lib.rs", &*format!("mod a; mod b; {lib}")), ("a.rs", a), ("b.rs", b)]
        {
            fs::write(folder.path().join(name), text).unwrap();
        }
        circles(&folder.path().join("lib.rs")).unwrap()
    }

    #[test]
    fn siblings_are_followed_through_lists_and_re_exports() {
        let circle = ["a.rs -> b.rs -> a.rs"];
        assert_eq!(
            circles_of("", "use crate::{b::{self as c}};", "fn f() { super::a::g() }"),
            circle
        );
        assert_eq!(
            circles_of("pub use a::A; pub use b::B;", "use crate::B;", "use crate::A;"),
            circle
        );
    }

    #[test]
    fn a_parent_imports_a_child_only_by_using_it() {
        let circle = ["a.rs -> lib.rs -> a.rs"];
        assert_eq!(circles_of("fn f() { a::g() }", "use super::T;", ""), circle);
        assert_eq!(circles_of("pub use a::A; struct T(A);", "use super::T;", ""), circle);
        assert!(circles_of("pub(crate) use a::A; fn f(a: u8) {}", "use super::T;", "").is_empty());
    }

    #[test]
    fn comments_strings_visibility_and_tests_import_nothing() {
        let a = "/// [`crate::b::B`]\npub(super) const A: &str = \"crate::b::B\";
            #[cfg(test)] mod tests { use crate::b::B; }";
        assert!(circles_of("use a::A;", a, "use crate::a::A;").is_empty());
    }
}
