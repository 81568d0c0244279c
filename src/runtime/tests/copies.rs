//! Salvages and forks of a lane with a subagent, with a crash at each commit.

use std::sync::Arc;

use relane_storage::{Commit, Fault, MemoryStore, Scan, SledStore, Store};
use serde_json::{Value, json};

use crate::journal::{Journal, Lot};
use crate::model::Scripted;
use crate::sync::Lock;
use crate::*;

/// The commands that have run.
type Ledger = Arc<Lock<Vec<String>>>;

async fn open(store: &MemoryStore, ledger: &Ledger) -> Relane {
    let ledger = ledger.clone();
    let bash = tool("bash", "", move |args: Value, call: Invocation| {
        let ledger = ledger.clone();
        async move {
            call.set_memo("reference", "R-17").await?;
            ledger.lock().push(args["command"].to_string());
            Ok(Output::text("paid"))
        }
    });
    let events = json!([{"type": "tool_use", "name": "bash", "input": {"command": "below", "timeout": 1}}]);
    let script = json!({"scenario": [{"marker": "pay", "turns": [{"events": events}]}]});
    Relane::builder()
        .approval(Approval::Never)
        .model("default", serde_json::from_value::<Scripted>(script).unwrap())
        .tool(bash)
        .adjusting("bash", |spec| spec.incidental_args = vec!["timeout".into()])
        .open_store(store.clone())
        .await
        .unwrap()
}

fn pay(command: &str, timeout: u32) -> Call {
    Call::new("bash", json!({"command": command, "timeout": timeout}))
}

/// The store as it was after each commit of one run, with what had run by then.
async fn histories() -> Vec<(MemoryStore, Vec<String>)> {
    let mut histories = Vec::new();
    loop {
        let (store, ledger) = (MemoryStore::new(), Ledger::default());
        let lane = open(&store, &ledger).await.lane("main").unwrap();
        store.fail_after(histories.len() as u64 + 1, Fault::BeforeWrite);
        let work = Batch::sequential([Call::new("agent", json!({"prompt": "pay"})), pay("above", 1)]);
        let has_ended = lane.run(work).await.is_ok();
        histories.push((store.after_power_cut(), ledger.lock().clone()));
        if has_ended {
            return histories;
        }
    }
}

async fn spoil(store: &MemoryStore, prefix: &str) {
    let mut commit = Commit::new(store.acquire("").await.unwrap());
    let entries = store.scan(Scan::prefix(prefix)).await.unwrap().entries;
    entries.into_iter().for_each(|(key, _)| commit.put(key, [1, 0xc1]));
    store.commit(commit).await.unwrap();
}

pub(super) async fn salvaged(store: &MemoryStore, all_are_suspect: bool) -> MemoryStore {
    let saved = MemoryStore::new();
    let source = Journal::open(Arc::new(store.clone())).await.unwrap();
    let target = Journal::open(Arc::new(saved.clone())).await.unwrap();
    source.salvage(&target, all_are_suspect).await.unwrap();
    source.salvage_global_records(&target).await.unwrap();
    source.salvage_accounts(&target).await.unwrap();
    saved
}

async fn check_is_sound(relane: &Relane) {
    for lane in relane.journal().lanes_by_any_record().await.unwrap() {
        let faults = relane.journal().verify(&lane).await.unwrap().faults;
        assert!(faults.is_empty(), "{faults:?}");
    }
}

/// Whether the repeat guard stops this command in `lane`, under another timeout.
async fn is_guarded(relane: &Relane, lane: &str, command: &str) -> bool {
    let lane = relane.lane(lane).unwrap();
    lane.release("ops").await.unwrap();
    let report = lane.run(Batch::parallel([pay(command, 2)])).await.unwrap();
    lane.cancel_all().await.unwrap();
    report.results[0].repeats.is_some()
}

#[tokio::test(start_paused = true)]
async fn whatever_commits_were_lost_a_salvaged_call_that_was_planned_is_not_repeated_unasked() {
    let (mut guarded, mut with_memos) = (0, 0);
    for (store, _) in histories().await {
        let ledger = Ledger::default();
        let before = open(&store, &ledger).await;
        let mut open_calls = Vec::new();
        for lane in before.journal().lanes_by_any_record().await.unwrap() {
            let state = before.journal().load(&lane).await.unwrap().state;
            let paying = state.open_calls().filter(|(_, call)| call.tool == "bash" && !call.is_finished());
            open_calls.extend(paying.map(|(_, call)| call.args()["command"].as_str().unwrap().to_owned()));
        }
        let memos = store.scan(Scan::prefix("M")).await.unwrap().entries.len();

        let saved = salvaged(&store, true).await;
        let relane = open(&saved, &ledger).await;
        check_is_sound(&relane).await;
        let kept = saved.scan(Scan::prefix("J")).await.unwrap().entries;
        let kept = kept.iter().filter(|(_, events)| events.windows(4).any(|it| it == b"R-17")).count();
        assert_eq!(kept, memos);
        with_memos += memos;
        for command in open_calls {
            assert!(is_guarded(&relane, "main", &command).await, "{command}");
            guarded += 1;
        }
        assert!(ledger.lock().is_empty());
    }
    assert!(guarded > 5 && with_memos >= 2);
}

