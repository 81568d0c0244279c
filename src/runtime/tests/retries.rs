//! Further attempts on a stored timer.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::rig::*;
use crate::sync::Lock;
use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

/// When each attempt began, and its idempotency key.
type Attempts = Arc<Lock<Vec<(Instant, String)>>>;
type Failure = fn() -> ToolError;

async fn failing(failure: Failure, replay: Replay) -> (Rig, Attempts) {
    let attempts = Attempts::default();
    let noted = attempts.clone();
    let rig = Rig::new(move |relane, _| {
        let noted = noted.clone();
        let fetch = tool("fetch", "", move |_: Value, call: Invocation| {
            noted.lock().push((Instant::now(), call.idempotency_key()));
            async move { Err::<Output, _>(failure()) }
        });
        let retry = Some(Retry::new(2, MINUTE));
        relane
            .approval(Approval::Never)
            .tool(fetch.with_spec(|spec| (spec.retry, spec.replay) = (retry, replay)))
    });
    (rig.await, attempts)
}

fn minutes_between(attempts: &Attempts) -> Vec<u64> {
    attempts
        .lock()
        .windows(2)
        .map(|pair| (pair[1].0 - pair[0].0).as_secs_f64() / 60.0)
        .map(|it| it.round() as u64)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_safe_tool_is_tried_again_with_backoff_and_a_crash_keeps_the_timer() {
    let (rig, attempts) = failing(|| ToolError::new("no"), Replay::Safe).await;
    let run = rig.start(parallel(&["fetch"]), &[]).await;
    assert!(matches!(rig.report(run).await.results[0].waits_for, Some(Wait::Retry { .. })));
    sleep(MINUTE * 3 / 4).await;

    let rig = rig.crash_and_resume().await;

    assert_eq!(outcomes(&rig.lane.wait(run).await.unwrap()), ["error"]);
    assert_eq!(minutes_between(&attempts), [1, 2]);
    assert!(attempts.lock().windows(2).all(|pair| pair[0].1 == pair[1].1));
}

#[tokio::test(start_paused = true)]
async fn an_unsafe_tool_is_tried_again_only_if_its_request_was_not_delivered() {
    let cases: [(Failure, _, &[u64]); 4] = [
        (|| ToolError::new("no"), "error", &[]),
        (|| ToolError::lost_connection("reset"), "unknown lost_connection", &[]),
        (|| ToolError::undelivered("refused", None), "error", &[1, 2]),
        (|| ToolError::undelivered("busy", Some(5 * MINUTE)), "error", &[5, 5]),
    ];
    for (failure, outcome, pauses) in cases {
        let (rig, attempts) = failing(failure, Replay::Never).await;

        assert_eq!(outcomes(&rig.lane.run(parallel(&["fetch"])).await.unwrap()), [outcome]);
        assert_eq!(minutes_between(&attempts), pauses);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_pause_and_leaves_no_unknown() {
    let (rig, attempts) = failing(|| ToolError::undelivered("refused", None), Replay::Never).await;
    let run = rig.start(parallel(&["fetch"]), &[]).await;

    rig.lane.cancel().await.unwrap();

    assert_eq!(outcomes(&rig.lane.wait(run).await.unwrap()), ["error cancel"]);
    assert_eq!(attempts.lock().len(), 1);
}
