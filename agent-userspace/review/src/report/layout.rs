//! What a report says, in what order.

use cerco_trace::{Integrity, shell_words};
use jiff::Timestamp;

use super::contents::{PolicyReport, Report, RunReport};
use super::document::Span::{Badge, Break};
use super::document::{Block, Document, Line, data, listing, plain};
use crate::words::{self, count, number};

pub(super) fn document(report: &Report) -> Document {
    let heading = |text: &str| Block::Heading(vec![plain(text)]);
    let mut blocks = vec![Block::Paragraph(vec![plain(report.disclaimer)])];
    blocks.extend([heading("Scope"), scope(report), heading("Verification")]);
    blocks.extend(verification(report));
    blocks.extend([
        heading("Evidence by control"),
        controls(report),
        heading("Findings"),
        findings(report),
    ]);
    if !report.runs.is_empty() {
        blocks.push(heading("Runs"));
        blocks.extend(report.runs.iter().flat_map(run));
        blocks.push(heading("Policies in force"));
        blocks.extend(report.policies.iter().flat_map(policy));
    }
    Document { title: "Agent activity report", blocks }
}

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

fn lines(lines: impl IntoIterator<Item = Line>) -> Line {
    lines.into_iter().flat_map(|line| [Break].into_iter().chain(line)).skip(1).collect()
}

fn scope(report: &Report) -> Block {
    let (scope, runs) = (&report.scope, &report.runs);
    let period = match (scope.since.map(time), scope.until.map(time)) {
        _ if !scope.runs.is_empty() => "Only the runs named below".to_owned(),
        (None, None) => "The whole trace".to_owned(),
        (since, until) => {
            format!("{} to {}", since.unwrap_or("The start".into()), until.unwrap_or("now".into()))
        }
    };
    let distinct = |of: fn(&RunReport) -> &str| {
        let values: std::collections::BTreeSet<&str> = runs.iter().map(of).collect();
        values.into_iter().flat_map(|value| [plain(", "), data(value)]).skip(1).collect()
    };
    let events = count(runs.iter().map(|run| run.run.totals.events).sum(), "event");
    let mut lost = number(runs.iter().map(|run| run.run.totals.lost).sum());
    if runs.iter().any(|run| run.run.totals.uncounted_gaps > 0) {
        lost += " and an unknown number more";
    }
    let unfinished = runs
        .iter()
        .filter(|run| matches!(run.integrity, Integrity::Running | Integrity::Interrupted));
    let completeness = format!(
        "{events} recorded and {lost} lost; {} interrupted or still running, {} pruned",
        count(unfinished.count() as u64, "run"),
        report.pruned().count()
    );
    Block::Facts(vec![
        ("Covers", vec![plain(format!("{period}: {}", count(runs.len() as u64, "run")))]),
        ("Hosts", distinct(|run| &run.run.host)),
        ("Users", distinct(|run| &run.run.user)),
        ("Agents", distinct(|run| &run.run.agent)),
        ("Backends", distinct(|run| &run.run.backend)),
        ("Modes", distinct(|run| run.run.mode.name())),
        ("Completeness", vec![plain(completeness)]),
        (
            "Generated",
            vec![plain(format!("{} by cerco {}", time(report.generated), report.version))],
        ),
    ])
}

fn verification(report: &Report) -> Vec<Block> {
    let result = &report.verification;
    let outcome = match result.first_problem() {
        Some(problem) => vec![
            Badge("tampered"),
            plain(" "),
            data(problem),
            plain(". Nothing below can be relied on."),
        ],
        None => vec![
            Badge("intact"),
            plain(" No edit, deletion, insertion, reordering or truncation was found."),
        ],
    };
    let pinned =
        if result.key_pinned { " (pinned)" } else { " (the trace's own word: not pinned)" };
    let mut blocks = vec![Block::Facts(vec![
        ("Result", outcome),
        (
            "Signing key",
            vec![data(result.key.map(String::from).unwrap_or_default()), plain(pinned)],
        ),
        ("Signed by", vec![plain(cerco_trace::KeyOwner::describe(result.key_owner))]),
        ("Ledger state", vec![data(result.state.as_deref().unwrap_or_default())]),
    ])];
    let tampered = result.runs.iter().filter(|run| run.integrity == Integrity::Tampered);
    let rows: Vec<Vec<Line>> = (tampered.chain(report.pruned()))
        .map(|run| {
            let note = data(run.note.as_deref().unwrap_or_default());
            vec![
                vec![data(&run.run)],
                vec![plain(time(run.started))],
                vec![Badge(run.integrity.name())],
                vec![note],
            ]
        })
        .collect();
    blocks.extend(
        (!rows.is_empty()).then_some(Block::Table(&["Run", "Started", "State", "Note"], rows)),
    );
    blocks
}

fn controls(report: &Report) -> Block {
    let sentences =
        |sentences: &[String]| lines(sentences.iter().map(|sentence| vec![plain(sentence)]));
    let rows = report.controls.iter().map(|control| {
        vec![
            vec![
                plain(format!("{} {}", control.framework, control.id)),
                Break,
                plain(control.subject),
            ],
            vec![Badge(control.status.name())],
            sentences(&control.evidence),
            sentences(&control.weaknesses),
        ]
    });
    Block::Table(
        &["Control", "Evidence", "What the trace shows", "What weakens it"],
        rows.collect(),
    )
}

