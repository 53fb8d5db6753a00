//! Has the rules follow the user's set-up, where that names other places and servers than the usual.

use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact, Root};
use cerco_policy::Setting;

use crate::keys::{Provider, can_inspect, server};
use crate::layout::{Layout, Start, relative};
use crate::secret_settings::is_secret;
use crate::{programs, seed, sourced};

/// The facts that open a place.
const OPENING: [Fact; 8] = {
    use Fact::*;
    [State, Installation, OwnScripts, Listed, OwnSettings, Toolchains, Settings, Caches]
};

/// What the presets open to every run.
const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/nix", "/snap", "/home/linuxbrew"];

/// Folders that hold the files of many programs, in the home and elsewhere.
const COMMON: [&str; 9] = [
    "~",
    "~/.cache",
    "~/.config",
    "~/.local/share",
    "~/.local/state",
    "/tmp",
    "/var/tmp",
    "/var/lib",
    "/run/user",
];

/// Where the user's set-up says that models are.
#[derive(Default)]
pub struct BaseUrls {
    /// Those of the run's agents.
    pub own: Vec<String>,
    /// Those in any agent's variables, which the makers' libraries read too.
    pub usual: Vec<String>,
}

/// Adds to `setting` what the user's variables and settings name. `presets` are those asked for.
pub fn follow(setting: &mut Setting, presets: &[String], start: &Start<'_>) -> BaseUrls {
    let (layout, catalog) = (Layout::new(setting, start), Catalog::get());
    let mut agents = catalog.tools_with(Fact::Commands);
    let providers = agents.iter().flat_map(|agent| Provider::all(agent, &[], start));
    let mut urls = BaseUrls { own: Vec::new(), usual: providers.flat_map(|it| it.urls).collect() };
    agents.retain(|agent| *agent == setting.agent || presets.iter().any(|it| it == agent));
    let mut found = Found { layout: &layout, setting };
    found.moved_places();
    for item in catalog.all(Fact::Follows) {
        let Some(fact) = Fact::from_key(item.halves().0) else { continue };
        for value in layout.followed(item, start) {
            match fact.names_hosts() {
                true => value.split([',', '|', ' ']).for_each(|url| found.server(&item.tool, url)),
                false => (value.split(':').filter_map(|path| layout.expand(path, start)))
                    .for_each(|path| found.place(&item.tool, fact, &path)),
            }
        }
    }
    for agent in agents {
        for url in seed::base_urls(&layout, agent, start) {
            found.server(agent, &url);
            urls.own.push(url);
        }
    }
    let agent = programs::command(start).filter(|_| catalog.is_agent(&found.setting.agent));
    let agent = agent
        .filter(|it| !layout.workspaces.mislead(it))
        .map(|it| programs::around(&real_path(&it)));
    for folder in programs::folders(start).into_iter().chain(agent.into_iter().flatten()) {
        found.place("shells", Fact::Toolchains, &folder);
    }
    for file in sourced::files(&layout, start, &|path| found.is_open(path)) {
        found.place("shells", Fact::ShellStartup, &file);
        if !found.close_if_secret(&file) && !sourced::is_named_as_secret(&file) {
            found.place("shells", Fact::Settings, &file);
        }
    }
    urls
}

struct Found<'a> {
    layout: &'a Layout,
    setting: &'a mut Setting,
}

impl Found<'_> {
    /// Whatever the catalog says of a place holds where the user has it, too.
    fn moved_places(&mut self) {
        let closing = [&Fact::CREDENTIALS[..], &Fact::RUNS_LATER, &[Fact::MixedSettings]].concat();
        for (fact, item) in Catalog::get().items() {
            let place = item.halves().0;
            let matters =
                OPENING.contains(&fact) || closing.contains(&fact) || fact == Fact::SometimesMixed;
            let moved = (matters && item.pattern.root() == Root::Home)
                .then(|| self.layout.moved(&item.tool, place));
            match moved.flatten().filter(|it| *it != self.layout.home.join(relative(place))) {
                Some(path) if fact == Fact::SometimesMixed => drop(self.close_if_secret(&path)),
                Some(path)
                    if path.to_string_lossy().matches('*').count()
                        == place.matches('*').count() =>
                {
                    self.add(&item.tool, fact, &path);
                }
                _ => {}
            }
        }
    }

    fn place(&mut self, tool: &str, fact: Fact, path: &Path) {
        let is_needless = OPENING.contains(&fact) && (!path.exists() || self.is_open(path));
        if !is_needless && !path.to_string_lossy().contains('*') {
            self.add(tool, fact, path);
        }
    }

    fn add(&mut self, tool: &str, fact: Fact, path: &Path) {
        let Layout { home, workspace, workspaces, .. } = self.layout;
        let real = real_path(path);
        let common = COMMON
            .iter()
            .map(|it| self.layout.users("", it))
            .chain([home.clone(), workspace.clone()]);
        let is_too_wide = common.into_iter().any(|it| real_path(&it).starts_with(&real));
        let could_be_led =
            path.starts_with(workspace) || real.starts_with(workspace) || workspaces.mislead(path);
        if is_too_wide || (OPENING.contains(&fact) && could_be_led) {
            return;
        }
        let item = real.to_str().map(|text| (tool.to_owned(), fact, text.to_owned()));
        self.setting.followed.extend(item.filter(|it| !self.setting.followed.contains(it)));
    }

    /// Whether the presets let every run read `path` as it is.
    fn is_open(&self, path: &Path) -> bool {
        let listed =
            [Fact::Toolchains, Fact::Settings].iter().flat_map(|it| Catalog::get().all(*it));
        let usual = SYSTEM.into_iter().chain(listed.map(|item| item.text()));
        let followed = self.setting.followed.iter().filter(|it| it.1 == Fact::Toolchains);
        let (real, home) = (real_path(path), &self.layout.home);
        usual
            .chain(followed.map(|it| it.2.as_str()))
            .any(|it| real.starts_with(home.join(relative(it))))
    }

    fn close_if_secret(&mut self, file: &Path) -> bool {
        let text = file.to_str().filter(|_| is_secret(file));
        self.setting.secret_settings.extend(text.map(String::from));
        text.is_some()
    }

    fn server(&mut self, tool: &str, url: &str) {
        let Some((host, port)) = server(url) else { return };
        let host = host.to_ascii_lowercase();
        let server = (tool.to_owned(), format!("{host}:{port}"));
        if host.contains('*') || self.setting.servers.contains(&server) {
            return;
        }
        self.setting.servers.push(server);
        // `trifecta` spares a model's hosts.
        if Catalog::get().is_agent(tool) && port == 443 && can_inspect(&host) {
            self.setting.followed.push((tool.into(), Fact::Models, host));
        }
    }
}

/// With its links followed, as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    let real = |above: &Path| {
        Some(above.canonicalize().ok()?.iter().chain(path.strip_prefix(above).ok()?).collect())
    };
    path.ancestors().find_map(real).unwrap_or_else(|| path.into())
}
