//! The guard against issuing an unknown call again.

use serde_json::{Value, json};

use super::rig::*;
use crate::*;

struct YesToAll;

#[async_trait]
impl Approver for YesToAll {
    async fn review(&self, _: &CallInfo) -> Option<Decision> {
        Some(Decision::new(Verdict::Approve, "rule"))
    }
}

fn charge(label: &str, args: Value) -> Call {
    Call::new("charge", args).with_id(label)
}

/// A lane in which the call "first", a charge of 500 cents, is unknown.
async fn after_an_unknown(setup: fn(Builder) -> Builder) -> Rig {
    let rig = Rig::new(move |relane, world| setup(relane).tool(world.tool("charge"))).await;
    rig.start(Batch::parallel([charge("first", json!({"cents": 500, "card": "a"}))]), &["first"]).await;
    rig.crash_and_resume().await.crash().await
}

fn again(label: &str) -> Batch {
    Batch::parallel([charge(label, json!({"card": "a", "cents": 500.0}))]).preapproved()
}

#[tokio::test(start_paused = true)]
async fn a_repeat_waits_for_a_person_whatever_else_would_approve_it() {
    let rig = after_an_unknown(|relane| relane.approver(YesToAll)).await;
    assert_eq!(
        outcomes(&rig.run(Batch::parallel([charge("other", json!({"cents": 501, "card": "a"}))])).await),
        ["ok"]
    );
    assert_eq!(outcomes(&rig.relane.lane("other").unwrap().run(again("elsewhere")).await.unwrap()), ["ok"]);

    let report = rig.run(again("second")).await;
    assert_eq!((report.status, report.results[0].repeats), (RunStatus::Waiting, Some(rig.id("first"))));
    rig.decide("first", Verdict::Succeeded).await.unwrap();
    assert_eq!(rig.starts("second"), 0, "learning that the first was paid is no reason to pay again");

    rig.decide("second", Verdict::Approve).await.unwrap();
    assert_eq!(rig.starts("second"), 1);
    assert_eq!(outcomes(&rig.run(again("third")).await), ["ok"], "the guard lifts once it is resolved");
}

#[tokio::test(start_paused = true)]
async fn a_repeat_can_be_refused_or_allowed_by_policy() {
    let refusing = after_an_unknown(|relane| relane.on_repeat(OnRepeat::Refuse)).await;
    assert_eq!(outcomes(&refusing.run(again("second")).await), ["not_run repeat"]);
    let allowing = after_an_unknown(|relane| relane.on_repeat(OnRepeat::Allow)).await;
    assert_eq!(outcomes(&allowing.run(again("second")).await), ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_adds_a_nonce_does_not_hide_a_repeat() {
    let with_nonce =
        |call: CallInfo| async move { BeforeTool::Rewrite(json!({"args": call.args(), "nonce": call.id()})) };
    let rig = Rig::new(move |relane, world| relane.before_tool(with_nonce).tool(world.tool("charge"))).await;
    rig.start(again("first"), &["first"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(outcomes(&rig.run(again("second")).await), ["awaiting_approval"]);
}

#[tokio::test(start_paused = true)]
async fn a_queued_twin_waits_for_the_fate_of_the_call_before_it() {
    let rig = Rig::new(|relane, world| {
        let gate = world.clone();
        let probe = move |_| {
            let world = gate.clone();
            async move {
                world.pass("probe").await;
                Finding::CannotTell
            }
        };
        relane.concurrency(1).tool(world.tool("charge").with_probe(probe))
    })
    .await;
    let twins = ["first", "second", "third"].map(|label| charge(label, json!({})));
    let run = rig.start(Batch::parallel(twins), &["first", "probe", "second"]).await;
    let rig = rig.crash_and_resume().await;
    assert_eq!(rig.outcomes(run).await, ["effect_pending", "planned", "planned"]);
    rig.open_gate("probe").await;
    assert_eq!(rig.outcomes(run).await, ["unknown crash", "awaiting_approval", "awaiting_approval"]);

    rig.decide("second", Verdict::Approve).await.unwrap();
    rig.decide("third", Verdict::Approve).await.unwrap();
    let rig = rig.crash_and_resume().await;
    let third = rig.report(run).await.results.remove(2);
    assert_eq!(
        (third.attempts, third.repeats),
        (0, Some(rig.id("second"))),
        "its approval knew of one unknown only"
    );
}