fn findings(report: &Report) -> Block {
    let mut findings: Vec<_> =
        report.runs.iter().flat_map(|run| run.findings.iter().map(move |it| (run, it))).collect();
    if findings.is_empty() {
        return Block::Paragraph(vec![plain("None.")]);
    }
    findings.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.severity));
    let rows = findings.into_iter().map(|(run, finding)| {
        let events = finding.events.iter().take(5).map(|event| {
            vec![
                plain(format!("{}: {} {} ", event.seq, event.decision.name(), event.action.name())),
                data(&event.resource),
            ]
        });
        let title =
            vec![plain(finding.kind.title(finding.blocked)), plain(words::times(finding.count))];
        vec![vec![data(&run.run.id)], vec![Badge(finding.severity.name())], title, lines(events)]
    });
    Block::Table(&["Run", "Severity", "Finding", "Events"], rows.collect())
}

fn run(report: &RunReport) -> Vec<Block> {
    let (run, totals) = (&report.run, &report.run.totals);
    let policies = report.policies.iter().map(|it| {
        let when = format!("Policy {} from {}, by ", it.policy, time(it.from));
        vec![plain(when), data(&it.author), plain(": "), data(&it.change)]
    });
    let gaps = report.gaps.iter().map(|gap| {
        vec![plain(format!("{} to {}: {}", time(gap.from), time(gap.to), words::gap(gap)))]
    });
    let hosts = report.hosts.iter().map(|host| {
        vec![
            data(&host.host),
            plain(format!(": {}, {} denied", count(host.connections, "connection"), host.denials)),
        ]
    });
    let record = format!(
        " {}, {}, {} denied, {} more would have been, {}",
        count(totals.events, "event"),
        count(totals.processes, "process"),
        number(totals.denied),
        number(totals.would_deny),
        words::losses(totals).unwrap_or("0 lost".into())
    );
    let mut facts = vec![
        ("Command", vec![data(shell_words(&run.command))]),
        (
            "Who and where",
            vec![
                data(&run.agent),
                plain(" as "),
                data(&run.user),
                plain(" on "),
                data(&run.host),
                plain(" in "),
                data(&run.workspace),
            ],
        ),
        (
            "When",
            vec![plain(format!(
                "{}, for {}: {}",
                time(run.started),
                words::duration(run.duration()),
                run.outcome()
            ))],
        ),
        (
            "Guard",
            vec![
                Badge(run.mode.name()),
                plain(" backend "),
                data(&run.backend),
                plain(", Linux "),
                data(&run.kernel),
                plain(", cerco "),
                data(&run.version),
            ],
        ),
        ("Record", vec![Badge(report.integrity.name()), plain(record)]),
        (
            "Models",
            Vec::from_iter(
                (!totals.model.is_empty()).then(|| plain(words::spending(&totals.model))),
            ),
        ),
        ("Policies", lines(policies)),
        ("Gaps", lines(gaps)),
        ("Busiest hosts", lines(hosts)),
    ];
    facts.retain(|(_, value)| !value.is_empty());
    let denials: Vec<Vec<Line>> = (report.denials.iter())
        .map(|group| {
            let targets = group
                .targets
                .iter()
                .take(5)
                .map(|it| vec![plain(format!("{} ", it.action.name())), data(&it.resource)]);
            let count = format!("{} {}", number(group.count), group.decision.name());
            vec![vec![data(words::rules(&group.rules))], vec![plain(count)], lines(targets)]
        })
        .collect();
    let title = [plain("Run "), data(&run.id)]
        .into_iter()
        .chain(run.name.iter().flat_map(|name| [plain(" "), data(name)]));
    let denials = (!denials.is_empty())
        .then_some(Block::Table(&["Rule", "Operations", "First targets"], denials));
    let story = report.story.iter().map(|story| {
        let rows = story.chapters.iter().map(|chapter| {
            let prompt = Vec::from_iter(chapter.prompt.iter().map(|prompt| data(prompt.line())));
            let calls = chapter
                .calls
                .iter()
                .map(|it| vec![data(format!("{} {}", it.name(), it.subject(run)))]);
            vec![prompt, lines(calls), vec![plain(words::cost(&chapter.spending))]]
        });
        Block::Table(&["Prompt", "Tool calls", "Cost"], rows.collect())
    });
    [Block::Subheading(title.collect()), Block::Facts(facts)]
        .into_iter()
        .chain(denials)
        .chain(story)
        .collect()
}

fn policy(policy: &PolicyReport) -> [Block; 3] {
    let open = policy.open.map(|open| {
        let kinds = [
            (open.files, "any file in the home folder or beyond"),
            (open.network, "any host"),
            (open.programs, "any program"),
            (open.own_programs, "running programs that the run wrote"),
        ];
        kinds.iter().filter(|(open, _)| *open).map(|(_, what)| *what).collect::<Vec<_>>().join("; ")
    });
    let verdict = match open.as_deref() {
        None => "This version of cerco can't load it, so it counts as open.".to_owned(),
        Some("") => "It confines files, hosts and programs.".to_owned(),
        Some(open) => format!("It allows: {open}."),
    };
    [
        Block::Subheading(vec![plain(format!("Policy {}", policy.number))]),
        Block::Paragraph(vec![plain(format!("{}. {verdict}", count(policy.rules as u64, "rule")))]),
        listing(&policy.text),
    ]
}
