use serde_json::json;

use super::rig::*;
use crate::*;

async fn gated_rig(approval: Approval) -> Rig {
    Rig::new(move |relane, world| {
        relane.approval(approval).tool(world.tool("send")).tool(world.tool("look").read_only())
    })
    .await
}

/// Approves "yes", denies "no", and leaves the rest to a person, each once its gate is open.
struct ByLabel(World);

#[async_trait]
impl Approver for ByLabel {
    async fn review(&self, call: &CallInfo) -> Option<Decision> {
        self.0.pass("approver").await;
        match call.args()["label"].as_str()? {
            "yes" => Some(Decision::new(Verdict::Approve, "rule")),
            "no" => Some(Decision::new(Verdict::Deny, "rule").with_note("too dear")),
            _ => None,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_policy_says_which_calls_wait_and_preapproval_overrides_it() {
    const WAITS: &str = "awaiting_approval";
    for (approval, expected) in [
        (Approval::Never, ["ok", "ok"]),
        (Approval::Destructive, [WAITS, "ok"]),
        (Approval::Always, [WAITS, WAITS]),
    ] {
        let rig = gated_rig(approval).await;
        let batch = parallel(&["send", "look"]).with_key("k");
        assert_eq!(outcomes(&rig.run(batch.clone()).await), expected);
        assert_eq!(outcomes(&rig.run(batch.preapproved()).await), ["ok", "ok"]);
    }
}

#[tokio::test(start_paused = true)]
async fn preapproval_is_stored_with_the_run() {
    let rig = gated_rig(Approval::Always).await;
    let run = rig.start(sequential(&["look", "send"]).preapproved(), &["look"]).await;
    let rig = rig.crash_and_resume().await;
    rig.open_gate("look").await;
    assert_eq!(rig.outcomes(run).await, ["ok", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn an_allowed_call_beside_a_gated_one_runs_once_across_a_restart() {
    let rig = gated_rig(Approval::Destructive).await;
    let report = rig.run(parallel(&["send", "look"])).await;
    assert_eq!(report.status, RunStatus::Waiting);
    let rig = rig.crash_and_resume().await;
    rig.decide("send", Verdict::Approve).await.unwrap();

    assert_eq!(rig.trace()[..2], ["[decided send, started send]", "run send"]);
    assert_eq!((rig.outcomes(report.run).await, rig.starts("look")), (vec!["ok".into(); 2], 1));
}

#[tokio::test(start_paused = true)]
async fn calls_answered_in_reverse_run_with_the_arguments_that_were_shown() {
    let stamped = |generation: u8| {
        move |relane: Builder, world: &World| {
            let stamp = move |call: CallInfo| async move {
                BeforeTool::Rewrite(json!({"to": call.args()["label"], "by": generation}))
            };
            relane.approval(Approval::Destructive).before_tool(stamp).tool(world.tool("send"))
        }
    };
    let mut rig = Rig::new(stamped(1)).await;
    let run = rig.run(Batch::parallel(["x", "y", "z"].map(|label| labelled("send", label)))).await.run;
    let shown = rig.relane.pending().await.unwrap();
    rig.setup = Box::new(stamped(2));
    let rig = rig.crash_and_resume().await;
    for (label, verdict) in [("z", Verdict::Approve), ("y", Verdict::Deny), ("x", Verdict::Approve)] {
        rig.decide(label, verdict).await.unwrap();
    }

    let report = rig.report(run).await;
    assert_eq!(outcomes(&report), ["ok", "not_run denied", "ok"]);
    assert_eq!(*shown[2].args, json!({"to": "z", "by": 1}));
    assert_eq!(
        [&report.results[0].text, &report.results[2].text],
        [&shown[0].args.to_string(), &shown[2].args.to_string()]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_changes_approved_arguments_voids_the_approval() {
    let mut rig = gated_rig(Approval::Destructive).await;
    let run = rig.run(parallel(&["send"])).await.run;
    rig.setup = Box::new(|relane, world| {
        let change = |_| async { BeforeTool::Rewrite(json!({"to": "everyone"})) };
        relane.approval(Approval::Destructive).before_tool(change).tool(world.tool("send"))
    });
    let rig = rig.crash_and_resume().await;
    rig.decide("send", Verdict::Approve).await.unwrap();
    assert_eq!((rig.outcomes(run).await, rig.starts("send")), (vec!["awaiting_approval".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_contrary_decision_is_refused_and_the_same_one_changes_nothing() {
    let rig = gated_rig(Approval::Destructive).await;
    rig.run(parallel(&["send", "look"])).await;
    rig.decide("send", Verdict::Succeeded).await.unwrap_err();
    rig.decide("send", Verdict::Deny).await.unwrap();
    rig.trace();

    let refusal = rig.decide("send", Verdict::Approve).await.unwrap_err();
    assert!(refusal.to_string().ends_with("cannot be approved: it was already denied by ops"), "{refusal}");
    rig.decide("send", Verdict::Deny).await.unwrap();
    rig.decide("look", Verdict::Approve).await.unwrap_err();
    let stranger = CallId::mint(Timestamp::now());
    let unheard_of = rig.relane.decide(stranger, Decision::new(Verdict::Approve, "ops")).await.map(drop);
    assert_eq!(unheard_of, Err(Rejection::NoSuchCall(stranger).into()));
    assert_eq!((rig.trace(), rig.starts("send")), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn an_approver_answers_or_defers_and_is_asked_again_after_a_crash() {
    let rig = Rig::new(|relane, world| {
        relane.approval(Approval::Always).approver(ByLabel(world.clone())).tool(world.tool("send"))
    })
    .await;
    let calls = ["yes", "no", "maybe", "overtaken"].map(|label| labelled("send", label));
    let run = rig.start(Batch::parallel(calls), &["approver"]).await;
    let rig = rig.crash_and_resume().await;
    rig.decide("overtaken", Verdict::Approve).await.unwrap();
    assert_eq!(rig.starts("overtaken"), 1);

    let (report, ()) = tokio::join!(rig.lane.wait(run), async {
        settle().await;
        rig.open_gate("approver").await;
    });
    let report = report.unwrap();
    assert_eq!(outcomes(&report), ["ok", "not_run denied", "awaiting_approval", "ok"]);
    assert_eq!(report.results[1].text, "This call did not run: it was denied by rule (too dear).");
}

#[tokio::test(start_paused = true)]
async fn a_capability_limits_both_what_is_offered_and_what_is_dispatched() {
    const NO: &str = "not_run forbidden";
    for (executor, run, expected) in [
        (Capability::Full, Capability::Full, ["ok", "ok", "ok"]),
        (Capability::Full, Capability::Plan, ["ok", "ok", NO]),
        (Capability::ReadOnly, Capability::Full, ["ok", NO, NO]),
    ] {
        let rig = Rig::new(move |relane, world| {
            let writes = world.tool("b").with_spec(|spec| spec.access = Access::Write);
            relane.capability(executor).tool(world.tool("a").read_only()).tool(writes).tool(world.tool("c"))
        })
        .await;
        assert_eq!(outcomes(&rig.run(parallel(&["a", "b", "c"]).with_capability(run)).await), expected);
        let offered = rig.lane.tools(run).await.unwrap();
        assert_eq!(offered.len(), expected.iter().filter(|&&outcome| outcome == "ok").count());
    }
}
