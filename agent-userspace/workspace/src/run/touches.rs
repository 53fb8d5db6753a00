//! What the run did to one path, beside what the kernel saw happen there.
//!
//! Each open to write ends in one notice, and so does each making and removal of a name. So a notice
//! that comes when all of the run's operations have had theirs is of somebody else's.

use std::ops::RangeInclusive;

use cerco_core::Action;

use super::notices::{Happening, Notice};
use crate::item::SECOND;

/// The trace and the notices are timed by different clocks.
const SKEW: i64 = SECOND / 500;

#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub(super) time: i64,
    pub(super) action: Action,
    /// How many notices it will cause.
    pub(super) count: u64,
    pub(super) event: u64,
    /// Whether it may be one end of a rename.
    pub(super) is_move: bool,
}

#[derive(Default)]
pub(super) struct Touches {
    run: Vec<Touch>,
    pub(super) notices: Vec<Notice>,
    /// When somebody else changed it.
    pub(super) others: Vec<i64>,
}

impl Touches {
    pub(super) fn add(&mut self, touch: Touch) {
        // The write and the removal with which a rename replaces a file have no notice.
        if let [.., write, removal] = &mut self.run[..]
            && touch.is_move
            && (write.action, removal.action) == (Action::Write, Action::Delete)
            && touch.time - write.time < SECOND / 10
        {
            (write.count, removal.count) = (write.count - 1, removal.count - 1);
        }
        self.run.push(touch);
    }

    /// Notes that its last removal was a rename.
    pub(super) fn moved_away(&mut self) {
        let removal = self.run.iter_mut().rfind(|touch| touch.action == Action::Delete);
        removal.into_iter().for_each(|touch| touch.is_move = true);
    }

    /// The run's last event in `period` that is `wanted`.
    pub(super) fn last(
        &self,
        period: &RangeInclusive<i64>,
        wanted: impl Fn(&Touch) -> bool,
    ) -> Option<u64> {
        let end = self.run.partition_point(|touch| touch.time <= *period.end());
        let mut within = self.run[..end].iter().rev().take_while(|it| it.time >= *period.start());
        within.find(|touch| wanted(touch)).map(|touch| touch.event)
    }

    pub(super) fn find_others(&mut self) {
        self.run.sort_by_key(|touch| touch.time);
        self.notices.sort_by_key(|notice| notice.time);
        let (mut run, mut owed, mut arrived) = (self.run.iter().peekable(), [0_u64; 3], i64::MIN);
        for Notice { time, what, .. } in std::mem::take(&mut self.notices) {
            while let Some(touch) = run.next_if(|touch| touch.time <= time + SKEW) {
                match touch.action {
                    Action::Write => owed[Happening::Written as usize] += touch.count,
                    Action::Create => owed[Happening::Made as usize] += touch.count,
                    Action::Delete => owed[Happening::Removed as usize] += touch.count,
                    _ => {}
                }
                arrived = if touch.is_move && touch.action == Action::Create {
                    touch.time
                } else {
                    arrived
                };
            }
            match owed.get_mut(what as usize) {
                None => owed = [0; 3],
                // Some programs rename a file before they close it.
                Some(0)
                    if what == Happening::Written && time < arrived.saturating_add(SECOND / 10) =>
                {
                    arrived = i64::MIN
                }
                Some(0) => self.others.push(time),
                Some(count) => *count -= 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use Action::*;
    use Happening::*;

    use super::*;

    /// The seconds at which somebody else is seen. A `Create` after a `Delete` is a rename.
    fn others(run: &[(i64, Action)], notices: &[(i64, Happening)]) -> Vec<i64> {
        let mut touches = Touches::default();
        for (index, &(second, action)) in run.iter().enumerate() {
            let is_move = action == Create && index > 0 && run[index - 1].1 == Delete;
            touches.add(Touch { time: second * SECOND, action, count: 1, event: 1, is_move });
        }
        let notice = |&(second, what)| Notice { time: second * SECOND, path: 0, what };
        touches.notices = notices.iter().map(notice).collect();
        touches.find_others();
        touches.others.iter().map(|time| time / SECOND).collect()
    }

    #[test]
    fn a_notice_is_somebody_elses_unless_the_run_is_owed_one() {
        let none = [0; 0];
        assert_eq!(others(&[(1, Write)], &[(900, Written)]), none, "a log that stays open");
        assert_eq!(others(&[(2, Write)], &[(1, Written), (2, Written), (3, Written)]), [1, 3]);
        assert_eq!(others(&[(1, Write)], &[(1, Written), (2, Made)]), [2]);
        let replaced = [(1, Write), (1, Delete), (1, Create)];
        assert_eq!(others(&replaced, &[(1, Made), (1, Written)]), none);
        assert_eq!(others(&replaced, &[(1, Made), (2, Written), (3, Removed)]), [2, 3]);
        assert_eq!(others(&[(1, Create), (1, Write)], &[(2, Found), (3, Written)]), [3]);
    }
}
