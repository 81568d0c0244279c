//! How much memory this process may have, and the shares of it that large work takes.
//!
//! Running out would abort relane, and perhaps each restart too. So work that would not fit is refused with an error.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, getrlimit};

use crate::error::Rejection;

/// Work this light is never refused.
const LIGHT: usize = 256 << 10;

static CAP: LazyLock<usize> = LazyLock::new(|| {
    let machine = rustix::system::sysinfo();
    let installed = (machine.totalram as usize).saturating_mul(machine.mem_unit as usize);
    address_space_limit().into_iter().chain(cgroup_limits()).fold(installed, usize::min)
});
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// A limit that also counts memory which is reserved and never used, such as most of a thread's stack.
pub(crate) fn address_space_limit() -> Option<usize> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().min()?.try_into().ok()
}

/// The memory limits of our cgroup and its ancestors, under cgroup v1 or v2.
fn cgroup_limits() -> Vec<usize> {
    let (groups, mut limits) = (fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), Vec::new());
    for line in groups.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limit_of = |group: &Path| {
            fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse::<usize>().ok()
        };
        limits.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of));
    }
    limits
}

/// The most that one thing may weigh, such as a lane's unfinished runs or a report. It is a small part of what the
/// process may have, since such a thing is copied on its way.
pub(crate) fn for_one() -> usize {
    *CAP / 6
}

/// The most that all shares may take together, or a lane that is read back.
pub(crate) fn for_all() -> usize {
    *CAP / 3
}

/// Whether so much is taken that heavy lanes should leave memory as soon as they can.
pub(crate) fn is_tight() -> bool {
    TAKEN.load(Ordering::Relaxed) > for_one()
}

/// Waits up to two seconds, while memory is tight, for heavy lanes to leave it.
pub(crate) async fn let_others_leave() {
    for _ in (0..100).take_while(|_| is_tight()) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

/// Ends a sentence about something that does not fit.
pub(crate) fn lack() -> String {
    format!("needs more memory than relane can spare of the {} MiB that it may have", *CAP >> 20)
}

/// Memory that counts as taken until this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Share(usize);

impl Share {
    /// Reserves memory for a request that is about to be parsed. Fails if too much is taken.
    pub(crate) fn for_request(weight: usize) -> Result<Self, Rejection> {
        let mut share = Self::default();
        if weight <= LIGHT || share.try_resize(weight) {
            Ok(share)
        } else {
            Err(Rejection::Busy(format!("beside the work under way, this request {}", lack())))
        }
    }

    pub(crate) fn is_heavy(&self) -> bool {
        self.0 > LIGHT
    }

    /// Fails if this share is heavy and too much memory is taken. For work that would keep the share for long.
    pub(crate) fn check_fits(&self) -> Result<(), Rejection> {
        if self.is_heavy() && TAKEN.load(Ordering::Relaxed) > for_all().max(self.0 + for_one()) {
            return Err(Rejection::Busy(format!("beside the work under way, this lane {}", lack())));
        }
        Ok(())
    }

    /// Resizes the share if the total still fits, and returns whether it did. Shrinking always succeeds.
    pub(crate) fn try_resize(&mut self, bytes: usize) -> bool {
        let resized =
            |taken: usize| Some(taken - self.0 + bytes).filter(|&all| all <= for_all() || bytes <= self.0);
        let fits = TAKEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized).is_ok();
        if fits {
            self.0 = bytes;
        }
        fits
    }

    /// Resizes the share without a check, for memory that is already in use.
    pub(crate) fn resize(&mut self, bytes: usize) {
        TAKEN.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes)), Ordering::Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}
