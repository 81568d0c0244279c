//! Reading many runs or calls in one pass gives what reading each alone does, and takes no more than that pass.

use super::rig::*;
use crate::*;

async fn dying_rig() -> Rig {
    Rig::new(|relane, world| {
        let dies = world.tool_with("dies", |_, _| async { Err(ToolError::lost_connection("gone")) });
        relane.tool(world.tool("a")).tool(dies)
    })
    .await
}

/// How often the store is read for `work`.
async fn reads<T>(rig: &Rig, work: impl Future<Output = T>) -> (usize, T) {
    let before = rig.world.reads();
    let done = work.await;
    (rig.world.reads() - before, done)
}

#[tokio::test(start_paused = true)]
async fn runs_that_were_queued_together_are_read_in_one_pass() {
    let rig = dying_rig().await;
    let mut runs = vec![rig.start(parallel(&["a"]), &["a"]).await];
    for index in 0..30 {
        runs.push(rig.start(Batch::parallel([labelled("a", &index.to_string())]), &[]).await);
    }
    rig.lane.cancel_run(runs[7]).await.unwrap();
    rig.world.close(&["25"]);
    rig.open_gate("a").await;

    let mut reader = rig.lane.run_reader(0, 30).await.unwrap();
    let (count, reports) = reads(&rig, async {
        let mut reports = Vec::new();
        while let Some(report) = reader.next().await.unwrap() {
            reports.push(report);
        }
        reports
    })
    .await;

    assert!(count < 10 && reports.len() == 30, "{count}");
    for (report, run) in reports.iter().zip(&runs) {
        assert_eq!(*report, rig.report(*run).await);
    }
    assert_eq!(reader.rest().await.unwrap(), Some(rig.report(runs[30]).await.first_seq));
}

#[tokio::test(start_paused = true)]
async fn the_unknowns_of_a_batch_are_read_in_one_pass() {
    let rig = dying_rig().await;
    let batch =
        |from: usize| Batch::parallel((from..from + 40).map(|index| labelled("dies", &index.to_string())));
    let first = rig.run(batch(0)).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let reports = [first, rig.run(batch(40)).await];

    let (count, unresolved) = reads(&rig, rig.relane.unresolved()).await;

    assert!(count < 30, "{count}");
    let expected = Vec::from_iter(
        reports.iter().flat_map(|run| run.results.iter().map(|call| (call.call, run.run, call.text.clone()))),
    );
    assert_eq!(
        Vec::from_iter(unresolved.unwrap().into_iter().map(|call| (call.call, call.run, call.text.unwrap()))),
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_wide_batch_is_not_read_again_for_each_decision() {
    let rig = Rig::new(|relane, world| relane.approval(Approval::Always).tool(world.tool("a"))).await;
    rig.start(Batch::parallel((0..100).map(|index| labelled("a", &index.to_string()))), &[]).await;
    let journal = rig.relane.journal();
    let (first, _) = reads(&rig, journal.lanes_with(rig.id("0"))).await;
    let (later, lanes) = reads(&rig, journal.lanes_with(rig.id("1"))).await;
    assert_eq!((first, later, lanes.unwrap()), (2, 1, vec![rig.lane.lane_name().clone()]));
}
