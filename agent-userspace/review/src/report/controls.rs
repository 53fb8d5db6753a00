//! What the trace shows for each control, and what weakens it.

use cerco_trace::{Integrity, Mode, Severity};

use self::Need::*;
use self::Topic::*;
use super::contents::{Control, Decided, Report, RunReport, Strength};
use super::openness::Openness;
use crate::words::{count, number};

#[derive(Clone, Copy)]
enum Topic {
    Files,
    Programs,
    Network,
    Contents,
    Coverage,
    Protection,
    Detection,
}

/// What must hold of every run for evidence to be strong.
#[derive(Clone, Copy)]
enum Need {
    Enforced,
    Complete,
    PinnedKey,
    ConfinedFiles,
    ConfinedNetwork,
    ConfinedPrograms,
    NoOwnPrograms,
}

const SOC: &str = "SOC 2";
const ISO: &str = "ISO 27001:2022";
const NIST: &str = "NIST SP 800-53";
const OWASP: &str = "OWASP Agentic";

/// Framework, id, subject, what to show, and what it takes.
type Entry = (&'static str, &'static str, &'static str, &'static [Topic], &'static [Need]);

#[rustfmt::skip]
const CONTROLS: [Entry; 16] = [
    (SOC, "CC6.1", "Logical access to assets", &[Files], &[Enforced, ConfinedFiles, Complete]),
    (SOC, "CC6.7", "Movement of information", &[Network], &[Enforced, ConfinedNetwork, Complete]),
    (SOC, "CC6.8", "Unauthorised software", &[Programs, Detection], &[Enforced, ConfinedPrograms, Complete]),
    (SOC, "CC7.2", "Monitoring for anomalies", &[Detection], &[Complete]),
    (ISO, "A.8.3", "Restricting access to information", &[Files], &[Enforced, ConfinedFiles, Complete]),
    (ISO, "A.8.15", "Logging", &[Coverage, Protection], &[Complete, PinnedKey]),
    (ISO, "A.8.16", "Monitoring", &[Detection], &[Complete]),
    (NIST, "AC-3", "Access enforcement", &[Files, Network], &[Enforced, ConfinedFiles, ConfinedNetwork, Complete]),
    (NIST, "AU-3", "Content of audit records", &[Contents], &[Complete]),
    (NIST, "AU-9", "Protection of audit information", &[Protection], &[PinnedKey]),
    (NIST, "AU-12", "Audit record generation", &[Coverage], &[Complete]),
    (NIST, "CM-7(2)", "Preventing program execution", &[Programs], &[Enforced, ConfinedPrograms, NoOwnPrograms, Complete]),
    (NIST, "SC-7", "Boundary protection", &[Network], &[Enforced, ConfinedNetwork, Complete]),
    (NIST, "SI-4", "System monitoring", &[Detection, Network], &[Complete]),
    (OWASP, "ASI02", "Tool misuse", &[Files, Network], &[Enforced, ConfinedFiles, ConfinedNetwork, Complete]),
    (OWASP, "ASI05", "Unexpected code execution", &[Programs, Detection], &[Enforced, ConfinedPrograms, ConfinedFiles, ConfinedNetwork, Complete]),
];

pub(super) fn assess(report: &Report) -> Vec<Control> {
    let void = match report.verification.intact {
        false => Some("The trace failed verification."),
        true => report.runs.is_empty().then_some("There are no runs in scope."),
    };
    let assess = |(framework, id, subject, topics, needs): Entry| {
        let (evidence, weaknesses): (_, Vec<_>) = match void {
            Some(why) => (vec![], vec![why.to_owned()]),
            None => (
                topics.iter().map(|&topic| evidence(topic, report)).collect(),
                needs.iter().flat_map(|&need| weaknesses(need, report)).collect(),
            ),
        };
        let status = match (void, weaknesses.is_empty()) {
            (Some(_), _) => Strength::None,
            (None, true) => Strength::Strong,
            (None, false) => Strength::Weak,
        };
        Control { framework, id, subject, status, evidence, weaknesses }
    };
    CONTROLS.map(assess).into()
}

fn evidence(topic: Topic, report: &Report) -> String {
    let runs = &report.runs;
    let sum = |of: &dyn Fn(&RunReport) -> u64| runs.iter().map(of).sum::<u64>();
    let decided = |what: &str, of: fn(&RunReport) -> Decided| {
        let (judged, denied) = (sum(&|run| of(run).judged), sum(&|run| of(run).denied));
        format!("{} judged beforehand, {} denied.", count(judged, what), number(denied))
    };
    let events = count(sum(&|run| run.run.totals.events), "event");
    match topic {
        Files => decided("file operation", |run| run.files),
        Programs => decided("program start", |run| run.programs),
        Network => decided("network operation", |run| run.network),
        Contents => {
            format!("{events} with time, action, resource, verdict, rule, process, user and host.")
        }
        Coverage => {
            let processes = count(sum(&|run| run.run.totals.processes), "process");
            format!("{events} and {processes} recorded in {}.", count(runs.len() as u64, "run"))
        }
        Protection => format!("Hash chains and signatures over {events} verified."),
        Detection => {
            let severe = sum(&|run| {
                run.findings.iter().filter(|it| it.severity >= Severity::High).count() as u64
            });
            let findings = count(sum(&|run| run.findings.len() as u64), "finding");
            format!("{events} examined: {findings}, {severe} of them high or critical.")
        }
    }
}

fn weaknesses(need: Need, report: &Report) -> Vec<String> {
    let runs_that = |what: &str, holds: &dyn Fn(&RunReport) -> bool| {
        let found = report.runs.iter().filter(|run| holds(run)).count();
        (found > 0)
            .then(|| format!("{found} of {} {what}.", count(report.runs.len() as u64, "run")))
    };
    // A policy that is missing or can't be examined counts as open.
    let open = |what: &str, is_open: fn(Openness) -> bool| {
        let is_open = |number: usize| report.policies[number - 1].open.is_none_or(is_open);
        let holds = |run: &RunReport| {
            run.policies.is_empty() || run.policies.iter().any(|it| is_open(it.policy))
        };
        vec![runs_that(&format!("had a policy that allows {what}"), &holds)]
    };
    let found = match need {
        Enforced => vec![runs_that("ran in audit mode, which blocks nothing", &|run| {
            run.run.mode == Mode::Audit
        })],
        Complete => vec![
            runs_that("lost records", &|run| run.run.totals.has_gaps()),
            runs_that("had the recording interrupted", &|run| {
                run.integrity == Integrity::Interrupted
            }),
            runs_that("had not ended", &|run| run.integrity == Integrity::Running),
            runs_that("began before cerco was attached", &|run| run.run.attached),
            report.pruned().next().map(|_| {
                format!("{} in the period pruned.", count(report.pruned().count() as u64, "run"))
            }),
        ],
        PinnedKey => vec![
            (!report.verification.key_pinned).then(|| "The signing key was not pinned.".to_owned()),
        ],
        ConfinedFiles => open("any file in the home folder or beyond", |open| open.files),
        ConfinedNetwork => open("any host", |open| open.network),
        ConfinedPrograms => open("any program", |open| open.programs),
        NoOwnPrograms => open("programs that the run wrote", |open| open.own_programs),
    };
    found.into_iter().flatten().collect()
}
