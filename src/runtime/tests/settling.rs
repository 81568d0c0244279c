//! Probes, held calls and resolutions.

use std::time::Duration;

use serde_json::json;

use super::rig::*;
use crate::*;

/// A rig whose unsafe tool `charge` has a probe that answers `finding` at the gate "probe".
async fn probing_rig(finding: Finding, declare: fn(&mut ToolSpec)) -> Rig {
    Rig::new(move |relane, world| {
        let (finding, probe_world) = (finding.clone(), world.clone());
        let probe = move |call: Invocation| {
            let (finding, world) = (finding.clone(), probe_world.clone());
            async move {
                assert_eq!(call.set_memo("x", 1).await, Err(Rejection::ProbeCannotWrite.into()));
                world.note(format!("probe {}", call.memo::<String>("reference").await.unwrap().unwrap()));
                world.pass("probe").await;
                finding
            }
        };
        relane.tool(world.chatty_tool("charge").with_probe(probe).with_spec(declare))
    })
    .await
}

async fn holding_rig() -> Rig {
    Rig::new(|relane, world| {
        relane.on_unknown(OnUnknown::Hold).tool(world.chatty_tool("charge")).tool(world.tool("next"))
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_says_it_happened_supplies_the_result() {
    let rig = probing_rig(Finding::Happened(Output::text("receipt 7")), |_| {}).await;
    let run = rig.start(parallel(&["charge"]), &["charge"]).await;
    let rig = rig.crash_and_resume().await;

    assert_eq!(
        rig.trace()[..2],
        ["[batch_resumed*, interrupted charge*, probe_started charge*]", "probe R-1"]
    );
    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.outcome, result.settled_by), (Some(Outcome::Ok), Some(SettledBy::Probe)));
    assert_eq!((result.text.as_str(), rig.starts("charge")), ("receipt 7", 1));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_says_it_did_not_happen_allows_a_new_attempt_under_the_same_limit() {
    let rig = probing_rig(Finding::DidNotHappen, |spec| spec.timeout = Some(Duration::from_secs(1))).await;
    rig.world.close(&["charge"]);
    let report = rig.run(parallel(&["charge"])).await;

    assert!(rig.trace().contains(&"[probe_answered charge, started charge, -checkpoint]".into()));
    assert_eq!(
        (outcomes(&report), report.results[0].attempts),
        (vec!["unknown timeout".into()], 1 + 5),
        "the first stored a memo"
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_waits_out_its_delay_and_may_be_unable_to_tell() {
    let rig = probing_rig(Finding::CannotTell, |spec| spec.probe_delay = Duration::from_secs(600)).await;
    let run = rig.start(parallel(&["charge"]), &["charge"]).await;
    let mut rig = rig;
    // Restarts during the delay do not use the probe's tries up.
    for _ in 0..6 {
        rig = rig.crash_and_resume().await;
    }
    tokio::time::sleep(Duration::from_secs(500)).await;
    assert!(!rig.trace().contains(&"probe R-1".into()));

    assert_eq!(outcomes(&rig.lane.wait(run).await.unwrap()), ["unknown crash"]);
    assert_eq!(rig.trace()[..2], ["[probe_started charge*]", "probe R-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_keeps_crashing_is_given_up() {
    let mut rig = probing_rig(Finding::DidNotHappen, |_| {}).await;
    let run = rig.start(parallel(&["charge"]), &["charge", "probe"]).await;
    for _ in 0..6 {
        assert_eq!(rig.outcomes(run).await, ["effect_pending"]);
        rig = rig.crash_and_resume().await;
    }
    assert_eq!(rig.outcomes(run).await, ["unknown crash"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_call_stops_its_successors_but_not_its_siblings() {
    for (batch, next) in [(sequential(&["charge", "next"]), "planned"), (parallel(&["charge", "next"]), "ok")]
    {
        let rig = holding_rig().await;
        let run = rig.start(batch, &["charge"]).await;
        let rig = rig.crash_and_resume().await.crash_and_resume().await;

        let report = rig.lane.wait(run).await.unwrap();
        assert_eq!(
            (report.status, outcomes(&report)),
            (RunStatus::Waiting, vec!["effect_pending".into(), next.into()])
        );
        assert_eq!(rig.trace(), [""; 0], "resuming a held lane stores nothing");
        let [held] = &rig.relane.pending().await.unwrap()[..] else { panic!() };
        assert_eq!(
            (held.needs, held.text.as_deref(), &held.memos["reference"]),
            (Need::Resolution, Some("half done"), &json!("R-1"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_person_settles_a_held_call_and_is_named_for_it() {
    for (verdict, outcome, starts) in
        [(Verdict::Succeeded, "ok", 1), (Verdict::Failed, "error", 1), (Verdict::Retry, "ok", 2)]
    {
        let rig = holding_rig().await;
        let run = rig.start(sequential(&["charge", "next"]), &["charge"]).await;
        let rig = rig.crash_and_resume().await.crash().await;
        rig.open_gate("charge").await;

        rig.decide("charge", Verdict::Approve).await.unwrap_err();
        rig.decide("charge", verdict).await.unwrap();
        assert_eq!(rig.trace(), ["[decided charge*]"], "a lane that was not resumed only stores it");
        let rig = rig.crash_and_resume().await;

        let report = rig.report(run).await;
        assert_eq!((outcomes(&report), rig.starts("charge")), (vec![outcome.into(), "ok".into()], starts));
        let [record] = &report.results[0].decisions[..] else { panic!() };
        assert_eq!(record.decision, Decision::new(verdict, "ops"));
        assert!(record.at >= report.submitted_at);
    }
}

#[tokio::test(start_paused = true)]
async fn resolving_a_placed_unknown_appends_a_note_and_edits_nothing() {
    let rig = Rig::new(|relane, world| relane.tool(world.tool("charge"))).await;
    let run = rig.start(parallel(&["charge"]), &["charge"]).await;
    let rig = rig.crash_and_resume().await;
    let history = rig.lane.events(0, 100).await.unwrap();
    assert_eq!(rig.lane.summary().await.unwrap().unknown, 1);

    rig.decide("charge", Verdict::Retry).await.unwrap_err();
    rig.relane
        .decide(rig.id("charge"), Decision::new(Verdict::Succeeded, "ops").with_note("receipt 7"))
        .await
        .unwrap();
    rig.decide("charge", Verdict::Succeeded).await.unwrap();
    let contrary = rig.decide("charge", Verdict::Failed).await.unwrap_err();
    assert!(contrary.to_string().ends_with("it was already resolved as succeeded by ops"));

    let events = rig.lane.events(0, 100).await.unwrap();
    assert_eq!((&events[..history.len()], events.len()), (&history[..], history.len() + 2));
    assert!(
        matches!(&events.last().unwrap().kind, EventKind::NoteAdded { text, .. } if text.ends_with("succeeded by ops. Its output: receipt 7"))
    );
    let result = rig.report(run).await.results.remove(0);
    assert_eq!((result.outcome, result.is_unresolved()), (Some(Outcome::Unknown), false));
    assert_eq!(rig.lane.summary().await.unwrap().unknown, 0);
}
