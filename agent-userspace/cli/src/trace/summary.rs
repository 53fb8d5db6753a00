//! A run on one screen.

use std::io;
use std::time::Duration;

use cerco_core::event::Verdict;
use cerco_review::words::{self, count, number, times};
use cerco_review::{Activity, Summary};
use cerco_trace::{Mode, Run, shell_words};
use unicode_width::UnicodeWidthStr;

use super::output::{Output, columns};
use super::width::{cut_middle, shorten};

struct Screen<'a> {
    out: &'a mut Output,
    run: &'a Run,
    /// Whether to leave lists and lines whole.
    all: bool,
    width: usize,
}

pub(super) fn print(out: &mut Output, summary: &Summary, all: bool) -> io::Result<()> {
    let mut screen =
        Screen { out, run: &summary.run, all, width: if all { usize::MAX } else { columns() } };
    screen.header(summary)?;
    if let Some(story) = &summary.story {
        screen.section(
            "Story",
            super::story::lines(story, &summary.run, all),
            usize::MAX - 1,
            0,
        )?;
    }
    screen.findings(summary)?;
    screen.denials(summary)?;
    let commands =
        summary.commands.iter().map(|command| format!("{}{}", command.line, times(command.count)));
    screen.section("Commands", commands.collect(), 8, summary.unlisted_commands)?;
    screen.files(summary)?;
    screen.hosts(summary)?;
    let marks = summary.marks.iter().map(|gain| {
        let (event, path) = (&gain.event, words::path(&gain.event.resource, &summary.run));
        format!("{}, by #{} {} {path}", gain.mark, event.seq, event.action.name())
    });
    screen.section("Marks", marks.collect(), 3, 0)
}

