//! A first `cerco.toml`, from what the catalog recognises in a project.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use cerco_catalog::{Catalog, Fact};
use rustix::fs::OFlags;

use crate::file::open_regular;
use crate::insert::string;
use crate::item::hosts_of;
use crate::typed;

/// Deep enough for `packages/web`.
const DEPTH: usize = 2;
const MOST_FOLDERS: usize = 2000;
const MOST_BYTES: u64 = 16 << 20;
const MOST_HOSTS: usize = 12;

/// What comes before a URL on its line, if packages come from there.
const SOURCE_WORDS: [&str; 3] = ["registry", "index", "resolved"];

/// The text for the project in `root`. It permits the project's registries, and suggests the rest.
pub fn draft(root: &Path) -> String {
    let (catalog, folders) = (Catalog::get(), folders(root));
    let (mut presets, mut hosts) = (Vec::new(), BTreeSet::new());
    for tool in catalog.tools_with(Fact::Registry) {
        let names = file_names(tool);
        let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let files = Vec::from_iter(files.filter(|file| file.is_file()));
        presets.extend((!files.is_empty()).then(|| tool.to_owned()));
        hosts.extend(files.iter().flat_map(|file| hosts_in(file, &SOURCE_WORDS)));
    }
    let covered = Vec::from_iter(presets.iter().flat_map(|preset| hosts_of(preset)));
    hosts.retain(|host| !covered.contains(&host.trim_end_matches(":443")));
    let (forges, logins) = remotes(&root.join(".git/config"));
    let policies = root.read_dir().into_iter().flatten().flatten();
    let policies = policies.filter_map(|entry| entry.file_name().into_string().ok());
    let policies = BTreeSet::from_iter(policies.filter(|name| name.ends_with(".cedar")));
    [
        "# What cerco lets an agent do here, besides changing the project.\n",
        "# It takes effect for each person after `cerco trust`, and so does each edit.\n\n",
        &line("presets", presets, ["node"]),
        &line("hosts", hosts.into_iter().take(MOST_HOSTS), or(forges, "docs.example.com")),
        &line("ssh", [], or(logins, "github.com")),
        &line("read", [], ["~/datasets"]),
        &line("write", [], ["../build"]),
        &line("policies", [], or(policies, "rules.cedar")),
        "\n[secrets]\n# API_KEY = \"api.example.com\"   # from your environment; only this host gets it\n",
        "\n[limits]\n# timeout = \"2h\"\n# memory = \"8G\"\n",
    ]
    .concat()
}

fn or(found: BTreeSet<String>, example: &str) -> Vec<String> {
    if found.is_empty() { vec![example.into()] } else { Vec::from_iter(found.into_iter().take(3)) }
}

/// The list `key`. With no `values`, it is a comment that has the `examples`.
fn line(
    key: &str,
    values: impl IntoIterator<Item = String>,
    examples: impl IntoIterator<Item: AsRef<str>>,
) -> String {
    let values = Vec::from_iter(values.into_iter().map(|it| string(&it))).join(", ");
    let examples = Vec::from_iter(examples.into_iter().map(|it| string(it.as_ref()))).join(", ");
    if values.is_empty() {
        format!("# {key} = [{examples}]\n")
    } else {
        format!("{key} = [{values}]\n")
    }
}

/// `root` and the folders of its own source, nearest first.
fn folders(root: &Path) -> Vec<PathBuf> {
    let is_source = |path: &Path| {
        let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        let made = [Fact::Packages, Fact::Generated, Fact::Outputs];
        !is_hidden && !Catalog::get().names_folder(&made, &path.to_string_lossy())
    };
    let (mut all, mut level) = (vec![root.to_owned()], 0..1);
    for _ in 0..DEPTH {
        let entries = all[level.clone()].iter().flat_map(|it| it.read_dir()).flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let inner = inner.map(|entry| entry.path()).filter(|path| is_source(path));
        all.extend(Vec::from_iter(inner.take(MOST_FOLDERS)));
        level = level.end..all.len();
    }
    all
}

/// The files that show `tool` in use, or say where its packages come from.
fn file_names(tool: &str) -> BTreeSet<&'static str> {
    let words = |fact| Catalog::get().of(tool, fact).iter().flat_map(|it| it.text().split(' '));
    let settings = words(Fact::MixedSettings).filter_map(|path| path.strip_prefix("~/"));
    let listed =
        [Fact::ProjectFiles, Fact::CacheUsers, Fact::LockFiles].into_iter().flat_map(words);
    let names = listed.map(|word| word.trim_start_matches('!')).chain(settings);
    names.filter(|name| name.contains('.') && !name.contains('/')).collect()
}

/// The hosts that a repository with this `config` reaches over HTTPS, and over SSH.
fn remotes(config: &Path) -> (BTreeSet<String>, BTreeSet<String>) {
    let text = start_of(config);
    let urls = text.lines().filter_map(|line| line.trim().strip_prefix("url = "));
    let logins =
        urls.filter(|url| url.starts_with("ssh://") || url.contains('@') && !url.contains("://"));
    let logins = logins.flat_map(typed::hosts).map(|host| host.trim_end_matches(":22").into());
    (hosts_in(config, &["url"]), logins.collect())
}

fn start_of(file: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = open_regular(file, OFlags::RDONLY) {
        let _ = file.take(MOST_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The hosts of the URLs in `file` that follow any of `words` on their lines.
fn hosts_in(file: &Path, words: &[&str]) -> BTreeSet<String> {
    let host = |line: &str| {
        let (before, rest) = line.split_once("https://")?;
        let is_source = !before.trim_start().starts_with(['#', ';'])
            && words.iter().any(|it| before.contains(it));
        let authority = rest.split(['/', '"', '\'', ' ', ',']).next().filter(|_| is_source)?;
        typed::hosts(&format!("https://{authority}"))
            .pop()
            .filter(|it| cerco_policy::check_host(it).is_ok())
    };
    start_of(file).lines().filter_map(host).collect()
}
