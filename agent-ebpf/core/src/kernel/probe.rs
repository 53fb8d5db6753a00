//! The `prctl` by which root asks whether the kernel can preempt, and so skip, a `fmod-ret` program.
//!
//! Its arguments are a descriptor for a sleeping thread's folder in `/proc`, and a time in
//! nanoseconds. The program waits for that thread to wake, and then keeps the CPU for that long.
//! Where the program is skipped, the call fails with `EINVAL`, as for any unknown option.

/// The `prctl` option: "cerc" in ASCII.
pub const OPTION: u32 = 0x6365_7263;

/// The error number if the thread woke, and the kernel left the program running all the same.
pub const NOT_PREEMPTED: u32 = 114;
/// The error number if the program ran, and showed nothing. So it is for a time of 0.
pub const RAN: u32 = 11;

/// How many nanoseconds the program waits for the thread to wake, and the most that it then stays.
pub const PATIENCE: u64 = 50_000_000;
