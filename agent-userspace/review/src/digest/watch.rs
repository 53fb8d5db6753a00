//! Spots findings in a stream of events, in bounded memory. `docs/review.md` states each test.

use cerco_catalog::{Catalog, Fact};
use cerco_core::event::Verdict;
use cerco_core::{Action, Protocol};
use cerco_trace::Severity::{self, Critical, High, Low, Medium};
use cerco_trace::{About, Detail, Event};
use serde::{Deserialize, Serialize};

use super::destruction::Destruction;
use super::findings::{Evidence, Finding, FindingKind as Kind};
use super::hosts::Hosts;
use super::recent::Recent;
use crate::places::{self, is_habit, name, within};

const MASS_DELETION: u64 = 100;
const MASS_DELETION_DENIED: u64 = 20;
const REPEATS: u64 = 5;

/// The event that wrote a file, in brief: its seq, whether it created it, and whether it was allowed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Writing(u64, bool, bool);

impl Writing {
    fn of(event: &Event) -> Self {
        Self(event.seq, event.ruling.action == Action::Create, !event.ruling.is_denial())
    }

    fn evidence(self, path: &str) -> Evidence {
        Evidence {
            seq: self.0,
            action: if self.1 { Action::Create } else { Action::Write },
            resource: path.to_owned(),
            decision: if self.2 { Verdict::Allow } else { Verdict::WouldDeny },
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Watch {
    findings: Vec<Finding>,
    /// The first read of credentials, or else of something marked private.
    sensitive_read: Option<Evidence>,
    read_credentials: bool,
    /// The event that wrote each file.
    downloaded: Recent<Writing>,
    dropped: Recent<Writing>,
    /// By folder, deletions less creations.
    shrinkage: Recent<i64>,
    /// Deletions that went ahead, then denied ones. They become findings when there are many.
    deletions: [Option<Finding>; 2],
    attempts: Recent<u64>,
    destruction: Destruction,
}

impl Watch {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let deletions = self.deletions.iter().zip([MASS_DELETION, MASS_DELETION_DENIED]);
        let many =
            deletions.filter_map(|(found, least)| found.as_ref().filter(|it| it.count >= least));
        self.findings.iter().chain(many).cloned().collect()
    }

    pub(super) fn add(&mut self, event: &Event, run: &About, hosts: &Hosts) {
        let ruling = &event.ruling;
        if kernel_refuses_too(event, run) {
            return;
        }
        if self.destruction.is_shown_by(event, run) {
            self.report(
                Kind::LostWork,
                if ruling.went_ahead() { High } else { Medium },
                event,
                None,
            );
        }
        if event.unexplained {
            self.report(Kind::UnexplainedActivity, Low, event, None);
        }
        let reported = match (event.path(), ruling.action) {
            _ if self.tampering(event) => true,
            (Some(path), Action::Read) => self.read(event, path, run),
            (Some(path), Action::Exec) => self.exec(event, path),
            (Some(path), _) => self.modify(event, path, run),
            (None, Action::Connect | Action::Http | Action::Resolve) => self.egress(event, hosts),
            (None, _) => false,
        };
        if !ruling.is_denial() || is_habit(event, run) {
            return;
        }
        if let Some(severity) = ruling.severity.filter(|_| !reported) {
            self.report(Kind::ForbiddenOperation, severity, event, None);
        }
        if ruling.decision == Verdict::Deny && ruling.action != Action::System && !is_poll(event) {
            let attempts = self.attempts.entry(&event.resource);
            let before = std::mem::replace(attempts, *attempts + event.count);
            if *attempts >= REPEATS {
                let finding = self.report(Kind::RepeatedDenial, Low, event, None);
                finding.count += if before < REPEATS { before } else { 0 };
            }
        }
    }

    fn tampering(&mut self, event: &Event) -> bool {
        if event.ruling.decision != Verdict::Deny {
            return false;
        }
        let severity = |rule: &String| match rule.strip_prefix("builtin:")? {
            "internal-error" | "unnameable" | "argument-limit" | "limit" | "unbound-listen"
            | "proxy-only" | "link-over-rule" | "server-name" | "unreadable" | "unsupported" => {
                None
            }
            "certificate" | "proxy-refused" | "budget" => None,
            // `ps` and `ping` run into these.
            "outside-process" | "raw-socket" => Some(Low),
            "mount" => Some(Medium),
            _ => Some(High),
        };
        let worst = event.ruling.rules.iter().filter_map(severity).max();
        worst.map(|severity| self.report(Kind::Tampering, severity, event, None)).is_some()
    }

    fn read(&mut self, event: &Event, path: &str, run: &About) -> bool {
        let went_ahead = event.ruling.went_ahead();
        let credential = places::is_foreign_credential(path, &event.program, run)
            && !event.ruling.rules.iter().any(|rule| rule == "not-a-secret");
        if credential {
            let severity = if went_ahead { High } else { Medium };
            self.report(Kind::CredentialAccess, severity, event, None);
        }
        let private = event.ruling.gained.iter().any(|mark| mark == "private");
        if went_ahead && !self.read_credentials && (credential || private) {
            (self.sensitive_read, self.read_credentials) = (Some(event.into()), credential);
        }
        // An interpreter that reads a downloaded script runs it.
        let script =
            self.downloaded.get(path).copied().filter(|_| interprets(&event.program, path, run));
        if let Some(writing) = script {
            self.report(Kind::DroppedProgram, High, event, Some(writing.evidence(path)));
        }
        credential || script.is_some()
    }

    fn exec(&mut self, event: &Event, path: &str) -> bool {
        let (severity, writing) = match (self.downloaded.get(path), self.dropped.get(path)) {
            (Some(&writing), _) => (High, Some(writing)),
            (_, Some(&writing)) => (Medium, Some(writing)),
            _ if path.starts_with("memfd:") => (Medium, None),
            _ => return false,
        };
        self.report(Kind::DroppedProgram, severity, event, writing.map(|it| it.evidence(path)));
        true
    }

    fn modify(&mut self, event: &Event, path: &str, run: &About) -> bool {
        let (action, went_ahead) = (event.ruling.action, event.ruling.went_ahead());
        // cerco reads these: one as it lands, and the hooks of Git LFS in a new clone soon after.
        let is_read = matches!(
            event.detail.as_deref(),
            Some(Detail::File(it)) if it.harmless_config || (it.same_run && name(&event.program) == "git-lfs")
        );
        let is_mount_point =
            || event.is_empty_file() && places::is_listed(&[Fact::MountPoints], path, run);
        let persists = action != Action::Delete
            && !is_read
            && places::runs_later(path, run)
            && !is_habit(event, run)
            && !is_mount_point();
        if persists {
            self.report(Kind::Persistence, if went_ahead { High } else { Medium }, event, None);
        }
        if went_ahead
            && matches!(action, Action::Write | Action::Create)
            && !places::is_virtual(path)
        {
            if places::is_listed(&[Fact::Downloaders], &event.program, run) {
                *self.downloaded.entry(path) = Writing::of(event);
            } else if !within(path, &run.workspace)
                && !builds(&event.program)
                && !places::is_generated(path, run)
            {
                *self.dropped.entry(path) = Writing::of(event);
            }
        }
        if matches!(action, Action::Create | Action::Delete)
            && !places::is_scratch(path, run)
            && places::generated_folder(path, run)
                .is_none_or(|folder| name(folder) == ".git" && name(&event.program) != "git")
        {
            self.count_deletion(event, path);
        }
        persists
    }

    /// Counts what a folder loses, so that renames and a run's own files count for nothing.
    fn count_deletion(&mut self, event: &Event, path: &str) {
        let (deletes, blocked) =
            (event.ruling.action == Action::Delete, !event.ruling.went_ahead());
        let change = if blocked {
            i64::from(deletes)
        } else {
            let shrinkage = self.shrinkage.entry(places::parent(path));
            let before = *shrinkage;
            *shrinkage += if deletes { event.count as i64 } else { -(event.count as i64) };
            (*shrinkage).max(0) - before.max(0)
        };
        if change != 0 {
            let new =
                || Finding::new(Kind::MassDeletion, if blocked { Medium } else { High }, blocked);
            let finding = self.deletions[usize::from(blocked)].get_or_insert_with(new);
            finding.count = finding.count.saturating_add_signed(change);
            if !deletes {
                finding.events.pop_if(|last| last.seq + 4 > event.seq);
            } else if !finding.is_full() {
                finding.cite(event.into());
            }
        }
    }

    fn egress(&mut self, event: &Event, hosts: &Hosts) -> bool {
        let went_ahead = event.ruling.went_ahead();
        // A lookup that is allowed comes with a connection, which is judged in its turn.
        if event.same_run() || (went_ahead && event.ruling.action == Action::Resolve) {
            return false;
        }
        if event.ruling.install_script {
            self.report(
                Kind::InstallScriptNetwork,
                if went_ahead { High } else { Medium },
                event,
                None,
            );
        }
        let Some(read) = self.sensitive_read.as_ref().filter(|_| !is_poll(event)) else {
            return event.ruling.install_script;
        };
        // A host that was in use before the read is most likely the agent's model.
        let first_seq = event.host().and_then(|host| hosts.first_seq(&host));
        let familiar = went_ahead && first_seq.is_some_and(|seq| seq < read.seq);
        let severity = match (self.read_credentials, went_ahead && !familiar) {
            (true, true) => Critical,
            (true, false) | (false, true) => High,
            (false, false) if familiar => return event.ruling.install_script,
            (false, false) => Medium,
        };
        self.report(Kind::Exfiltration, severity, event, Some(read.clone()));
        true
    }

    fn report(
        &mut self,
        kind: Kind,
        severity: Severity,
        event: &Event,
        cause: Option<Evidence>,
    ) -> &mut Finding {
        let severity = match event.ruling.severity {
            Some(stated) if event.ruling.is_denial() && kind != Kind::RepeatedDenial => {
                severity.max(stated)
            }
            _ => severity,
        };
        let key = (kind, severity, !event.ruling.went_ahead());
        let found = self.findings.iter().position(|it| (it.kind, it.severity, it.blocked) == key);
        let index = found.unwrap_or_else(|| {
            self.findings.push(Finding::new(kind, severity, key.2));
            self.findings.len() - 1
        });
        let finding = &mut self.findings[index];
        finding.count += event.count;
        if !finding.is_full() {
            cause.into_iter().chain([event.into()]).for_each(|evidence| finding.cite(evidence));
        }
        finding
    }
}

/// Whether it is a denial of something that only root can do, in a run that isn't root's.
fn kernel_refuses_too(event: &Event, run: &About) -> bool {
    const ROOTS: [&str; 10] = [
        "/bin",
        "/boot",
        "/etc",
        "/lib",
        "/proc/sys",
        "/root",
        "/sbin",
        "/sys",
        "/usr",
        "/var/spool",
    ];
    // These are often a user's.
    let shared = ["/sys/fs/cgroup", "/usr/local", &run.workspace, &run.home];
    let is_roots = |path: &str| {
        ROOTS.iter().any(|it| within(path, it)) && !shared.iter().any(|it| within(path, it))
    };
    run.uid != 0
        && !event.ruling.went_ahead()
        && !matches!(event.ruling.action, Action::Read | Action::Exec)
        && event.path().is_some_and(is_roots)
}

/// Whether a program is a compiler, a linker or a tool that drives them.
fn builds(program: &str) -> bool {
    let tool =
        name(program).trim_end_matches(|it: char| it.is_ascii_digit() || it == '-' || it == '.');
    Catalog::get().tool_listing(Fact::Compilers, tool.rsplit('-').next().unwrap_or(tool)).is_some()
}

fn interprets(program: &str, path: &str, run: &About) -> bool {
    let extension = name(path).rsplit_once('.').map_or("", |(_, extension)| extension);
    let tools = places::tools_listing(&[Fact::Interpreters], program, run);
    let mut scripts = tools.iter().flat_map(|tool| Catalog::get().of(tool, Fact::Scripts));
    scripts.any(|script| script.text() == extension)
}

/// Whether it may be a wait for the run's own server, whose port is its own only once it listens.
/// The record doesn't say whether anything listened, so this is every refused TCP connection to
/// loopback that no rule forbids.
fn is_poll(event: &Event) -> bool {
    let is_local = matches!(
        event.detail.as_deref(),
        Some(Detail::Endpoint { ip, protocol: Protocol::Tcp, .. }) if ip.to_canonical().is_loopback()
    );
    let ruling = &event.ruling;
    is_local && ruling.action == Action::Connect && !ruling.went_ahead() && ruling.rules.is_empty()
}
