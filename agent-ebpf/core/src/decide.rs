//! The decision function.

use bytemuck::Zeroable;

use crate::table::{DIAGRAMS, MAX_DEPTH, MAX_MARKS, Node, Table, header, leaf, node, slot};
use crate::{Action, Outcome, Request, Step, index, repeat};

/// Enough for every diagram, once for each mark that a request can add.
const MAX_TURNS: u32 = ((MAX_DEPTH + 1) * DIAGRAMS * (MAX_MARKS + 1)) as u32;

/// Nodes followed per turn of the loop, to spread the cost of a turn.
const STRIDE: u32 = 6;

/// Judges `request`, made by a run that holds `marks`, and leaves the result in its `outcome`.
///
/// A request that would add marks is judged again with them, until it adds no more.
#[inline(always)]
pub fn decide<T: Table + ?Sized>(table: &T, action: Action, marks: u32, request: &mut Request) {
    let roots = (header::ROOTS + action as usize * DIAGRAMS) as u32;
    request.outcome = Outcome { version: table.word(header::VERSION as u32), ..Outcome::zeroed() };
    start_pass(table, roots, marks, request);
    // The outcome has no flags until the last pass ends, so a loop cut short denies.
    repeat(MAX_TURNS, move || {
        let mut at = request.cursor.at;
        if at == 0 {
            return Step::Stop;
        }
        for _ in 0..STRIDE {
            let node = table.node(at);
            if node[0] & node::LEAF != 0 {
                return end_diagram(table, roots, marks, node, request);
            }
            request.outcome.consulted |= slot::group(node[0] as usize);
            at = follow(node, request);
        }
        request.cursor.at = at;
        Step::Next
    });
}

/// The child of an inner node that the request leads to.
#[inline(always)]
pub(crate) fn follow([test, operand, if_false, if_true]: Node, request: &mut Request) -> u32 {
    let value = *request.value(test);
    let holds = if test & node::ANY_BIT == 0 { value >= operand } else { value & operand != 0 };
    if holds { if_true } else { if_false }
}

#[inline(always)]
fn start_pass<T: Table + ?Sized>(table: &T, roots: u32, marks: u32, request: &mut Request) {
    request.values[slot::MARKS] = marks;
    request.outcome.rule_sets = [0; DIAGRAMS];
    request.cursor.at = table.word(roots);
    request.cursor.index = 0;
    request.cursor.flags = 0;
    request.cursor.marks = marks;
}

#[inline(always)]
fn end_diagram<T: Table + ?Sized>(
    table: &T,
    roots: u32,
    held: u32,
    leaf: Node,
    request: &mut Request,
) -> Step {
    add_leaf(leaf, request);
    let next = request.cursor.index + 1;
    let root = if next < DIAGRAMS as u32 { table.word(roots + next) } else { 0 };
    (request.cursor.index, request.cursor.at) = (next, root);
    if root == 0 { end_pass(table, roots, held, request) } else { Step::Next }
}

#[inline(always)]
fn add_leaf([_, flags, marks, rule_set]: Node, request: &mut Request) {
    let forbidden_before = request.cursor.flags & leaf::FORBID != 0;
    let forbids = flags & leaf::FORBID != 0;
    if forbids && !forbidden_before {
        request.outcome.rule_sets = [0; DIAGRAMS];
    }
    if forbids || !forbidden_before {
        let diagram = index::<DIAGRAMS>(request.cursor.index);
        request.outcome.rule_sets[diagram] = rule_set as u16;
    }
    request.cursor.flags |= flags;
    request.cursor.marks |= marks;
}

#[inline(always)]
fn end_pass<T: Table + ?Sized>(table: &T, roots: u32, held: u32, request: &mut Request) -> Step {
    let (flags, marks) = (request.cursor.flags, request.cursor.marks);
    if flags == leaf::PERMIT {
        if marks != request.values[slot::MARKS] {
            start_pass(table, roots, marks, request);
            return Step::Next;
        }
        request.outcome.gained = marks & !held;
    }
    request.outcome.flags = flags;
    Step::Stop
}
