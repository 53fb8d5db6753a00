//! Where an exec's arguments are, and how far they have been read.

use crate::memory::{Pointer, offset};

/// Where the arguments are, in the caller's memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Source {
    /// The caller's array of pointers, or 0 if the strings lie one after another.
    pub vector: u64,
    pub at: u64,
    pub end: u64,
    /// How many to pass over, the 0th included.
    pub skip: u32,
    /// Whether to pass over a dynamic loader's options and its program as well.
    pub loader: u32,
}

/// The arguments that a program got from the kernel, the 0th included, one after another.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Received {
    pub start: u64,
    pub end: u64,
    pub count: u32,
    /// How many more there are past `end`, which could not be read.
    pub missing: u32,
}

impl Received {
    #[inline(always)]
    pub fn at(start: u64, length: u64, count: u32) -> Self {
        Self { start, end: start + length, count, missing: 0 }
    }

    /// Those of a program that is fully loaded.
    #[inline(always)]
    pub fn of_program(mm: Pointer, count: u32) -> Self {
        let (start, end) = (mm.u64(offset!(mm_arguments_start)), mm.u64(offset!(mm_arguments_end)));
        Self { start, end, count, missing: 0 }
    }
}

impl Source {
    /// The last `wanted` of the arguments received.
    #[inline(always)]
    pub fn last(received: &Received, wanted: u32) -> Self {
        let skip = received.count.saturating_sub(wanted);
        Self { vector: 0, at: received.start, end: received.end, skip, loader: 0 }
    }

    /// Those that a dynamic loader passes on.
    #[inline(always)]
    pub fn passed_on(received: &Received) -> Self {
        Self { loader: 1, skip: 1, ..Self::last(received, 0) }
    }

    /// Those after the 0th in the caller's array, which it can still change.
    #[inline(always)]
    pub fn proposed(vector: u64) -> Self {
        Self { vector: vector + 8, at: 0, end: u64::MAX, skip: 0, loader: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Scanned {
    Unfinished,
    Whole,
    Unreadable,
    TooLong,
}

#[repr(C)]
pub struct Scan {
    pub received: Received,
    pub source: Source,
    pub within_argument: u32,
    pub bytes: u32,
    /// How many arguments are passed over.
    pub skipped: u32,
    pub result: Scanned,
    /// Whether a piece found no room in the ring.
    pub lost: u32,
}
