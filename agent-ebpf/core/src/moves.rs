//! Whether a file may take a new name without a copy: it must gain no right and shed no mark.

use bytemuck::{Pod, Zeroable};

use crate::decide::follow;
use crate::table::{
    Attribute, LANES, MAX_DEPTH, SYMBOL_BITS, Table, header, leaf, node, slot, symbol,
};
use crate::{Action, Request, Step, Text, repeat};

/// The rights that stay with a file. `create` and `delete` belong to a name.
const HELD: [Action; 5] =
    [Action::Read, Action::Write, Action::SetAttributes, Action::Exec, Action::ConnectUnix];

/// What moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Socket,
    Folder,
}

/// All that a policy makes of one name, whoever asks and whenever.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Place {
    /// Per held right, what remains of its diagram once the path is known.
    rights: [u32; 8],
    /// Per lane, the equivalence class of the paths beneath.
    beneath: [u32; LANES],
    /// The class that the built-in rules give to the path.
    builtin: u32,
    same_run: u32,
    turn: u32,
}

impl Place {
    /// Notes the rights of the path and name that `request` has classified.
    #[inline(always)]
    pub fn survey<T: Table + ?Sized>(&mut self, table: &T, request: &mut Request) {
        self.builtin = request.values[Attribute::Path.slot(0)];
        self.same_run = request.values[slot::SAME_RUN];
        for (right, action) in self.rights.iter_mut().zip(HELD) {
            *right = table.word(header::RIGHTS as u32 + action as u32);
        }
        self.turn = 0;
        repeat((MAX_DEPTH * HELD.len()) as u32, move || {
            let at = &mut self.rights[crate::index::<8>(self.turn)];
            let test = table.word(*at);
            // For a socket, the last right, `sameRun` speaks of its listener and not of its name.
            let is_file = (self.turn as usize) < HELD.len() - 1;
            let known = slot::PATH_GROUPS | if is_file { slot::group(slot::SAME_RUN) } else { 0 };
            if *at != 0 && test & node::LEAF == 0 && slot::group(test as usize) & known != 0 {
                *at = follow(table.node(*at), request);
                return Step::Next;
            }
            self.turn += 1;
            if (self.turn as usize) < HELD.len() { Step::Next } else { Step::Stop }
        });
    }

    /// Notes what lies beneath the path in `range` of `text`. Spoils the request's path classes.
    #[inline(always)]
    pub fn survey_beneath<T: Table + ?Sized, X: Text + ?Sized>(
        &mut self,
        table: &T,
        request: &mut Request,
        text: &X,
        range: (u32, u32),
    ) {
        request.begin(table, Attribute::Path);
        request.feed(table, Attribute::Path, text, range);
        request.feed_byte(table, Attribute::Path, b'/');
        request.each_lane(Attribute::Path, |state| {
            table.word(state + symbol::EQUIVALENCE) >> SYMBOL_BITS
        });
        for (lane, class) in self.beneath.iter_mut().enumerate() {
            *class = request.values[Attribute::Path.slot(lane)];
        }
    }

    /// Both surveys of `path`, which has these [`crate::context`] bits.
    #[cfg(not(target_arch = "bpf"))]
    pub fn of(table: &[u32], path: &[u8], context: u8) -> Self {
        let (mut place, mut request) = (Self::default(), Request::default());
        request.set_context(context);
        request.set_path(table, path);
        place.survey(table, &mut request);
        place.survey_beneath(table, &mut request, path, (0, path.len() as u32));
        place
    }

    /// Whether a file has the same rights in both places.
    #[cfg(not(target_arch = "bpf"))]
    pub fn same_rights(&self, other: &Self) -> bool {
        self.rights == other.rights
    }

    /// Whether every path beneath has the same outcome in both places.
    #[inline(always)]
    pub fn same_beneath(&self, other: &Self) -> bool {
        self.beneath.iter().zip(&other.beneath).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
    }

    /// [`Self::same_beneath`] for the built-in rules alone.
    #[inline(always)]
    pub fn same_builtins_beneath(&self, other: &Self) -> bool {
        self.beneath[0] == other.beneath[0]
    }

    /// [`Self::may_move`] for the built-in rules alone.
    #[inline(always)]
    pub fn builtins_let_move(&self, new: &Self, kind: Kind) -> bool {
        self.builtin == new.builtin && (kind != Kind::Folder || self.same_builtins_beneath(new))
    }

    /// Whether something here may be renamed or linked to `new`. In doubt, it may not.
    #[inline(always)]
    pub fn may_move<T: Table + ?Sized>(&self, table: &T, new: &Self, kind: Kind) -> bool {
        for (index, action) in HELD.into_iter().enumerate() {
            let applies = match action {
                Action::ConnectUnix => kind == Kind::Socket,
                Action::Exec => kind == Kind::File,
                _ => true,
            };
            if applies && gains(table, self.rights[index], new.rights[index]) {
                return false;
            }
        }
        // The rights of what lies beneath may depend on who made the folder.
        let changes_maker =
            (self.same_run ^ new.same_run) & table.word(header::FILES_TEST_SAME_RUN as u32) != 0;
        kind != Kind::Folder || (self.same_beneath(new) && !changes_maker)
    }
}

#[inline(always)]
fn gains<T: Table + ?Sized>(table: &T, old: u32, new: u32) -> bool {
    let is_leaf = |at| table.word(at) & node::LEAF != 0;
    let permits = |at| table.word(at + 1) == leaf::PERMIT;
    if old == new || (is_leaf(new) && !permits(new)) {
        return false;
    }
    if !is_leaf(old) || !permits(old) {
        return true;
    }
    let kept_marks = if is_leaf(new) { table.word(new + 2) } else { 0 };
    table.word(old + 2) & !kept_marks != 0
}

/// A name that no rule mentions, since no path holds a NUL. A symbolic link may be made only where
/// the paths beneath it are like those beneath this sibling; otherwise it would hide them.
pub const UNMENTIONED_NAME: u8 = 0;
