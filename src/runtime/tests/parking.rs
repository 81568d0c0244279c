//! A lane that waits for a person leaves memory, and nothing shows that it did.

use super::rig::*;
use crate::*;

fn is_in_memory(rig: &Rig) -> bool {
    rig.relane.shared().mailboxes.has(rig.lane.lane_name())
}

struct LeavesItToAPerson(World);

#[async_trait]
impl Approver for LeavesItToAPerson {
    async fn review(&self, call: &CallInfo) -> Option<Decision> {
        self.0.note(format!("asked about {}", call.tool()));
        None
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_lane_leaves_memory_and_goes_on_at_each_decision() {
    let rig = Rig::new(|relane, world| {
        relane
            .approval(Approval::Always)
            .approver(LeavesItToAPerson(world.clone()))
            .tool(world.tool("a"))
            .tool(world.tool("b"))
    });
    let rig = rig.await;
    let run = rig.start(parallel(&["a", "b"]), &[]).await;
    assert!(!is_in_memory(&rig) && rig.trace().contains(&"asked about b".into()));
    assert_eq!(rig.lane.summary().await.unwrap().status, LaneStatus::Waiting);

    rig.decide("a", Verdict::Approve).await.unwrap();
    assert_eq!(rig.trace(), ["[decided a, started a]", "run a", "[finished a, placed a]"]);
    assert!(!is_in_memory(&rig));
    rig.decide("b", Verdict::Approve).await.unwrap();
    assert_eq!(rig.outcomes(run).await, ["ok", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_was_only_looked_at_is_not_set_going_by_a_decision() {
    let rig = Rig::new(|relane, world| relane.approval(Approval::Always).tool(world.tool("a"))).await;
    let run = rig.start(parallel(&["a"]), &[]).await;
    let rig = rig.crash().await;
    rig.lane.wait(run).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    rig.decide("a", Verdict::Approve).await.unwrap();
    assert_eq!(rig.starts("a"), 0);
}
