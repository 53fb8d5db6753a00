//! The memory of cerco's own processes.

/// Gives back what has been freed. Compiling a policy and loading the programs take several times
/// what the rest of a run needs, and glibc would keep it.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no conditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
