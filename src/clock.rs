//! Waiting for a stored time.

use std::time::Duration;

use crate::record::Timestamp;

/// How often the wall clock is checked, since a timer misses both a suspend and a change of the clock.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Completes once the wall clock has reached `time`.
pub(crate) async fn sleep_until(time: Timestamp) {
    while Timestamp::now() < time {
        tokio::time::sleep(time.since(Timestamp::now()).min(LOOK_EVERY)).await;
    }
}

/// Runs `work` on a clock that jumps ahead whenever all tasks wait. At its end each task is dropped where it stands, as
/// a kill would leave it.
#[cfg(any(test, fuzzing))]
pub(crate) fn run_paused<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().expect("a runtime").block_on(work)
}
