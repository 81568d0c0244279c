//! glibc's allocator reserves 64 MiB of address space for each thread, up to eight times the cores. Under `ulimit -v`
//! that alone can leave no room, and only a call into C changes it.
#![allow(unsafe_code)]

/// Must come before the first thread.
pub(super) fn fit_address_space() {
    #[cfg(target_env = "gnu")]
    if crate::memory::address_space_limit().is_some() {
        // SAFETY: it takes two numbers, and sets one of the allocator's options.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
