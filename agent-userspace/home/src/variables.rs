//! Which tools are led to the private home, and the variables that lead them.
//!
//! The policy decides. A tool moves if the run may use its place in the private home, and may not
//! use the user's own. So `full-access`, `--write` and older policies keep the user's places.

use std::ffi::OsString;
use std::path::Path;

use cerco_catalog::{Catalog, Fact, Item, TMPDIR};
use cerco_core::Action::{Read, Write};
use cerco_net::Environment;

use crate::glob::below;
use crate::layout::{Layout, Rights, Start, Variable};

/// The variables that lead to the private home in this run.
#[derive(Default)]
pub(crate) struct Moved(pub(crate) Vec<Variable>);

impl Moved {
    pub(crate) fn choose(layout: &Layout, rights: &Rights<'_>, start: &Start<'_>) -> Self {
        let catalog = Catalog::get();
        let mut agents = catalog.tools_with(Fact::Commands);
        agents.retain(|agent| agent_moves(agent, layout, rights));
        let moves = |variable: &Variable| match variable.tool {
            _ if variable.place == TMPDIR => false,
            tool if !is_wanted(tool, layout) => false,
            // Tools split their options at spaces.
            _ if variable.option.is_some() && layout.private.to_string_lossy().contains(' ') => {
                false
            }
            _ if variable.option.is_none() && start.passes(variable.name) => false,
            tool if catalog.is_agent(tool) => agents.contains(tool),
            _ if is_file(variable.place) => {
                let users = layout.users(variable.tool, variable.place);
                users.is_file()
                    && !rights.permits(Read, &users)
                    && rights.permits_own(Read, layout, variable.place)
            }
            _ => folder_moves(variable, layout, rights),
        };
        Self(Variable::all().filter(moves).collect())
    }

    /// Whether `tool` looks for `place` in the private home.
    pub(crate) fn covers(&self, tool: &str, place: &str) -> bool {
        let mut own = self.0.iter().filter(|variable| variable.tool == tool);
        let is_held_back = |it: Variable| {
            let is_set =
                self.0.iter().any(|moved| (moved.name, moved.place) == (it.name, it.place));
            it.tool == tool && it.option.is_none() && below(place, it.place).is_some() && !is_set
        };
        let is_shared =
            |it: &Variable| it.name.starts_with("XDG_") && below(place, it.place).is_some();
        match Catalog::get().is_agent(tool) {
            true => own.next().is_some(),
            false => {
                (own.any(|it| below(place, it.place).is_some()) || self.0.iter().any(is_shared))
                    && !Variable::all().any(is_held_back)
            }
        }
    }

    /// What the entries list under `fact`, as far as it is in the private home.
    pub(crate) fn items(&self, fact: Fact) -> impl Iterator<Item = &'static Item> {
        Catalog::get().all(fact).iter().filter(|item| self.covers(&item.tool, item.halves().0))
    }

    pub(crate) fn set(&self, layout: &Layout, temporary: Option<&Path>, to: &mut Environment) {
        for variable in Variable::all().filter(|it| it.option.is_none()) {
            let is_set =
                to.variables.iter().any(|(name, _)| name.eq_ignore_ascii_case(variable.name));
            let is_carried = |it: &Variable| {
                it.option.is_none()
                    && it.name.starts_with("XDG_")
                    && below(variable.place, it.place).is_some()
            };
            match temporary {
                Some(folder) if variable.place == TMPDIR => to.set(variable.name, folder.into()),
                // It stays where it is, though the folder above it moves.
                _ if !is_set
                    && is_wanted(variable.tool, layout)
                    && self.0.iter().any(is_carried) =>
                {
                    to.set(variable.name, layout.users(variable.tool, variable.place).into());
                }
                _ => {}
            }
        }
        for variable in &self.0 {
            let mut value = OsString::new();
            if let Some(option) = variable.option {
                let before = to.variables.iter().find(|(name, _)| name == variable.name);
                before.iter().for_each(|(_, options)| {
                    value.extend([options, " ".as_ref()] as [&std::ffi::OsStr; 2])
                });
                value.push(option);
            }
            value.push(layout.own(variable.place));
            to.variables.retain(|(name, _)| !name.eq_ignore_ascii_case(variable.name));
            to.set(variable.name, value);
        }
    }
}

/// Whether a variable's place is a file, rather than a folder.
pub(crate) fn is_file(place: &str) -> bool {
    Catalog::get().tool_listing(Fact::MixedSettings, place).is_some()
}

fn is_wanted(tool: &str, layout: &Layout) -> bool {
    Catalog::get().of(tool, Fact::OnlyWith).iter().all(|item| {
        match item.text().strip_prefix("./") {
            Some(name) => layout.workspace.join(name).exists(),
            None => layout.moved(tool, item.text()).is_some(),
        }
    })
}

fn agent_moves(agent: &str, layout: &Layout, rights: &Rights<'_>) -> bool {
    let catalog = Catalog::get();
    let Some(state) = catalog.of(agent, Fact::State).first().map(Item::text) else { return false };
    let mut logins = catalog.of(agent, Fact::Logins).iter();
    rights.permits_own(Write, layout, state)
        && !(rights.permits_in(Write, &layout.users(agent, state))
            && logins.all(|login| rights.permits(Read, &layout.users(agent, login.text()))))
}

fn folder_moves(variable: &Variable, layout: &Layout, rights: &Rights<'_>) -> bool {
    let caches = Catalog::get().all(Fact::Caches).iter().filter(|it| !it.pattern.has_star());
    let within = Vec::from_iter(caches.filter(|it| below(it.text(), variable.place).is_some()));
    let own = within.iter().find(|cache| cache.tool == variable.tool);
    let main = own.map_or(variable.place, |cache| cache.text());
    let mut places = within.iter().map(|cache| cache.text()).chain([variable.place]);
    !rights.permits_in(Write, &layout.users(variable.tool, main))
        && places.any(|place| rights.permits_own(Read, layout, place))
}
