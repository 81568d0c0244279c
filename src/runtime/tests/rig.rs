//! An executor that can be crashed, and a trace of what it stored and did.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use relane_storage::{Commit, Fence, MemoryStore, Page, Scan, Store};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::journal::Journal;
use crate::record::{LaneName, Slot};
use crate::sync::Lock;
use crate::*;

/// What outlives a crash: the trace, and gates that tools wait at.
#[derive(Clone, Default)]
pub(super) struct World(Arc<Lock<Outside>>);

#[derive(Default)]
struct Outside {
    trace: Vec<String>,
    /// Never cleared, unlike the trace.
    starts: Vec<String>,
    closed_gates: HashMap<String, CancellationToken>,
    labels: HashMap<CallId, String>,
    stored_seq: HashMap<String, u64>,
    stored_scratch: HashMap<String, BTreeSet<String>>,
    published_early: bool,
    reads: usize,
}

impl World {
    pub(super) fn note(&self, what: impl Into<String>) {
        self.0.lock().trace.push(what.into());
    }

    pub(super) fn reads(&self) -> usize {
        self.0.lock().reads
    }

    pub(super) fn close(&self, gates: &[&str]) {
        self.0.lock().closed_gates.extend(gates.iter().map(|&gate| (gate.into(), CancellationToken::new())));
    }

    pub(super) async fn pass(&self, gate: &str) {
        let closed = self.0.lock().closed_gates.get(gate).cloned();
        if let Some(gate) = closed {
            gate.cancelled().await;
        }
    }

    /// A tool that notes its start and runs `body`.
    pub(super) fn tool_with<F>(
        &self,
        name: &str,
        body: impl Fn(World, Invocation) -> F + Send + Sync + 'static,
    ) -> FnTool
    where
        F: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        let world = self.clone();
        tool(name, "", move |_: Value, call: Invocation| {
            let label = world.label(call.id());
            world.note(format!("run {label}"));
            world.0.lock().starts.push(label);
            body(world.clone(), call)
        })
    }

    /// A tool that waits at its call's gate, and gives back its arguments.
    pub(super) fn tool(&self, name: &str) -> FnTool {
        self.tool_with(name, |world, call| async move {
            world.pass(&world.label(call.id())).await;
            Ok(Output::text(call.args().to_string()))
        })
    }

    /// The same, with a checkpoint and a memo stored first.
    pub(super) fn chatty_tool(&self, name: &str) -> FnTool {
        self.tool_with(name, |world, call| async move {
            call.set_memo("reference", "R-1").await?;
            call.checkpoint(Output::text("half done").with_details(json!({"percent": 50})));
            world.pass(&world.label(call.id())).await;
            Ok(Output::text("done"))
        })
    }

    /// The caller's id for the call, or else its tool.
    fn label(&self, call: CallId) -> String {
        self.0.lock().labels[&call].clone()
    }

    fn describe(&self, event: &Event) -> String {
        let labels =
            event.kind.planned().iter().map(|call| (call.call, call.id.clone().unwrap_or(call.tool.clone())));
        self.0.lock().labels.extend(labels);
        let name = serde_json::to_value(event).unwrap()["type"]
            .as_str()
            .unwrap()
            .trim_start_matches("call_")
            .to_owned();
        let label = event.kind.call().map(|call| format!(" {}", self.label(call))).unwrap_or_default();
        format!("{name}{label}{}", if event.recovery { "*" } else { "" })
    }
}

/// Takes time over each commit, waits at the gate "commit", and traces what was stored.
struct Spy {
    inner: MemoryStore,
    world: World,
}

#[async_trait]
impl Store for Spy {
    async fn commit(&self, commit: Commit) -> storage::Result<()> {
        let Ok(lane) = LaneName::new(commit.fence().scope()) else { return self.inner.commit(commit).await };
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.world.pass("commit").await;
        self.inner.commit(commit).await?;

        let journal = Journal::open(Arc::new(self.inner.clone())).await.unwrap();
        let after = self.world.0.lock().stored_seq.get(lane.as_str()).copied().unwrap_or(0);
        let after = after.max(journal.base(&lane).await.unwrap().state.seq);
        let (mut events, mut parts) = (journal.events(&lane, after), Vec::new());
        while let Some(event) = events.next().await.unwrap() {
            parts.push(self.world.describe(&event));
            self.world.0.lock().stored_seq.insert(lane.to_string(), event.seq);
        }
        let slots =
            journal.scratch(&lane).await.unwrap().into_values().flat_map(|scratch| scratch.into_slots());
        let now = BTreeSet::from_iter(slots.map(|slot| match slot {
            Slot::Checkpoint => "checkpoint".into(),
            Slot::Memo(name) | Slot::Step(name) => name,
        }));
        let before =
            self.world.0.lock().stored_scratch.insert(lane.to_string(), now.clone()).unwrap_or_default();
        parts.extend(now.difference(&before).map(|slot| format!("+{slot}")));
        parts.extend(before.difference(&now).map(|slot| format!("-{slot}")));
        self.world.note(format!("[{}]", parts.join(", ")));
        Ok(())
    }

    async fn acquire(&self, scope: &str) -> storage::Result<Fence> {
        self.inner.acquire(scope).await
    }

    async fn release(&self, fence: &Fence) -> storage::Result<()> {
        self.inner.release(fence).await
    }

    async fn get(&self, key: &[u8]) -> storage::Result<Option<Vec<u8>>> {
        self.world.0.lock().reads += 1;
        self.inner.get(key).await
    }

