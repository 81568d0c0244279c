//! Metering, pruning, and holding a copy.

use std::time::Duration;

use relane_storage::Fault;

use super::puppet::*;
use super::rig::*;
use crate::journal::Lot;
use crate::model::Scripted;
use crate::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

async fn grant(rig: &Rig, id: &str, credits: u32) -> Result<()> {
    rig.relane.journal().add_lot("default", id, Lot { credits, by: "ops".into(), at: Timestamp::now() }).await
}

/// The balance, and the ledger's runs and credits.
async fn books(rig: &Rig) -> (i64, u64, u64) {
    let (journal, mut runs, mut credits) = (rig.relane.journal(), 0, 0);
    journal.usage(b"", |_, row| (runs, credits) = (runs + row.runs, credits + row.credits)).await.unwrap();
    (journal.balance("default").await.unwrap().unwrap().left(), runs, credits)
}

async fn scripted() -> Rig {
    Rig::new(|relane, world| relane.model("default", Scripted::default()).tool(world.tool("a"))).await
}

#[tokio::test(start_paused = true)]
async fn a_run_costs_a_credit_for_each_started_thousand_and_an_empty_balance_refuses_new_ones() {
    let rig = scripted().await;
    for _ in 0..2 {
        grant(&rig, "seed", 2).await.unwrap();
    }
    assert!(grant(&rig, "seed", 3).await.is_err());
    assert_eq!((rig.ask("ping").await.credits, books(&rig).await), (1, (1, 1, 1)));
    let long = Prompt::new("word ".repeat(500)).with_key("k");
    let report = rig.lane.ask(long.clone()).await.unwrap();
    assert_eq!((report.usage.total(), books(&rig).await), (1002, (-1, 2, 3)));
    assert_eq!(rig.lane.submit(parallel(&["a"])).await, Err(Rejection::NoCredit("default".into()).into()));
    assert_eq!(rig.lane.send(long).await, Ok(report.run));
    assert!(rig.relane.lane("@other/main").unwrap().ask(Prompt::new("free")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_run_is_charged_once_whichever_commit_is_the_last() {
    let rig = scripted().await;
    grant(&rig, "seed", 100).await.unwrap();
    // With the next run, the outbox is settled.
    for _ in 0..32 {
        rig.ask("ping").await;
    }
    for (commit, fault) in
        (0..3).flat_map(|commit| [(commit, Fault::BeforeWrite), (commit, Fault::AfterSync)])
    {
        let setup = Box::new(|relane: Builder, _: &World| relane.model("default", Scripted::default()));
        let rig = Rig::open(World::default(), rig.store.after_kill(), setup).await;
        rig.store.fail_after(commit, fault);
        assert!(rig.lane.ask(Prompt::new("ping").with_key("k")).await.is_err());
        let rig = rig.crash_and_resume().await;
        rig.lane.ask(Prompt::new("ping").with_key("k")).await.unwrap();
        assert_eq!(books(&rig).await, (67, 33, 33));
    }
}

#[tokio::test(start_paused = true)]
async fn pruning_leaves_a_working_lane_and_recent_keys_whether_or_not_it_is_killed() {
    for fault in [None, Some(Fault::BeforeWrite), Some(Fault::AfterSync)] {
        let rig = scripted().await;
        let old = rig.run(parallel(&["a"]).with_key("old")).await.run;
        let before = rig.stored_bytes().await;
        for _ in 0..20 {
            rig.run(parallel(&["a"])).await;
        }
        tokio::time::sleep(2 * DAY).await;
        let young = rig.run(parallel(&["a"])).await;
        fault.into_iter().for_each(|fault| rig.store.fail_after(0, fault));
        assert_eq!(rig.relane.prune(Retention::new(DAY)).await.is_ok(), fault.is_none());
        let rig = rig.crash().await;
        rig.relane.prune(Retention::new(DAY)).await.unwrap();

        assert!(rig.stored_bytes().await < 2 * before);
        assert_eq!(rig.lane.events(3, 9).await, Err(Rejection::Pruned { first: young.first_seq }.into()));
        assert_eq!(rig.report(young.run).await, young);
        assert_eq!((rig.lane.submit(parallel(&["a"]).with_key("old")).await, rig.starts("a")), (Ok(old), 22));
        tokio::time::sleep(30 * DAY).await;
        assert_eq!(rig.relane.prune(Retention::new(DAY)).await.unwrap().keys, 1);
        assert_ne!(rig.run(parallel(&["a"]).with_key("old")).await.run, old);
    }
}

#[tokio::test(start_paused = true)]
async fn pruning_spares_unfinished_work_unknowns_and_context() {
    let prune = async |rig: &Rig| {
        rig.relane.prune(Retention::new(Duration::ZERO)).await.unwrap();
        rig.lane.first_event().await.unwrap()
    };
    let model = Puppet::new(busy_turns("b", 3));
    let rig = model.rig(|agent| agent.with_compaction(agent::KeepMessages::new(4))).await;
    grant(&rig, "seed", 9).await.unwrap();
    rig.run(parallel(&["safe"])).await;
    let run = rig.start(parallel(&["a"]), &["a"]).await;
    let first = rig.report(run).await.first_seq;
    assert_eq!(prune(&rig).await, first);
    let rig = rig.crash_and_resume().await;
    rig.ask("one").await;
    assert_eq!(prune(&rig).await, first);
    rig.decide("a", Verdict::Failed).await.unwrap();
    for prompt in ["two", "three", "four"] {
        rig.ask(prompt).await;
    }
    assert!(prune(&rig).await > first + 30);
    assert_eq!(books(&rig).await, (5, 4, 4));
    rig.crash().await.ask("five").await;
    assert_eq!(model.last_seen(), ["user: [Earlier messages are left out.]", "model: done", "user: five"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_lane_starts_nothing_until_it_is_released() {
    let rig = Puppet::default().rig(|agent| agent).await;
    let run = rig.start(sequential(&["safe", "a"]), &["safe"]).await;
    let rig = rig.crash().await;
    rig.lane.hold("it is a copy").await.unwrap();
    let rig = rig.crash_and_resume().await;
    rig.open_gate("safe").await;
    rig.run(parallel(&["b"])).await;
    assert_eq!(
        (rig.report(run).await.status, rig.starts("safe"), rig.starts("b")),
        (RunStatus::Waiting, 1, 0)
    );
    assert!(rig.lane.release("ops").await.unwrap());
    rig.resume().await;
    assert_eq!((rig.report(run).await.status, rig.starts("b")), (RunStatus::Completed, 1));
}
