//! Waiting for a stored time.

use std::time::Duration;

use crate::record::Timestamp;

/// A timer counts neither the time in which the machine was suspended, nor a change of the clock.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Completes once the wall clock has reached `time`.
pub(crate) async fn sleep_until(time: Timestamp) {
    while Timestamp::now() < time {
        tokio::time::sleep(time.since(Timestamp::now()).min(LOOK_EVERY)).await;
    }
}
