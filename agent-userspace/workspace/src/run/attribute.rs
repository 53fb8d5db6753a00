//! Telling the run's changes from other people's.
//!
//! Snapshots say what changed between two checkpoints, the trace says what the run touched, and the
//! notices show where somebody else touched the same file.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::num::NonZero;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cerco_core::Action::{Create, Delete, Read, SetAttributes, Write};
use cerco_core::event::{Resource, Verdict};
use cerco_policy::Policy;
use cerco_review::places::{is_credential, is_generated, is_scratch};
use cerco_trace::{Filter, Run, Trace, escape, unescape};
use foldhash::HashMap;
use jiff::Timestamp;

use super::notices::{self, key};
use super::touches::{Touch, Touches};
use crate::git::InRepository;
use crate::item::{Content, Item, Place, SECOND, is_folder, is_within, moved};
use crate::record::{By, Changes, History, Record, Step};
use crate::snapshot::{Difference, compare};
use crate::store::Store;

const MOST_OUTSIDE: usize = 100;
const MOST_GAPS: usize = 10_000;

/// What is known of a run besides its snapshots.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub trace: &'a Trace,
    pub run: &'a Run,
    /// Its last policy, if that is at hand.
    pub policy: Option<&'a Policy>,
}

fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond() as i64
}

pub(crate) fn attribute(
    store: &Store,
    record: &Record,
    evidence: Option<Evidence<'_>>,
) -> Result<Changes> {
    let mut changes = Changes { files: histories(store, record)?, ..Changes::default() };
    let mut known = Known::of(record, &changes.files);
    if let Some(Evidence { trace, run, .. }) = evidence {
        known.read_trace(trace, run, &mut changes)?;
    } else {
        known.gaps.push((i64::MIN, i64::MAX));
    }
    for notice in notices::read(&store.record_folder(&record.id).join("notices")) {
        known.touches.get_mut(&notice.path).into_iter().for_each(|it| it.add_notice(notice));
    }
    known.touches.values_mut().for_each(Touches::find_others);
    for history in &mut changes.files {
        for index in 0..history.steps.len() {
            let (by, event) = known.who(history, index);
            (history.steps[index].by, history.steps[index].event) = (by, event);
        }
    }
    drop(known);
    excuse_refreshes(record, &mut changes.files);
    changes.files.retain(|history| history.steps.iter().any(|step| step.by != By::Other));
    if let Some(evidence) = evidence.filter(|_| !changes.files.is_empty()) {
        mark_secrets(evidence, &mut changes.files)?;
    }
    Ok(changes)
}

fn histories(store: &Store, record: &Record) -> Result<Vec<History>> {
    let mut all = Vec::new();
    for (checkpoint, pair) in (1..).zip(record.checkpoints.windows(2)) {
        for (root, (before, after)) in
            record.roots.iter().zip(pair[0].versions.iter().zip(&pair[1].versions))
        {
            let roots = Difference {
                path: root.path.0.clone(),
                before: before.clone(),
                after: after.clone(),
            };
            compare(
                &store.objects,
                roots,
                |Difference { path, before: first, after: version }| {
                    let steps = vec![Step { checkpoint, version, by: By::Unknown, event: 0 }];
                    all.push(History {
                        path: path.as_path().into(),
                        first,
                        steps,
                        is_secret: false,
                    });
                },
            )?;
        }
    }
    all.sort_unstable_by(|a, b| {
        (&a.path, a.steps[0].checkpoint).cmp(&(&b.path, b.steps[0].checkpoint))
    });
    all.dedup_by(|later, kept| {
        if later.path == kept.path {
            kept.steps.append(&mut later.steps);
        }
        later.steps.is_empty()
    });
    Ok(all)
}

struct Known<'a> {
    record: &'a Record,
    /// For each path that changed, and each folder above one.
    touches: HashMap<u64, Touches>,
    gaps: Vec<(i64, i64)>,
    /// After a crash or a full disk, the last snapshot can be much later than this.
    ended: Option<i64>,
}

impl<'a> Known<'a> {
    fn of(record: &'a Record, files: &[History]) -> Self {
        let mut touches = HashMap::default();
        for history in files {
            let keys = history.path.ancestors().map(key);
            keys.take_while(|key| touches.insert(*key, Touches::default()).is_none()).count();
        }
        Self { record, touches, gaps: Vec::new(), ended: None }
    }

