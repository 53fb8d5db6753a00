//! The linker's id for this executable, which tells one build of cerco from another.

/// The executable's ELF notes, the build id among them.
pub fn of_this_program() -> Vec<u8> {
    extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, notes: *mut libc::c_void) -> i32 {
        // SAFETY: the C library passes a valid description of mapped segments, and our vector.
        unsafe {
            let (info, notes) = (&*info, &mut *notes.cast::<Vec<u8>>());
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE) {
                let start = (info.dlpi_addr + segment.p_vaddr) as *const u8;
                notes.extend(std::slice::from_raw_parts(start, segment.p_memsz as usize));
            }
        }
        // The executable comes first, and the libraries don't matter.
        1
    }
    let mut notes = Vec::new();
    // SAFETY: the callback uses the pointer as the vector that it is.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut notes).cast()) };
    notes
}
