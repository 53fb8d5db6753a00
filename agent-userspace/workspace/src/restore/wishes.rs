//! What each path should become, going by its history alone.

use crate::item::{Version, same};
use crate::record::{By, History, Record};

/// Why a path can't be changed without losing somebody's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    ChangedMeanwhile,
    ChangedSince,
    /// A folder with somebody's files, or a file where a folder must be.
    InTheWay,
    NotRecorded,
}

impl Obstacle {
    pub fn reason(self) -> &'static str {
        match self {
            Self::ChangedMeanwhile => "somebody else changed it too, during the run",
            Self::ChangedSince => "it has changed since",
            Self::InTheWay => "it is in the way, and isn't the run's",
            Self::NotRecorded => "the record has a gap, so nobody knows whether the run changed it",
        }
    }
}

pub(crate) struct Wish<'a> {
    pub(crate) history: &'a History,
    pub(crate) target: &'a Version,
    pub(crate) obstacle: Option<Obstacle>,
}

/// For going back to `checkpoint`. The target is what the run found when it next changed the file.
pub(crate) fn to_undo<'a>(
    record: &Record,
    history: &'a History,
    checkpoint: usize,
) -> Option<Wish<'a>> {
    let later =
        || history.steps.iter().enumerate().filter(|(_, step)| step.checkpoint > checkpoint);
    let (first, _) = later().find(|(_, step)| step.by != By::Other)?;
    // Somebody who only went back to an earlier version, as an undo does, has nothing to lose.
    let is_new = |index: usize| {
        !history.versions().take(index + 1).any(|it| same(it, &history.steps[index].version))
    };
    let obstacle = later().filter_map(|(index, step)| match step.by {
        By::Other | By::Both if is_new(index) => Some(Obstacle::ChangedMeanwhile),
        By::Unknown => Some(Obstacle::NotRecorded),
        _ => None,
    });
    // What was set aside must not come back from the middle of the run.
    let is_unsafe =
        first > 0 && record.set_aside.iter().any(|(old, _)| history.path.starts_with(&**old));
    Some(Wish {
        history,
        target: history.before(if is_unsafe { 0 } else { first }),
        obstacle: obstacle.min(),
    })
}

pub(crate) fn to_apply(history: &History) -> Option<Wish<'_>> {
    let target = history.before(history.steps.len());
    let obstacle =
        history.steps.iter().any(|step| step.by == By::Both).then_some(Obstacle::ChangedMeanwhile);
    (!same(&history.first, target)).then_some(Wish { history, target, obstacle })
}
