//! The tree of files that a run touched.

use std::cmp::Reverse;

use askama::Template;
use cerco_review::places::{generated_folder, is_virtual, within};
use cerco_review::{Change, Files, Node};

use super::{Figure, Links, Markup};
use crate::failure::Result;

/// How many entries of a folder show at first, and how many more at each request.
const GLIMPSE: usize = 9;
const BATCH: usize = 200;
/// The folders that one request looks into. Each look goes through all the run's listed paths.
const LOOKS: usize = 24;

#[derive(Template)]
#[template(path = "files.html")]
struct Level<'a> {
    links: &'a Links<'a>,
    entries: Vec<Entry>,
    /// How many are left out, and where they are.
    more: Option<(u64, String)>,
}

struct Entry {
    node: Node,
    /// What is in it, if it starts open.
    inside: Option<Markup>,
}

impl Level<'_> {
    fn note(&self, node: &Node) -> Option<&'static str> {
        match node.change {
            _ if node.path == self.links.run.workspace => Some("workspace"),
            _ if node.path == self.links.run.home => Some("home"),
            Some(Change::Created) => Some("new"),
            Some(Change::Deleted) => Some("deleted"),
            Some(Change::Temporary) => Some("temporary"),
            Some(Change::Changed) | None => None,
        }
    }

    fn events_url(&self, node: &Node) -> String {
        self.links.events("resource", &node.path)
    }

    fn inside_url(&self, node: &Node) -> String {
        self.links.page("files", &[("folder", &node.path)])
    }
}

pub(crate) struct Tree<'a> {
    links: &'a Links<'a>,
    files: &'a Files,
    looks: usize,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(links: &'a Links<'a>, files: &'a Files) -> Self {
        Self { links, files, looks: LOOKS }
    }

    /// The root, opened along the way to what was denied or changed.
    pub(crate) fn top(mut self) -> Result<Markup> {
        self.level("/", self.files.children("/"), 0, true)
    }

    /// What lies in `folder`, apart from its first `skip` entries.
    pub(crate) fn folder(mut self, folder: &str, skip: usize) -> Result<Markup> {
        self.level(folder, self.files.children(folder), skip, false)
    }

    fn level(
        &mut self,
        folder: &str,
        mut nodes: Vec<Node>,
        skip: usize,
        top: bool,
    ) -> Result<Markup> {
        let workspace = &self.links.run.workspace;
        nodes.sort_by_key(|Node { path, counts, .. }| {
            // The workspace opens to many lines, which must not bury a denial beside it.
            let holds_workspace = within(workspace, path);
            Reverse((counts.denied > 0 && !holds_workspace, holds_workspace, counts.changed() > 0))
        });
        let end = skip.saturating_add(if top { GLIMPSE } else { BATCH });
        // A line that says "1 more" is no shorter than the one that it hides.
        let end = if nodes.len().saturating_sub(1) <= end { nodes.len() } else { end };
        let more = (end < nodes.len()).then(|| {
            let url = self.links.page("files", &[("folder", folder), ("skip", &end.to_string())]);
            ((nodes.len() - end) as u64, url)
        });
        let entries = nodes.into_iter().take(end).skip(skip).map(|node| self.entry(node, top));
        Markup::of(&Level { entries: entries.collect::<Result<_>>()?, links: self.links, more })
    }

    fn entry(&mut self, mut node: Node, top: bool) -> Result<Entry> {
        let run = self.links.run;
        while top && self.looks > 0 && self.is_telling(&node) {
            self.looks -= 1;
            let mut children = self.files.children(&node.path);
            let is_landmark = node.path == run.workspace || node.path == run.home;
            match children.pop_if(|only| only.counts == node.counts && !is_landmark) {
                // A folder with one thing in it shares that thing's line.
                Some(only) => node = Node { name: format!("{}/{}", node.name, only.name), ..only },
                None => {
                    let inside = Some(self.level(&node.path, children, 0, top)?);
                    return Ok(Entry { node, inside });
                }
            }
        }
        Ok(Entry { node, inside: None })
    }

    fn is_telling(&self, Node { path, counts, is_folder, .. }: &Node) -> bool {
        let run = self.links.run;
        let probe = format!("{path}/-");
        let is_noise = is_virtual(&probe)
            || path.ends_with("/.git")
            || generated_folder(&probe, run).is_some();
        *is_folder
            && (counts.denied > 0
                || within(&run.workspace, path)
                || (counts.changed() > 0 && !is_noise))
    }
}