    fn read_trace(&mut self, trace: &Trace, run: &Run, changes: &mut Changes) -> Result<()> {
        let (record, gaps) = (self.record, trace.gaps(run, MOST_GAPS)?);
        self.gaps.extend(gaps.iter().map(|gap| (nanoseconds(gap.from), nanoseconds(gap.to))));
        if gaps.iter().filter_map(|gap| gap.lost).sum::<u64>() < run.totals.lost
            || run.totals.uncounted_gaps > 0
        {
            self.gaps.push((i64::MIN, i64::MAX));
        }
        let ended = run.ended.map(nanoseconds);
        self.gaps.extend(
            ended
                .filter(|_| !run.sealed)
                .map(|ended| (if run.awaits_room() { i64::MIN } else { ended }, i64::MAX)),
        );
        self.ended = ended.filter(|_| run.sealed);

        let (actions, decisions) =
            (vec![Write, Create, Delete, SetAttributes], vec![Verdict::Allow, Verdict::WouldDeny]);
        let rebuilt: HashSet<&Path> = record.rebuilt.iter().map(|it| &**it).collect();
        let (mut rebuilt_used, mut outside) = (BTreeSet::new(), BTreeSet::new());
        // By process: the last two paths that it removed, when, and in which event.
        let mut removals = HashMap::<u32, [(u64, i64, u64); 2]>::default();
        let mut last_rebuilt: Option<&Path> = None;
        // A file's events come together.
        let (mut resource, mut path, mut key) = (None, PathBuf::new(), 0);
        for event in trace.events(run, &Filter { actions, decisions, ..Filter::default() }) {
            let event = event?;
            let is_new = resource.as_ref() != Some(&event.resource);
            if is_new {
                let name = OsString::from_vec(unescape(&event.resource).into_owned());
                path = record.own_name(name.into());
                (resource, key) = (Some(event.resource.clone()), notices::key(&path));
            }
            let (action, time) = (event.ruling.action, nanoseconds(event.time));
            let [last, earlier] = removals.get(&event.pid).copied().unwrap_or_default();
            if action == Delete {
                removals.insert(event.pid, [(key, time, event.seq), last]);
            }
            // A rename is a removal and then a making, with a write and a removal between if it replaces.
            let source = if last.0 == key { earlier } else { last };
            let source = Some(source)
                .filter(|it| action == Create && it.0 != key && time - it.1 < SECOND / 10);
            source
                .and_then(|source| self.touches.get_mut(&source.0))
                .into_iter()
                .for_each(Touches::moved_away);
            if let Some(touches) = self.touches.get_mut(&key) {
                touches.add(Touch {
                    time,
                    action,
                    count: event.count,
                    event: event.seq,
                    is_move: source.is_some(),
                    source: source.and_then(|it| NonZero::new(it.2)),
                });
            }
            if last_rebuilt.is_some_and(|folder| is_within(&path, folder)) {
                continue;
            }
            if record.covers(&path) {
                if is_new && !rebuilt.is_empty() {
                    last_rebuilt = path.ancestors().find_map(|it| rebuilt.get(it)).copied();
                    rebuilt_used.extend(last_rebuilt);
                }
            } else if outside.len() < MOST_OUTSIDE && path.is_absolute() && !event.is_own_file() {
                let is_users =
                    !is_scratch(&event.resource, run) && !is_generated(&event.resource, run);
                outside.extend(is_users.then(|| Place(path.clone())));
            }
        }
        changes.rebuilt = rebuilt_used.into_iter().map(Place::from).collect();
        changes.outside = outside.into_iter().collect();
        Ok(())
    }

