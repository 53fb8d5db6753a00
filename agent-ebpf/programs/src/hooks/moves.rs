//! Giving a file another name: renames, hard links and symbolic links.

use cerco_core::Action::{Create, Delete, Write};
use cerco_core::kernel::{Line, Run};
use cerco_core::moves::{Kind, UNMENTIONED_NAME};
use cerco_core::table::slot;
use cerco_core::{Builtin, MAX_PATH, Step, index, repeat};

use super::files::{file_type, is_hard_linked, mode};
use super::hook;
use crate::authorizer::{Authorizer, Buffer, FIRST, just};
use crate::naming::{Location, Naming};
use crate::scratch::MoveName;
use crate::task::Caller;

hook! {
    fn path_rename(run, old_folder, old, new_folder, new, flags) makes(1, 3) {
        const EXCHANGE: u64 = 2;
        let replace = just(Create) | just(Write) | just(Delete);
        let exchange = flags.0 & EXCHANGE != 0;
        let existing = file_type(new);
        judge_move(run, |move_names| {
            move_names[0] = MoveName {
                location: Location::beside(old_folder, old),
                actions: if exchange { replace } else { just(Delete) },
                leaving: file_type(old),
            };
            move_names[1] = MoveName {
                location: Location::beside(new_folder, new),
                actions: if existing == 0 { just(Create) } else { replace },
                leaving: if exchange { existing } else { 0 },
            };
        })
    }
}

hook! {
    fn path_link(run, old, folder, new) makes(2) {
        judge_move(run, |move_names| {
            move_names[0] = MoveName { location: Location::beside(folder, old), actions: 0, leaving: file_type(old) };
            move_names[1] = MoveName { location: Location::beside(folder, new), actions: just(Create), leaving: 0 };
        })
    }
}

hook! {
    fn path_symlink(run, folder, dentry) makes(1) {
        let caller = Caller::current(run);
        Authorizer::with(run, caller, |authorizer| {
            authorizer.name_and_classify(Location::beside(folder, dentry));
            if authorizer.passes_builtins(FIRST, just(Create)) {
                authorizer.authorize(FIRST, just(Create));
                authorizer.check_link(FIRST);
                authorizer.track_name(FIRST, dentry, just(Create));
            }
        })
    }
}

#[inline(always)]
fn judge_move(run: &'static mut Run, describe: impl FnOnce(&mut [MoveName; 2])) -> u32 {
    let caller = Caller::current(run);
    Authorizer::with(run, caller, |authorizer| {
        describe(&mut authorizer.scratch.move_names);
        // VERIFIER: a loop is checked once, where two calls would be checked twice.
        authorizer.scratch.turn = 0;
        repeat(8, || {
            let (phase, line) = (authorizer.scratch.turn / 2, authorizer.scratch.turn % 2);
            authorizer.scratch.turn += 1;
            match phase {
                0 => authorizer.authorize_move_name(line),
                1 => authorizer.check_new_name(line),
                2 if authorizer.move_name(line).leaving == mode::LINK.into() => {
                    authorizer.check_link(line ^ 1)
                }
                2 => {}
                _ => {
                    let MoveName { location, actions, .. } = *authorizer.move_name(line);
                    authorizer.track_name(line, location.dentry, actions);
                }
            }
            if authorizer.denied() { Step::Stop } else { Step::Next }
        });
    })
}

impl Authorizer {
    #[inline(always)]
    fn move_name(&self, line: u32) -> &MoveName {
        &self.scratch.move_names[index::<2>(line)]
    }

    #[inline(always)]
    fn authorize_move_name(&mut self, line: u32) {
        let MoveName { location, actions, .. } = *self.move_name(line);
        self.name(line, location);
        if self.scratch.walk.naming == Naming::Anonymous {
            return self.refuse(line, Create as u32, Builtin::Unnameable);
        }
        if self.passes_builtins(line, if actions == 0 { just(Create) } else { actions }) {
            self.find_context(line, location.dentry);
            self.classify_path(line);
            // A name that is replaced is deleted first, and created last.
            self.authorize(line, actions & !just(Create));
            self.authorize(line, actions & just(Create));
            // A file that has another name keeps that wherever it goes.
            let [from, to] = &self.scratch.move_names;
            let is_linked = is_hard_linked(from.location.dentry)
                || (to.leaving != 0 && is_hard_linked(to.location.dentry));
            self.scratch.request.values[slot::HARD_LINKED] = is_linked.into();
            self.scratch.places[index::<2>(line)].survey(self.table, &mut self.scratch.request);
            self.survey_beneath(line, line, false);
        }
    }

    /// Notes in a place what lies beneath the name in `line`, or beneath an unmentioned sibling.
    #[inline(never)]
    fn survey_beneath(&mut self, place: u32, line: u32, sibling: bool) {
        let scratch = &mut *self.scratch;
        let Line { name, tail, .. } = &mut scratch.lines[index::<2>(line)];
        scratch.request.set_context(tail.context);
        let first_byte = &raw mut name.text[index::<MAX_PATH>(name.last)];
        let end = if sibling { name.last + 1 } else { MAX_PATH as u32 };
        // SAFETY: the byte is in the buffer, which only this call uses.
        let kept = unsafe { first_byte.read() };
        // SAFETY: as above.
        let put = |byte| unsafe { first_byte.write_volatile(byte) };
        put(if sibling { UNMENTIONED_NAME } else { kept });
        let text = Buffer::on(name.text.as_ptr());
        let place = &mut scratch.places[index::<2>(place)];
        place.survey_beneath(self.table, &mut scratch.request, text, (name.start, end));
        put(kept);
    }

    /// Checks the file that leaves `line` against the name where it arrives.
    #[inline(always)]
    fn check_new_name(&mut self, line: u32) {
        let kind = match self.move_name(line).leaving as u16 {
            // What a symbolic link leads to is judged under its own name.
            0 | mode::LINK => return,
            mode::FOLDER => Kind::Folder,
            mode::SOCKET => Kind::Socket,
            _ => Kind::File,
        };
        let (old, new) =
            (&self.scratch.places[index::<2>(line)], &self.scratch.places[index::<2>(line ^ 1)]);
        if !old.builtins_let_move(new, kind) {
            self.refuse(line ^ 1, Create as u32, Builtin::Move);
        } else if !old.may_move(self.table, new, kind) {
            self.refuse_unless_audit(line ^ 1, Create, Builtin::Move);
        }
    }

    /// Checks a symbolic link that arrives at the name in `line`. Spoils both places.
    #[inline(always)]
    fn check_link(&mut self, line: u32) {
        self.survey_beneath(0, line, false);
        self.survey_beneath(1, line, true);
        let [first, second] = &self.scratch.places;
        if !first.same_builtins_beneath(second) {
            self.refuse(line, Create as u32, Builtin::LinkOverRule);
        } else if !first.same_beneath(second) {
            self.refuse_unless_audit(line, Create, Builtin::LinkOverRule);
        }
    }
}
