//! glibc's allocator reserves 64 MiB of address space for each thread, up to eight times the cores. Under `ulimit -v`
//! that alone can leave no room, and only a call into C changes it.
#![allow(unsafe_code)]

/// Limits glibc to one arena if the address space is limited. Call this before the first thread starts.
pub(super) fn fit_address_space() {
    #[cfg(target_env = "gnu")]
    if crate::memory::address_space_limit().is_some() {
        // SAFETY: `mallopt` takes two integers and no pointer, and only sets an option of the allocator.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