    async fn scan(&self, scan: Scan) -> storage::Result<Page> {
        self.world.0.lock().reads += 1;
        self.inner.scan(scan).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

type Setup = Box<dyn Fn(Builder, &World) -> Builder>;

pub(super) struct Rig {
    pub(super) world: World,
    pub(super) store: MemoryStore,
    pub(super) relane: Relane,
    pub(super) lane: Lane,
    pub(super) setup: Setup,
    seen: Arc<Lock<Vec<Update>>>,
}

impl Rig {
    /// No call needs approval unless `setup` says so.
    pub(super) async fn new(setup: impl Fn(Builder, &World) -> Builder + 'static) -> Self {
        Self::open(World::default(), MemoryStore::new(), Box::new(setup)).await
    }

    pub(super) async fn open(world: World, store: MemoryStore, setup: Setup) -> Self {
        let builder = setup(Relane::builder().approval(Approval::Never), &world);
        let relane = builder.open_store(Spy { inner: store.clone(), world: world.clone() }).await.unwrap();
        let lane = relane.lane("main").unwrap();
        let seen = Arc::<Lock<Vec<Update>>>::default();
        let (mut updates, log, outside) = (
            lane.subscribe(lane.first_event().await.unwrap() - 1).await.unwrap(),
            seen.clone(),
            world.0.clone(),
        );
        tokio::spawn(async move {
            while let Ok(update) = updates.next().await {
                let mut outside = outside.lock();
                let stored = outside.stored_seq.get("main").copied().unwrap_or(0);
                outside.published_early |= matches!(&update, Update::Event(event) if event.seq > stored);
                log.lock().push(update);
            }
        });
        Self { world, store, relane, lane, setup, seen }
    }

    /// Cuts the power, and opens what is left without resuming it. The trace starts afresh.
    pub(super) async fn crash(self) -> Self {
        let Self { world, store, relane, lane, setup, .. } = self;
        let survivor = store.after_power_cut();
        drop((relane, lane));
        store.close().await;
        settle().await;
        world.0.lock().trace.clear();
        Self::open(world, survivor, setup).await
    }

    pub(super) async fn crash_and_resume(self) -> Self {
        let rig = self.crash().await;
        rig.resume().await;
        rig
    }

    pub(super) async fn resume(&self) {
        self.relane.resume().await.unwrap();
        settle().await;
    }

    /// Submits a batch with these gates closed, and lets it get as far as it can.
    pub(super) async fn start(&self, batch: Batch, closed: &[&str]) -> RunId {
        self.world.close(closed);
        let run = self.lane.submit(batch).await.unwrap();
        settle().await;
        run
    }

    pub(super) async fn run(&self, batch: Batch) -> RunReport {
        let report = self.lane.run(batch).await.unwrap();
        settle().await;
        report
    }

    pub(super) async fn open_gate(&self, gate: &str) {
        self.world.0.lock().closed_gates.remove(gate).unwrap().cancel();
        settle().await;
    }

    pub(super) async fn decide(&self, label: &str, verdict: Verdict) -> Result<()> {
        let decided = self.relane.decide(self.id(label), Decision::new(verdict, "ops")).await;
        settle().await;
        decided.map(drop)
    }

    pub(super) async fn report(&self, run: RunId) -> RunReport {
        self.lane.report(run).await.unwrap()
    }

    /// Each call as its outcome and reason, or as its state if it has no outcome.
    pub(super) async fn outcomes(&self, run: RunId) -> Vec<String> {
        outcomes(&self.report(run).await)
    }

    pub(super) fn id(&self, label: &str) -> CallId {
        *self.world.0.lock().labels.iter().find(|(_, known)| *known == label).unwrap().0
    }

    pub(super) async fn stored_bytes(&self) -> usize {
        let page = self.store.scan(Scan::prefix("")).await.unwrap();
        assert!(!page.more);
        page.entries.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    pub(super) fn starts(&self, label: &str) -> usize {
        self.world.0.lock().starts.iter().filter(|started| *started == label).count()
    }

    /// What happened since the last look. A commit is in brackets, and `*` marks recovery.
    pub(super) fn trace(&self) -> Vec<String> {
        let mut outside = self.world.0.lock();
        assert!(!outside.published_early, "an event was published before it was stored");
        std::mem::take(&mut outside.trace)
    }

    /// What a subscriber has received.
    pub(super) fn seen(&self) -> Vec<String> {
        let describe = |update: &Update| match update {
            Update::Event(event) => self.world.describe(event),
            Update::Progress { output, .. } => format!("progress {}", output.to_text()),
        };
        self.seen.lock().iter().map(describe).collect()
    }
}

pub(super) fn outcomes(report: &RunReport) -> Vec<String> {
    let describe = |call: &CallReport| match (call.outcome, call.reason) {
        (Some(outcome), Some(reason)) => format!("{outcome} {reason}"),
        (Some(outcome), None) => outcome.to_string(),
        (None, _) => call.state.to_string(),
    };
    report.results.iter().map(describe).collect()
}

/// The paused clock moves only when every task is idle, so this returns once nothing more can happen soon.
pub(super) async fn settle() {
    tokio::time::sleep(Duration::from_millis(200)).await;
}

/// A call of the tool with that name.
pub(super) fn call(tool: &str) -> Call {
    Call::new(tool, json!({}))
}

/// A call with a label of its own, which is in its arguments too.
pub(super) fn labelled(tool: &str, label: &str) -> Call {
    Call::new(tool, json!({"label": label})).with_id(label)
}

pub(super) fn parallel(tools: &[&str]) -> Batch {
    Batch::parallel(tools.iter().map(|tool| call(tool)))
}

pub(super) fn sequential(tools: &[&str]) -> Batch {
    Batch::sequential(tools.iter().map(|tool| call(tool)))
}
