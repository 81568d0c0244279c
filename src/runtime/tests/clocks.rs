//! Stored times follow the wall clock, which moves on during a suspend while timers stand still.

use std::time::Duration;

use serde_json::json;

use super::puppet::*;
use super::rig::*;
use crate::model::ModelError;
use crate::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Gives the run's status before a suspend of two hours, and ten seconds after it.
async fn across_a_suspend(rig: &Rig, run: RunId) -> [RunStatus; 2] {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = rig.report(run).await.status;
    Timestamp::skip(2 * HOUR);
    tokio::time::sleep(Duration::from_secs(10)).await;
    [before, rig.report(run).await.status]
}

#[cfg(feature = "tools")]
#[tokio::test(start_paused = true)]
async fn a_sleep_ends() {
    let rig = Rig::new(|relane, _| relane.tools(tools::Workspace::open(".").unwrap().tools())).await;
    let run = rig.start(Batch::parallel([Call::new("sleep", json!({"seconds": 3600}))]), &[]).await;
    assert_eq!(across_a_suspend(&rig, run).await, [RunStatus::Running, RunStatus::Completed]);
}

#[tokio::test(start_paused = true)]
async fn a_probes_delay_ends() {
    let rig = Rig::new(|relane, world| {
        let pay = world.tool("pay").with_probe(|_| async { Finding::Happened(Output::text("paid")) });
        relane.tool(pay.with_spec(|spec| spec.probe_delay = HOUR))
    });
    let rig = rig.await;
    let run = rig.start(parallel(&["pay"]), &["pay"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(across_a_suspend(&rig, run).await, [RunStatus::Running, RunStatus::Completed]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_request_is_made_again() {
    let busy = ModelError::retry_after("busy", Duration::from_secs(50));
    let rig = Puppet::new([Reply::Fail(busy)]).rig(|agent| agent).await;
    let run = rig.begin("go", &[]).await;
    assert_eq!(across_a_suspend(&rig, run).await, [RunStatus::Running, RunStatus::Completed]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_a_run_that_is_at_work_or_parked() {
    for (approval, before) in [(Approval::Never, RunStatus::Running), (Approval::Always, RunStatus::Waiting)]
    {
        let bounded = |agent: Agent| agent.with_bounds(Bounds::default().with_deadline(HOUR));
        let rig = Puppet::new([use_tools(&["a"])])
            .rig_with(bounded, move |relane, _| relane.approval(approval))
            .await;
        let run = rig.begin("go", &["a"]).await;
        assert_eq!(across_a_suspend(&rig, run).await, [before, RunStatus::Bounded]);
    }
}
