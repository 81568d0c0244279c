//! Makes sled's flush durable.
//!
//! On Linux sled ends each write with `sync_file_range`, which flushes neither the file's size nor the
//! disk's cache. Syncing after sled's flush is too late, as it may have reused a segment by then. So we
//! define that symbol ourselves, and the linker prefers ours to the C library's. Every other caller in the
//! process gets the stronger sync too.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use libc::{c_int, c_uint, off64_t};

static SYNCS: AtomicU64 = AtomicU64::new(0);

// SAFETY: the signature is that of the C library's function, and the guarantee is strictly stronger.
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(fd: c_int, _offset: off64_t, _bytes: off64_t, _flags: c_uint) -> c_int {
    SYNCS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: `fdatasync` touches no memory of ours, and answers a bad descriptor with an error.
    unsafe { libc::fdatasync(fd) }
}

/// How often our `sync_file_range` has run. The count stays 0 if the linker chose the C library's function.
pub(super) fn count() -> u64 {
    SYNCS.load(Ordering::Relaxed)
}
