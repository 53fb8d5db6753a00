//! What the run did to one path, beside what the kernel saw happen there.
//!
//! Each open to write ends in one notice, and so does each making and removal of a name. So a notice
//! that comes when all of the run's operations have had theirs is of somebody else's.

use std::num::NonZero;
use std::ops::RangeInclusive;

use cerco_core::Action;

use super::notices::{Happening, Notice};
use crate::item::SECOND;

/// The trace and the notices are timed by different clocks, and on a busy machine a notice can seem
/// to come milliseconds before its cause.
const SKEW: i64 = SECOND / 10;

#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub(super) time: i64,
    pub(super) action: Action,
    pub(super) count: u64,
    pub(super) event: u64,
    /// Whether it may be one end of a rename.
    pub(super) is_move: bool,
    /// For the making that ends a rename, the event that removed the old name.
    pub(super) source: Option<NonZero<u64>>,
}

#[derive(Default)]
pub(super) struct Touches {
    run: Vec<Touch>,
    notices: Vec<Notice>,
    /// When somebody else changed it.
    pub(super) others: Vec<i64>,
}

/// Most of these lists get one entry, and there are two for each file that changed.
fn push<T>(list: &mut Vec<T>, entry: T) {
    list.reserve_exact(usize::from(list.is_empty()));
    list.push(entry);
}

impl Touches {
    pub(super) fn add(&mut self, touch: Touch) {
        push(&mut self.run, touch);
    }

    pub(super) fn add_notice(&mut self, notice: Notice) {
        push(&mut self.notices, notice);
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
        let (mut owed, mut done) = (Owed::default(), 0);
        for Notice { time, what, .. } in std::mem::take(&mut self.notices) {
            while self.run.get(done).is_some_and(|touch| touch.time <= time + SKEW) {
                done += 1;
                owed.add(&self.run[..done]);
            }
            self.others.extend((!owed.take(what)).then_some(time));
            // An event stands for its repeats in the next second, which may come after the finding.
            let recent = self.run[..done].iter().rev().take_while(|it| it.time >= time - SECOND);
            for touch in recent.take_while(|_| what == Happening::Found) {
                owed.add(&[Touch { count: touch.count.saturating_sub(1), ..*touch }]);
            }
        }
    }
}

/// The notices that the run's operations have yet to cause.
#[derive(Default)]
struct Owed {
    writes: u64,
    makings: u64,
    removals: u64,
    /// How many of the makings may be a rename that replaces the file.
    replacements: u64,
    /// Whether no removal has been noticed since the run's last.
    is_removal_unseen: bool,
}

impl Owed {
    /// Adds the last of `touches`.
    fn add(&mut self, touches: &[Touch]) {
        let Some((touch, earlier)) = touches.split_last() else { return };
        match touch.action {
            Action::Write => self.writes += touch.count,
            Action::Create => self.makings += touch.count,
            Action::Delete => {
                self.removals += touch.count;
                self.is_removal_unseen = true;
            }
            _ => {}
        }
        // A write from before the rename began is no part of it.
        if let [.., write, removal] = earlier
            && (write.action, removal.action) == (Action::Write, Action::Delete)
            && touch.source.is_some_and(|source| source.get() < write.event)
        {
            self.replacements += 1;
        }
    }

    /// False if the run isn't owed this.
    fn take(&mut self, what: Happening) -> bool {
        let take = |count: &mut u64| count.checked_sub(1).map(|less| *count = less).is_some();
        self.is_removal_unseen &= what != Happening::Removed;
        // The write and the removal with which a rename replaces a file have no notice.
        let may_replace = what == Happening::Arrived && self.removals > 0;
        if may_replace
            && (self.writes > 0 || self.is_removal_unseen)
            && take(&mut self.replacements)
        {
            self.removals -= 1;
            take(&mut self.makings);
            // Notices are read late, so somebody's write just before may have been taken for this one.
            return take(&mut self.writes);
        }
        match what {
            Happening::Written => take(&mut self.writes),
            Happening::Made | Happening::Arrived => take(&mut self.makings),
            Happening::Removed => take(&mut self.removals),
            Happening::ArrivedOpen => (self.writes += 1, true).1,
            Happening::Found => (*self = Self::default(), true).1,
        }
    }
}

#[cfg(test)]
mod tests {
    use Action::*;
    use Happening::*;

    use super::*;

    /// The seconds at which somebody else is seen. A `Create` after a `Delete` is a rename, which
    /// began just before the touch that is `back` places earlier.
    fn others_of(back: u64, run: &[(i64, Action)], notices: &[(i64, Happening)]) -> Vec<i64> {
        let mut touches = Touches::default();
        for (index, &(second, action)) in run.iter().enumerate() {
            let is_move = action == Create && index > 0 && run[index - 1].1 == Delete;
            let event = 10 + 2 * index as u64;
            let source = NonZero::new(event - 2 * back - 1).filter(|_| is_move);
            touches.add(Touch { time: second * SECOND, action, count: 1, event, is_move, source });
        }
        let notice = |&(second, what)| Notice { time: second * SECOND, path: 0, what };
        touches.notices = notices.iter().map(notice).collect();
        touches.find_others();
        touches.others.iter().map(|time| time / SECOND).collect()
    }

    fn others(run: &[(i64, Action)], notices: &[(i64, Happening)]) -> Vec<i64> {
        others_of(2, run, notices)
    }

    #[test]
    fn checkouts_in_quick_succession_are_no_renames() {
        let run = [(1, Delete), (1, Create), (1, Write)].repeat(3);
        assert_eq!(others_of(1, &run, &[(1, Removed), (1, Arrived)].repeat(3)), [0; 0]);
    }

    #[test]
    fn a_repeat_is_still_the_runs_after_its_file_is_found_in_a_new_folder() {
        let mut touches = Touches::default();
        touches.add(Touch {
            time: 0,
            action: Write,
            count: 2,
            event: 1,
            is_move: false,
            source: None,
        });
        for (tenths, what) in [(1, Found), (5, Written), (30, Written)] {
            touches.add_notice(Notice { time: tenths * SECOND / 10, path: 0, what });
        }
        touches.find_others();
        assert_eq!(touches.others, [3 * SECOND]);
    }

    #[test]
    fn a_notice_is_somebody_elses_unless_the_run_is_owed_one() {
        let none = [0; 0];
        assert_eq!(others(&[(1, Write)], &[(900, Written)]), none, "a log that stays open");
        assert_eq!(others(&[(2, Write)], &[(1, Written), (2, Written), (3, Written)]), [1, 3]);
        assert_eq!(others(&[(1, Write)], &[(1, Written), (2, Made)]), [2]);
        let replaced = [(1, Write), (1, Delete), (1, Create)];
        assert_eq!(others(&replaced, &[(1, Written), (1, Removed), (1, Made)]), none);
        assert_eq!(others(&replaced, &[(1, Arrived), (1, ArrivedOpen), (9, Written)]), none);
        assert_eq!(others(&replaced, &[(1, Arrived), (2, Written), (3, Removed)]), [2, 3]);
        assert_eq!(others(&replaced, &[(2, Written), (2, Arrived)]), [2], "read after both");
        assert_eq!(others(&[(1, Create), (1, Write)], &[(2, Found), (3, Written)]), [3]);
    }
}
