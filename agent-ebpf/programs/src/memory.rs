//! Reading the kernel's and the caller's memory.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helper;
use cerco_core::kernel::Config;

/// Filled in by the loader. The verifier takes its fields for constants.
#[unsafe(no_mangle)]
pub static CONFIG: Config = bytemuck::zeroed();

/// A field of [`CONFIG`].
macro_rules! config {
    ($($field:tt)+) => { $crate::memory::volatile(&$crate::memory::CONFIG.$($field)+) };
}

/// The offset of a kernel field.
macro_rules! offset {
    ($field:ident) => {
        $crate::memory::config!(offsets.$field)
    };
}

pub(crate) use {config, offset};

/// Reads a value that the compiler must not think it knows.
#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(value) }
}

/// An address in the kernel. A read that fails gives zero.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Pointer(pub u64);

impl Pointer {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The address of a field.
    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    /// The address of the structure that has this one as a field.
    #[inline(always)]
    pub fn container(self, offset: u32) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }

    #[inline(always)]
    pub fn u64(self, offset: u32) -> u64 {
        word(self.at(offset).0)
    }

    #[inline(always)]
    pub fn u32(self, offset: u32) -> u32 {
        self.u64(offset) as u32
    }

    #[inline(always)]
    pub fn u16(self, offset: u32) -> u16 {
        self.u64(offset) as u16
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.u64(offset))
    }

    /// Copies `length` bytes to `target`. The verifier checks that they fit.
    #[inline(always)]
    pub fn copy_to(self, target: *mut u8, length: usize) -> bool {
        // SAFETY: the helper survives a bad source, and the verifier bounds the target.
        unsafe { helper::bpf_probe_read_kernel(target.cast(), length as u32, self.0 as _) == 0 }
    }

    /// Copies a string and its NUL, `room` bytes at most, and gives its length.
    #[inline(always)]
    pub fn copy_string_to(self, target: *mut u8, room: u32) -> Option<u32> {
        // SAFETY: as in `copy_to`.
        let copied = unsafe { helper::bpf_probe_read_kernel_str(target.cast(), room, self.0 as _) };
        (copied > 0).then(|| copied as u32 - 1)
    }

    /// The address of something in a map or on the stack.
    #[inline(always)]
    pub fn to<T: ?Sized>(value: &T) -> Self {
        Self(core::ptr::from_ref(value).cast::<u8>() as u64)
    }
}

#[inline(never)]
fn word(address: u64) -> u64 {
    let mut value = MaybeUninit::<u64>::uninit();
    Pointer(address).copy_to(value.as_mut_ptr().cast(), 8);
    // SAFETY: the helper zeroes what it can't read.
    unsafe { value.assume_init() }
}

/// A kernel pointer whose type the verifier knows. Its fields are loaded without a helper call,
/// which is several times quicker.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    pub fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the field against the kernel's BTF, and a fault gives zero.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.load(offset))
    }

    /// VERIFIER: a plain cast would keep the type, and arithmetic on it would be refused. What is
    /// read back from `spare`, which must be in a map, is a mere number.
    #[inline(always)]
    pub fn untyped(self, spare: &mut u64) -> Pointer {
        *spare = self.0 as u64;
        Pointer(volatile(spare))
    }
}

/// A word of the caller's memory, if its page is present.
#[inline(always)]
pub fn user_word(address: u64) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: the helper survives a bad source.
    let result = unsafe { helper::bpf_probe_read_user((&raw mut value).cast(), 8, address as _) };
    (result == 0).then_some(value)
}

#[inline(always)]
pub fn copy_from_user(target: *mut u8, length: usize, address: u64) -> bool {
    // SAFETY: the helper survives a bad source, and the verifier bounds the target.
    unsafe { helper::bpf_probe_read_user(target.cast(), length as u32, address as _) == 0 }
}

/// Copies a string of the caller's and its NUL, `room` bytes at most, and gives its length.
#[inline(always)]
pub fn copy_string_from_user(target: *mut u8, room: u32, address: u64) -> Option<u32> {
    // SAFETY: as in `copy_from_user`.
    let copied = unsafe { helper::bpf_probe_read_user_str(target.cast(), room, address as _) };
    // Older kernels count an empty string's NUL as nothing.
    (copied >= 0).then(|| (copied as u32).saturating_sub(1))
}

/// The first `N` arguments of a hook or tracepoint, as mere numbers.
#[inline(always)]
pub fn hook_arguments<const N: usize>(context: *const core::ffi::c_void) -> [Pointer; N] {
    let mut arguments = MaybeUninit::<[Pointer; N]>::uninit();
    Pointer(context as u64).copy_to(arguments.as_mut_ptr().cast(), 8 * N);
    // SAFETY: the helper zeroes what it can't read.
    unsafe { arguments.assume_init() }
}