    /// Who made the step at `index`, and the run's last event on the path by then.
    fn who(&self, history: &History, index: usize) -> (By, u64) {
        let (path, before, step) = (&*history.path, history.before(index), &history.steps[index]);
        let [earlier, checkpoint] =
            [1, 0].map(|back| &self.record.checkpoints[step.checkpoint - back]);
        // A decision comes before its effect, and one event stands for a second's repeats.
        let period = earlier.began - SECOND..=checkpoint.ended;
        let of = |path: &Path| self.touches.get(&key(path));
        let own = of(path);
        let direct = own.and_then(|it| it.last(&period, |_| true));
        let is_moved = |it: &Touches| it.last(&period, |touch| touch.is_move);
        let with_folder = || path.ancestors().skip(1).find_map(|it| of(it).and_then(is_moved));
        let held_open = || own?.last(&(i64::MIN..=checkpoint.ended), |_| true);
        if let Some(dry) = self.record.dry() {
            // The first snapshot is taken beside the run, and may have a later version than it saw.
            let is_late =
                |item: &Item| item.changed > dry.since && index == 0 && dry.copy.is_none();
            let by = if before.as_ref().is_some_and(is_late) { By::Both } else { By::Run };
            return (by, direct.or_else(with_folder).or_else(held_open).unwrap_or(0));
        }
        let has_gap =
            self.gaps.iter().any(|(from, to)| from <= period.end() && to >= period.start());
        let is_late =
            |item: &Item| self.ended.is_some_and(|ended| item.changed > ended + 2 * SECOND);
        let noticed = own.is_some_and(|it| {
            it.others.iter().any(|time| (earlier.began..=checkpoint.ended).contains(time))
        });
        let by_other = (noticed && !has_gap) || step.version.as_ref().is_some_and(is_late);
        let is_set_aside = self
            .record
            .set_aside
            .iter()
            .any(|(old, new)| [old, new].iter().any(|it| path.starts_with(&***it)));
        let is_rewritten =
            before.as_ref().zip(step.version.as_ref()).is_some_and(|(before, after)| {
                before.is_file() && before.inode == after.inode && !before.has_content_of(after)
            });
        let with_folder = direct.or_else(with_folder);
        let (by, event) = match (direct, with_folder, held_open().filter(|_| is_rewritten)) {
            _ if is_set_aside => (By::Run, None),
            (Some(event), ..) => (
                if by_other && !is_folder(&step.version) { By::Both } else { By::Run },
                Some(event),
            ),
            (_, Some(event), _) if !by_other => (By::Run, Some(event)),
            (_, Some(event), _) if before.is_some() => (By::Both, Some(event)),
            _ if by_other => (By::Other, None),
            (.., Some(event)) if checkpoint.is_watched => (By::Run, Some(event)),
            (.., Some(_)) => (By::Unknown, None),
            _ => (if has_gap { By::Unknown } else { By::Other }, None),
        };
        (by, event.unwrap_or(0))
    }
}

/// Editors have git rewrite its index all the time. That is somebody's work only if they also changed
/// something else in the repository.
fn excuse_refreshes(record: &Record, files: &mut [History]) {
    let is_index =
        |step: &Step| matches!(step.version, Some(Item { content: Content::Index(..), .. }));
    let is_in_git = |it: &&History| {
        InRepository::of(&it.path, &record.repository).is_some_and(|it| !it.is_note())
    };
    let steps = files.iter().filter(is_in_git).flat_map(|history| &history.steps);
    let by_others = steps.filter(|step| matches!(step.by, By::Other | By::Both) && !is_index(step));
    let busy: HashSet<_> = by_others.map(|step| step.checkpoint).collect();
    for step in files.iter_mut().flat_map(|history| &mut history.steps) {
        if step.by == By::Both && is_index(step) && !busy.contains(&step.checkpoint) {
            step.by = By::Run;
        }
    }
}

fn mark_secrets(
    Evidence { trace, run, policy }: Evidence<'_>,
    files: &mut [History],
) -> Result<()> {
    let stored = if policy.is_none() { trace.policies(run)?.pop() } else { None };
    let stored =
        stored.map(|it| Policy::from_bound(&it.text, &run.agent, &run.user)).transpose()?;
    let policy = policy.or(stored.as_ref());
    for history in files {
        let bytes = history.path.bytes();
        let ruling = policy.map(|it| it.decide(Read, &Resource::file(bytes.to_vec()), b"/", 0));
        let is_forbidden = ruling.is_some_and(|it| !it.allowed && !it.rules.is_empty());
        history.is_secret = is_forbidden || is_credential(&escape(bytes), run);
    }
    Ok(())
}

impl Record {
    /// What we call the file that the trace calls `path`.
    pub(crate) fn own_name(&self, path: PathBuf) -> PathBuf {
        self.aliases.iter().find_map(|(theirs, ours)| moved(&path, theirs, ours)).unwrap_or(path)
    }
}
