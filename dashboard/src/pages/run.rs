//! One run at a glance, and orders for it.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use axum::response::Html;
use cerco_core::event::Verdict;
use cerco_review::{DenialGroup, Host, Overview, words};
use cerco_supervisor::control::Order;
use cerco_trace::printable;
use serde::Deserialize;

use super::render::{Page, render};
use crate::app::{NamedRun, Visit, Work};
use crate::control;
use crate::failure::Result;
use crate::query::EventQuery;
use crate::view::{self, Chart, Figure, Frame, Links, Markup, Moment, Tab, cedar};

const MOST_HOSTS: usize = 200;

#[derive(Template)]
#[template(path = "run.html")]
struct OverviewPage<'a> {
    frame: &'a Frame<'a>,
    overview: Overview,
    chart: Markup,
    processes: Markup,
    files: Markup,
}

impl OverviewPage<'_> {
    fn denials_url(&self, group: &DenialGroup) -> String {
        let mut filters = vec![("decision", group.decision.name())];
        filters.push(("rule", group.rules.first().map_or(words::NO_RULE, String::as_str)));
        self.frame.links.page("events", &filters)
    }

    fn allowed(&self, host: &Host) -> u64 {
        host.lookups + host.connections + host.requests
    }

    fn traffic(&self, host: &Host) -> String {
        let counts = [
            (host.lookups, "lookup"),
            (host.connections, "connection"),
            (host.requests, "request"),
        ];
        counts.map(|(count, noun)| count.counted(noun)).join(", ")
    }

    fn ports(&self, host: &Host) -> String {
        host.ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
    }

    fn usage(&self) -> Vec<(&'static str, String)> {
        let usage = self.frame.links.run.usage;
        let cpu = usage.cpu_microseconds.map(std::time::Duration::from_micros);
        [
            ("Peak memory", usage.peak_memory.map(words::size)),
            ("CPU time", cpu.map(words::duration)),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
    }
}

pub(super) async fn overview(run: NamedRun) -> Result<Page> {
    run.visit(Work::Quick, page).await
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page> {
    let (frame, mut overview) = (&Frame::new(visit, Tab::Overview)?, visit.overview()?);
    overview.hosts.sort_by_key(|host| (host.denials == 0, host.same_run));
    for host in overview.hosts.split_off(MOST_HOSTS.min(overview.hosts.len())) {
        overview.unlisted_host_operations +=
            host.lookups + host.connections + host.requests + host.denials;
    }
    render(&OverviewPage {
        chart: Chart::draw(frame, &overview, &EventQuery::default())?,
        processes: view::processes::Tree::new(&frame.links, &visit.trace)?.top()?,
        files: view::files::Tree::new(&frame.links, &overview.files).top()?,
        overview,
        frame,
    })
}

#[derive(Deserialize)]
pub(super) struct Folder {
    folder: String,
    #[serde(default)]
    skip: usize,
}

pub(super) async fn files(run: NamedRun, Query(at): Query<Folder>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| {
        let (links, files) = (Links::new(&visit.run), visit.overview()?.files);
        Ok(Html(view::files::Tree::new(&links, &files).folder(&at.folder, at.skip)?.to_string()))
    })
    .await
}

#[derive(Deserialize)]
pub(super) struct Parent {
    parent: u64,
    #[serde(default)]
    after: u64,
}

pub(super) async fn processes(run: NamedRun, Query(at): Query<Parent>) -> Result<Page> {
    run.visit(Work::Quick, move |visit| {
        let links = Links::new(&visit.run);
        let tree = view::processes::Tree::new(&links, &visit.trace)?;
        Ok(Html(tree.children(at.parent, at.after)?.to_string()))
    })
    .await
}

#[derive(Template)]
#[template(path = "done.html")]
struct Done {
    order: Order,
    rule: String,
}

pub(super) async fn act(run: NamedRun, Form(request): Form<control::Request>) -> Result<Page> {
    let order = request.order()?;
    let given = order.clone();
    let rule = run.visit(Work::Long, move |visit| control::give(&given, visit)).await?;
    let lines: Vec<_> = rule.lines().map(|line| printable(line.as_bytes())).collect();
    render(&Done { order, rule: lines.join("\n") })
}