#[tokio::test(start_paused = true)]
async fn a_subagents_running_call_is_guarded_although_only_its_root_has_a_fault() {
    let (store, _) = histories().await.into_iter().find(|(_, ran)| ran.len() == 1).unwrap();
    for lost in ["Lmain\0", "Jmain\0"] {
        let (store, ledger) = (store.after_kill(), Ledger::default());
        spoil(&store, lost).await;
        let relane = open(&salvaged(&store, false).await, &ledger).await;
        check_is_sound(&relane).await;
        assert!(is_guarded(&relane, "main", "below").await && ledger.lock().is_empty(), "{lost}");
    }
}

#[tokio::test]
async fn a_damaged_page_costs_no_effect_key_but_its_own() {
    let (dir, key) = (tempfile::tempdir().unwrap(), |number: u32| format!("E{:03}", number * 3));
    let store = SledStore::open(dir.path()).unwrap();
    let mut commit = Commit::new(store.acquire("").await.unwrap());
    (0..200).for_each(|number| commit.put(key(number), record::codec::encode(&format!("claim {number}."))));
    store.commit(commit).await.unwrap();
    drop(store);
    let store = Arc::new(SledStore::open(dir.path()).unwrap());
    for file in ["commits", "sled/db"].map(|name| dir.path().join(name)) {
        let mut bytes = std::fs::read(&file).unwrap();
        for at in 0..bytes.len() {
            if [b"claim 40.", b"claim 99."].iter().any(|text| bytes[at..].starts_with(*text)) {
                bytes[at] = b'!';
            }
        }
        std::fs::write(file, bytes).unwrap();
    }

    let (source, saved) = (Journal::open_damaged(store.clone()).await.unwrap().0, MemoryStore::new());
    let target = Journal::open(Arc::new(saved.clone())).await.unwrap();
    assert!(!source.salvage_global_records(&target).await.unwrap());

    let mut lost = 0;
    for key in (0..200).map(key) {
        let original = store.get(key.as_bytes()).await.ok().flatten();
        lost += usize::from(original.is_none());
        assert_eq!(saved.get(key.as_bytes()).await.unwrap(), original, "{key}");
    }
    assert!((2..=40).contains(&lost), "{lost}");
}

#[tokio::test(start_paused = true)]
async fn an_account_whose_balance_is_unreadable_has_no_credits_and_the_others_keep_theirs() {
    let (store, ledger) = (MemoryStore::new(), Ledger::default());
    let relane = open(&store, &ledger).await;
    for account in ["acme", "sound"] {
        let lot = Lot { credits: 9, by: "ops".into(), at: Timestamp::now() };
        relane.journal().add_lot(account, "first", lot).await.unwrap();
    }
    spoil(&store, "Aacme").await;

    let relane = open(&salvaged(&store, false).await, &ledger).await;
    let left = async |account| relane.journal().balance(account).await.unwrap().map(|balance| balance.left());
    assert_eq!([left("acme").await, left("sound").await, left("default").await], [Some(0), Some(9), None]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_that_was_cut_short_can_be_repeated_and_runs_nothing_of_its_original() {
    let [from, to] = ["main", "fork"].map(|name| crate::record::LaneName::new(name).unwrap());
    let mut interrupted = 0;
    for (original, _) in histories().await {
        for (commit, fault) in
            (0..2).flat_map(|commit| [(commit, Fault::BeforeSync), (commit, Fault::AfterSync)])
        {
            let (store, ledger) = (original.after_kill(), Ledger::default());
            let relane = open(&store, &ledger).await;
            let at = relane.journal().load(&from).await.unwrap().state.seq;
            store.fail_after(commit, fault);
            interrupted += u32::from(relane.journal().fork(&from, at, &to).await.is_err());

            let relane = open(&store.after_power_cut(), &ledger).await;
            if !relane.journal().has_lane(&to).await.unwrap() {
                relane.journal().fork(&from, at, &to).await.unwrap();
            }
            check_is_sound(&relane).await;
            let fork = relane.lane("fork").unwrap();
            fork.release("ops").await.unwrap();
            assert!(fork.resume().await.unwrap().is_empty() && ledger.lock().is_empty());
        }
    }
    assert!(interrupted > 10);
}
