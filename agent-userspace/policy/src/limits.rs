//! The limits on a policy set. docs/policies.md states them.

pub(crate) use crate::error::NAME_BYTES;

/// Of all the files together.
pub(crate) const SOURCE_BYTES: usize = 2 << 20;
/// Of the set once its literals are absolute.
pub(crate) const BOUND_BYTES: usize = 4 << 20;
/// Cedar's parser needs about a kilobyte for each.
pub(crate) const TOKENS: usize = 400_000;
/// A token counts once more for this many open brackets and earlier `if`s in its rule.
pub(crate) const LEVELS_PER_TOKEN: usize = 16;
pub(crate) const RULES: usize = 10_000;
pub(crate) const LITERAL_BYTES: usize = 16 << 10;
/// Brackets within brackets.
pub(crate) const NESTING: usize = 64;
/// Operators within operators. Each link of an `||` chain is one level.
pub(crate) const DEPTH: usize = 256;
/// What Cedar reads again in one rule: the left side of each `is … in`.
pub(crate) const REPEATED_TOKENS: usize = 2_000;
/// `@onlyMarks` rules times permits.
pub(crate) const MARKER_PAIRS: usize = 20_000;
/// The tests in one rule once `if` and `==` between conditions are written out.
pub(crate) const RULE_TESTS: usize = 50_000;
/// Elementary steps in each stage of compiling, which bounds time and memory.
pub(crate) const STEPS: usize = 12_000_000;

/// The steps allowed for working out what `bytes` of rules mean. A condition can double with each
/// operator, so a small policy doesn't get the allowance of a large one.
pub(crate) fn steps_for(bytes: usize) -> usize {
    STEPS.min(1_000_000 + 64 * bytes)
}

/// Runs `work` on a stack that holds the deepest recursion these limits allow.
pub(crate) fn with_deep_stack<T: Send>(
    work: impl FnOnce() -> Result<T, crate::Error> + Send,
) -> Result<T, crate::Error> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn_scoped(scope, work)
            .map_err(|error| crate::Error::new(format!("can't start the compiler: {error}")))?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