impl Screen<'_> {
    fn line(&mut self, line: impl AsRef<str>) -> io::Result<()> {
        self.out.line(shorten(line.as_ref(), self.width))
    }

    /// A title and up to `most` lines, with a count of the rest. Nothing if there are none.
    fn section(
        &mut self,
        title: &str,
        lines: Vec<String>,
        most: usize,
        unlisted: u64,
    ) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let shown = if self.all || lines.len() <= most + 1 { lines.len() } else { most };
        self.line("")?;
        self.line(title)?;
        lines[..shown].iter().try_for_each(|line| self.line(format!("  {line}")))?;
        match (lines.len() - shown) as u64 + unlisted {
            0 => Ok(()),
            more => self.line(format!("  … and {} more", number(more))),
        }
    }

    /// `label`, then as many of `items` as fit a line. With `--all`, a line for each.
    fn list(&self, label: &str, items: Vec<String>) -> Vec<String> {
        if self.all || items.is_empty() {
            return items.iter().map(|item| format!("{label}{item}")).collect();
        }
        let room = self.width.saturating_sub(label.len() + 20).max(30);
        let mut used = 0;
        let fits = |item: &&String| {
            used += item.width() + 2;
            used <= room
        };
        let shown = items.iter().take_while(fits).count().max(1);
        let more = (shown < items.len())
            .then(|| format!(" and {} more", number((items.len() - shown) as u64)));
        vec![format!(
            "{label}{}{}",
            cut_middle(&items[..shown].join(", "), room),
            more.unwrap_or_default()
        )]
    }

    fn header(&mut self, summary: &Summary) -> io::Result<()> {
        let (run, totals) = (self.run, &self.run.totals);
        let name = run.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        self.line(format!("Run {}{name}: {}", run.id, shell_words(&run.command)))?;
        let (took, started) = (words::duration(run.duration()), words::date(run.started));
        self.line(format!(
            "  {} after {took}; started {started} by {} in {}",
            run.outcome(),
            run.user,
            run.workspace
        ))?;
        let mode =
            if run.mode == Mode::Audit { "AUDIT MODE (nothing was blocked)" } else { "enforced" };
        let facts = [
            Some(format!("{mode} by {}", run.backend)),
            Some(count(totals.events, "event")),
            Some(count(totals.processes, "process")),
            run.usage
                .cpu_microseconds
                .map(|cpu| format!("{} CPU", words::duration(Duration::from_micros(cpu)))),
            run.usage.peak_memory.map(|peak| format!("peak {}", words::size(peak))),
            run.usage.peak_pids.map(|peak| format!("peak {}", count(peak, "task"))),
            (summary.policy_changes > 0).then(|| count(summary.policy_changes, "policy change")),
            run.awaits_room().then(|| "ITS LAST RECORDS WAIT FOR ROOM ON THE DISK".to_owned()),
            (!totals.has_gaps() && (run.sealed || run.ended.is_none()))
                .then(|| "no gaps".to_owned()),
        ];
        self.line(format!("  {}", facts.into_iter().flatten().collect::<Vec<_>>().join(", ")))?;
        if !totals.model.is_empty() {
            self.line(format!("  {}", words::spending(&totals.model)))?;
        }
        let Some(losses) = words::losses(totals) else { return Ok(()) };
        let gaps = summary.gaps.iter().map(|gap| {
            let (from, to) = (words::clock(gap.from), words::clock(gap.to));
            format!("{from} to {to}, after #{}: {}", gap.after_seq, words::gap(gap))
        });
        let open = (totals.lost_past_limit > 0 && !run.sealed)
            .then(|| "the gap past the limit is open until the run is sealed".to_owned());
        let title = format!("GAPS: {losses}, so this is not all");
        self.section(&title, open.into_iter().chain(gaps).collect(), 2, 0)
    }

    fn findings(&mut self, summary: &Summary) -> io::Result<()> {
        if summary.findings.is_empty() {
            self.line("")?;
            return self.line("No findings.");
        }
        let findings = summary.findings.iter().flat_map(|finding| {
            let events = finding
                .events
                .iter()
                .map(|it| format!("#{} {}", it.seq, words::path(&it.resource, self.run)));
            let title = format!(
                "{:8}  {}{}: ",
                finding.severity.name(),
                finding.title,
                times(finding.count)
            );
            self.list(&title, events.collect())
        });
        self.section("Findings", findings.collect(), 6, 0)
    }

    fn denials(&mut self, summary: &Summary) -> io::Result<()> {
        for (decision, title) in
            [(Verdict::Deny, "Denied"), (Verdict::WouldDeny, "Would be denied")]
        {
            let groups =
                summary.denials.iter().filter(|group| group.decision == decision).flat_map(
                    |group| {
                        let targets = group.targets.iter().map(|target| {
                            format!(
                                "#{} {} {}",
                                target.seq,
                                target.action.name(),
                                words::path(&target.resource, self.run)
                            )
                        });
                        self.list(
                            &format!("{}{}: ", words::rules(&group.rules), times(group.count)),
                            targets.collect(),
                        )
                    },
                );
            self.section(title, groups.collect(), 5, 0)?;
        }
        Ok(())
    }

    fn files(&mut self, summary: &Summary) -> io::Result<()> {
        let files = &summary.files;
        let paths =
            |paths: &[String]| paths.iter().map(|path| words::path(path, self.run)).collect();
        let folders = |folders: &[Activity]| {
            let folder = |it: &Activity| {
                format!("{} ({})", words::path(&it.folder, self.run), count(it.changes, "change"))
            };
            folders.iter().map(folder).collect()
        };
        let lists = [
            ("created    ", paths(&files.created)),
            ("changed    ", paths(&files.changed)),
            ("deleted    ", paths(&files.deleted)),
            ("more in    ", folders(&files.unlisted)),
            ("generated  ", folders(&files.generated)),
        ];
        let lines = lists.into_iter().flat_map(|(label, items)| self.list(label, items)).collect();
        self.section("Files", lines, 5, 0)
    }

    fn hosts(&mut self, summary: &Summary) -> io::Result<()> {
        let hosts = summary
            .hosts
            .iter()
            .filter(|host| host.connections + host.requests + host.lookups > 0)
            .map(|host| {
                let ports: Vec<String> = host.ports.iter().map(u16::to_string).collect();
                let counts = [
                    (host.connections, "connection"),
                    (host.requests, "request"),
                    (host.lookups, "lookup"),
                    (host.denials, "denial"),
                ];
                let counts: Vec<String> = counts
                    .iter()
                    .filter(|(n, _)| *n > 0)
                    .map(|&(n, noun)| count(n, noun))
                    .collect();
                let own = if host.same_run { " (its own server)" } else { "" };
                let ports = if ports.is_empty() {
                    String::new()
                } else {
                    format!(" port {}", ports.join(", "))
                };
                format!("{}{ports}{own}: {}", host.host, counts.join(", "))
            });
        let others = summary.unlisted_host_operations;
        let others = (others > 0).then(|| format!("{} on other hosts", count(others, "operation")));
        self.section("Hosts reached", hosts.chain(others).collect(), 4, 0)
    }
}
