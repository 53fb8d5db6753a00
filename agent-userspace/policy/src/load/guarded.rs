//! Fills what cerco has found of git into the presets, where they say `found("…")`.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cerco_git::{HOOKS, Survey};

use super::generated::entities;
use super::places::{Host, UNFOLLOWED, utf8};
use super::selection::Setting;
use super::tokens::rules;
use crate::{Error, write};

/// How the rules say where they apply.
const ROOTS: &str = r#"[Path::".", Path::"$GIT_DIR"]"#;

/// Git must be able to set up a new repository all the same.
const GIT: &str = r#" || context.program.name == "git""#;

/// The places whose repositories are guarded. The default has none but those of the rules' own text.
#[derive(Default)]
pub(super) struct Guarded<'a> {
    run: Option<(&'a Host, &'a Setting)>,
    roots: Vec<PathBuf>,
    /// Taken only if the rules are loaded, since it reads every folder.
    survey: OnceCell<Survey>,
}

/// A literal for `path` itself. A run could put a link there before the policy is loaded again.
fn unfollowed(path: &Path) -> Result<String, Error> {
    Ok(format!("Path::{}", write::string(&format!("{UNFOLLOWED}{}", utf8(path)?))))
}

/// `test`, with the set of `paths` in place of `SET`.
fn among<'a>(test: &str, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<String, Error> {
    let literals = paths.into_iter().map(|path| unfollowed(path)).collect::<Result<Vec<_>, _>>()?;
    Ok(if literals.is_empty() {
        "false".into()
    } else {
        test.replace("SET", &write::set(literals))
    })
}

impl<'a> Guarded<'a> {
    /// The workspace, its repository, and `writable`.
    pub(super) fn new(host: &'a Host, writable: &[PathBuf], setting: &'a Setting) -> Self {
        let more = writable.iter().filter(|path| path.is_absolute());
        let more = more.map(|path| host.mounts.real_path(path));
        let roots =
            [host.workspace.clone(), host.repository.folder.clone()].into_iter().chain(more);
        Self { run: Some((host, setting)), roots: roots.collect(), survey: OnceCell::new() }
    }

    fn survey(&self) -> &Survey {
        let take = |(host, setting): (&Host, &Setting)| {
            let (places, user) =
                ((&self.roots[..], &host.repository), (&*host.home, &setting.git_variables[..]));
            Survey::take(places, user, setting.git_found.clone())
        };
        self.survey.get_or_init(|| self.run.map(take).unwrap_or_default())
    }

    pub(super) fn fill(&self, template: &str) -> Result<String, Error> {
        const WITHIN: &str = "resource in SET";
        const EXACTLY: &str = "SET.contains(resource)";
        let (survey, host) = (self.survey(), self.run.map(|(host, _)| host));
        let (found, is_unread) = (&survey.found, self.run.is_some_and(|it| it.1.git_config_unread));
        let following_links = |places: &BTreeSet<PathBuf>| match places.is_empty() {
            true => Ok("false".into()),
            false => entities(places).map(|set| format!("resource in {set}")),
        };
        let names = format!("{}.contains(resource.name)", write::set(HOOKS.map(write::string)));
        let roots = if self.roots.is_empty() { ROOTS.into() } else { entities(&self.roots)? };
        let top = host.filter(|it| it.repository.folder.is_dir()).map(|it| &it.repository.top);
        let rest = top.filter(|top| host.is_some_and(|host| **top != host.workspace));
        let beside = top.and_then(|top| top.parent()).map(Path::to_owned);
        // Nothing could give git a copy of them.
        let with_tokens = match &found.configs_with_tokens {
            configs if is_unread || configs.is_empty() => "false".into(),
            configs => {
                format!(r#"{} || resource.name == "config.cerco""#, following_links(configs)?)
            }
        };
        let parts = [
            (r#"found("hooks")"#, following_links(&survey.hooks)?),
            (r#"found("configs")"#, following_links(&survey.configs)?),
            (r#"found("hook-names")"#, names),
            (r#" || found("git-unread")"#, if is_unread { GIT } else { "" }.into()),
            (r#"found("rest-of-repository")"#, among(WITHIN, rest)?),
            (r#"found("beside-repository")"#, among(WITHIN, &beside)?),
            (r#"found("readable")"#, among(WITHIN, self.roots.iter().chain(rest))?),
            (r#"found("named-places")"#, among(WITHIN, &found.places)?),
            (r#"found("open-dotenv")"#, among(EXACTLY, &found.open_dotenv)?),
            (r#"found("opening-dotenv")"#, among(EXACTLY, &found.opening_dotenv)?),
            (r#"found("closed-dotenv")"#, among(EXACTLY, &found.closed_dotenv)?),
            (r#"found("configs-with-tokens")"#, with_tokens),
            (ROOTS, roots),
        ];
        // The opening comment speaks of these too. What is put in is never searched again.
        let (mut text, mut rest) = (String::new(), &template[template.find("@id").unwrap_or(0)..]);
        let first = |rest: &str| parts.iter().filter_map(|it| Some((rest.find(it.0)?, it))).min();
        while let Some((at, (call, filled))) = first(rest) {
            text.extend([&rest[..at], filled]);
            rest = &rest[at + call.len()..];
        }
        let text = (text + rest).replace("\nunless { false }", "");
        Ok(rules(&text).filter(|rule| !rule.contains("\nwhen { false }")).collect())
    }

    /// Has the lists in `text` name the same in each of the run's other work trees as in the workspace.
    pub(super) fn extend_to_worktrees(&self, text: &str) -> Result<String, Error> {
        let worktrees = self.run.iter().flat_map(|(_, setting)| &setting.git_found.worktrees);
        let starts = worktrees.map(|tree| unfollowed(tree)).collect::<Result<Vec<_>, _>>()?;
        let mut pieces = text.split("Path::\"./");
        let mut extended = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let name = piece.split('"').next().unwrap_or_default();
            extended.extend(
                starts.iter().map(|start| format!("{}/{name}\", ", &start[..start.len() - 1])),
            );
            extended.extend(["Path::\"./", piece]);
        }
        Ok(extended)
    }

    /// The roots and what was found there, if the rules were loaded.
    pub(super) fn into_survey(self) -> Option<(Vec<PathBuf>, Survey)> {
        Some((self.roots, self.survey.into_inner()?))
    }
}
