//! What is known of a file besides its path, a bit each.

/// The run made it, or a folder above it, under a name that [is tracked](is_shared).
pub const SAME_RUN: u8 = 1;
/// It is a git config, and its new content was read and names nothing to run.
pub const HARMLESS_CONFIG: u8 = 1 << 1;
/// A folder above it may take one spelling of a name for another.
pub const IGNORES_CASE: u8 = 1 << 2;
/// It is written in place, and has another name.
pub const HARD_LINKED: u8 = 1 << 3;
/// What is made or removed holds nothing.
pub const EMPTY: u8 = 1 << 4;

/// The one name whose maker is tracked in every folder.
pub const REPOSITORY: [u8; 4] = *b".git";

/// Whether a folder with this mode is like `/tmp`, so that the maker of each name in it is tracked.
#[inline(always)]
pub const fn is_shared(mode: u32) -> bool {
    const STICKY_AND_OPEN: u32 = 0o1002;
    mode & STICKY_AND_OPEN == STICKY_AND_OPEN
}
