//! A map's memory, shared with the kernel.

use std::io;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub(crate) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: what can change while it is shared is reached only through atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(
        map: &impl AsFd,
        offset: usize,
        length: usize,
        writable: bool,
    ) -> io::Result<Self> {
        let protection =
            if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe {
            mmap(std::ptr::null_mut(), length, protection, MapFlags::SHARED, map, offset as u64)?
        };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length })
    }

    fn at<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(
            offset + count * size_of::<T>() <= self.length
                && offset.is_multiple_of(align_of::<T>())
        );
        self.start.as_ptr().wrapping_add(offset).cast()
    }

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in bounds and aligned.
        unsafe { &*self.at(offset, 1) }
    }

    pub(crate) fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: in bounds and aligned.
        unsafe { &*self.at(offset, 1) }
    }

    /// # Safety
    ///
    /// The kernel must not write these bytes while they are borrowed.
    pub(crate) unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        // SAFETY: in bounds, and unchanging by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at(offset, length), length) }
    }

    /// # Safety
    ///
    /// The mapping must be writable, and nothing else may use these bytes meanwhile.
    pub(crate) unsafe fn put(&self, offset: usize, bytes: &[u8]) {
        let target = self.at::<u8>(offset, bytes.len());
        // SAFETY: in bounds, and ours alone by the caller's promise.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Fills a writable mapping from its start.
    pub(crate) fn write(&mut self, words: &[u32]) {
        // SAFETY: in bounds, and we have the only reference.
        unsafe {
            self.at::<u32>(0, words.len()).copy_from_nonoverlapping(words.as_ptr(), words.len())
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no reference into it outlives `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
    }
}
