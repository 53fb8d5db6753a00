//! Fills in the rules on git's hooks and configs.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use cerco_git::{HOOKS, Survey};

use super::generated::entities;
use super::places::Host;
use super::selection::Setting;
use crate::{Error, write};

/// How the rules say where they apply.
const ROOTS: &str = r#"[Path::".", Path::"$GIT_DIR"]"#;

/// Git must be able to set up a new repository all the same.
const GIT: &str = r#" || context.program.name == "git""#;

/// The places whose repositories are guarded. The default has none but those of the rules' own text.
#[derive(Default)]
pub(super) struct Guarded {
    home: PathBuf,
    roots: Vec<PathBuf>,
    config_unread: bool,
    variables: Vec<(String, String)>,
    /// Taken only if the rules are loaded, since it reads every folder.
    survey: OnceCell<Survey>,
}

impl Guarded {
    /// The workspace, its repository, and `writable`.
    pub(super) fn new(host: &Host, writable: &[PathBuf], setting: &Setting) -> Self {
        let more = writable.iter().filter(|path| path.is_absolute());
        let more = more.map(|path| host.mounts.real_path(path));
        let roots =
            [host.workspace.clone(), host.repository.folder.clone()].into_iter().chain(more);
        Self {
            home: host.home.clone(),
            roots: roots.collect(),
            config_unread: setting.git_config_unread,
            variables: setting.git_variables.clone(),
            survey: OnceCell::new(),
        }
    }

    pub(super) fn fill(&self, template: &str) -> Result<String, Error> {
        let survey =
            self.survey.get_or_init(|| Survey::take(&self.roots, &self.home, &self.variables));
        let among = |places: &BTreeSet<PathBuf>| match places.is_empty() {
            true => Ok("false".into()),
            false => entities(places).map(|set| format!("resource in {set}")),
        };
        let names = format!("{}.contains(resource.name)", write::set(HOOKS.map(write::string)));
        let roots = if self.roots.is_empty() { ROOTS.into() } else { entities(&self.roots)? };
        let parts = [
            (r#"found("hooks")"#, among(&survey.hooks)?),
            (r#"found("configs")"#, among(&survey.configs)?),
            (r#"found("hook-names")"#, names),
            (r#" || found("git-unread")"#, if self.config_unread { GIT } else { "" }.into()),
            (ROOTS, roots),
        ];
        // The opening comment speaks of these too. What is put in is never searched again.
        let (mut text, mut rest) = (String::new(), &template[template.find("@id").unwrap_or(0)..]);
        let first = |rest: &str| parts.iter().filter_map(|it| Some((rest.find(it.0)?, it))).min();
        while let Some((at, (call, filled))) = first(rest) {
            text.extend([&rest[..at], filled]);
            rest = &rest[at + call.len()..];
        }
        Ok(text + rest)
    }

    /// The roots and what was found there, if the rules were loaded.
    pub(super) fn into_survey(self) -> Option<(Vec<PathBuf>, Survey)> {
        Some((self.roots, self.survey.into_inner()?))
    }
}
