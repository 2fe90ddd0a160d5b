//! Gives back memory that only starting or loading needed.

/// The allocator gives memory back only while it is in use, which an idle gateway's is not.
pub fn release_freed() {
    mimalloc::collect(true);
}

/// Also drops the scanner's vocabulary, and unmaps the program's own code and constants. Most served only to
/// read a config or load a policy, and the kernel maps again from its cache those that calls use.
pub fn release_all() {
    callgate_core::skill::scan::forget_vocabulary();
    release_freed();
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    unmap_program();
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[expect(unsafe_code, reason = "the standard library has no `madvise`")]
fn unmap_program() {
    // SAFETY: the kernel says where the program's headers are, and how many. They stay for the process's life.
    let headers = unsafe {
        let first = libc::getauxval(libc::AT_PHDR) as *const libc::Elf64_Phdr;
        std::slice::from_raw_parts(first, libc::getauxval(libc::AT_PHNUM) as usize)
    };
    let Some(own) = headers.iter().find(|header| header.p_type == libc::PT_PHDR) else { return };
    let base = headers.as_ptr().addr() - own.p_vaddr as usize;
    let page = rustix::param::page_size();
    for header in
        headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0)
    {
        let start = base + header.p_vaddr as usize;
        let whole_pages = start.next_multiple_of(page)..(start + header.p_filesz as usize) / page * page;
        // SAFETY: these pages were never writable, so they read the same once they are mapped again.
        unsafe {
            libc::madvise(whole_pages.start as *mut libc::c_void, whole_pages.len(), libc::MADV_DONTNEED)
        };
    }
}
