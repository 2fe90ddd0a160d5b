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
        if !is_mapped_from_program(whole_pages.start) {
            continue;
        }
        // SAFETY: these pages are the file's and were never writable, so they read the same once they are mapped again.
        unsafe {
            libc::madvise(whole_pages.start as *mut libc::c_void, whole_pages.len(), libc::MADV_DONTNEED)
        };
    }
}

/// Not so in a binary that unpacks itself.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn is_mapped_from_program(address: usize) -> bool {
    let Ok(program) = std::fs::read_link("/proc/self/exe") else { return false };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let range_of = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let own = maps.lines().filter(|line| line.ends_with(&*program.to_string_lossy()));
    own.filter_map(range_of).any(|range| range.contains(&address))
}
