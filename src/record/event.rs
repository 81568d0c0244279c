//! The events of a lane's journal.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CallId, Capability, Charge, Decision, Discard, EffectKey, Ending, Finish, Ground, JobEnding, Mode,
    OfferedTool, Outcome, Output, PlannedCall, Reason, Replay, Ruling, RunId, SettledBy, Source, StoredPart,
    Task, Timestamp, Usage, Wait, is_default, redacted,
};

/// One entry of a lane's journal. Nobody sees it before it is on stable storage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the journal, from 1 and without gaps.
    pub seq: u64,
    /// When it was decided.
    pub at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// Whether it is about work that was picked up after a restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recovery: bool,
}

impl Event {
    /// The event as it may be shown.
    pub(crate) fn redacted(mut self) -> Self {
        for planned in self.kind.planned_mut() {
            planned.args = redacted(&planned.args, &planned.redact);
        }
        if let EventKind::CallEdited { args, redact, .. } = &mut self.kind {
            *args = redacted(args, redact);
        }
        self
    }
}

/// What an [`Event`] says. In JSON the variant is the field `type`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains the fields that do not explain themselves")]
pub enum EventKind {
    /// A run joined the lane's queue. `digest` identifies the content that was submitted under `key`, and
    /// `origin` is the settings file of the command that submitted it. Without a `task` it is one batch.
    /// It is `prepaid` if its account has credit lots, from which it will be paid.
    #[non_exhaustive]
    RunSubmitted {
        run: RunId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        capability: Capability,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<Task>,
        #[serde(default, skip_serializing_if = "is_default")]
        prepaid: bool,
        /// For a request that has no idempotency key: the hash by which a repeat of it joins this run.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        joinable: Option<String>,
        /// Set if its one call is of a function in a client's process: how the client has declared that.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        function: Option<Arc<Value>>,
        /// The caller's place in a W3C trace.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        traceparent: Option<Box<str>>,
    },
    /// A joinable run's result has reached its client, or turns out not to have.
    #[non_exhaustive]
    RunDelivered { run: RunId, delivered: bool },
    /// The run's calls need no approval from here on, unless they repeat an unknown one.
    #[non_exhaustive]
    RunApproved { run: RunId },
    /// The run was imported or forked. What it has spent so far is not charged again, and the rest is `prepaid`
    /// or not by the copy's account.
    #[non_exhaustive]
    RunCopied {
        run: RunId,
        #[serde(default, skip_serializing_if = "is_default")]
        prepaid: bool,
    },
    /// It reached the head of the queue.
    #[non_exhaustive]
    RunStarted { run: RunId },
    /// A message for the model joined the lane's inbox.
    #[non_exhaustive]
    SteerReceived {
        run: RunId,
        text: Arc<str>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
    },
    /// A message entered the transcript.
    #[non_exhaustive]
    MessageAdded {
        run: RunId,
        source: Source,
        text: Arc<str>,
        /// Beside a prompt: what its run adds to the system prompt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        instructions: Option<Arc<str>>,
    },
    /// Requests start with this system prompt and these tools from here on. Signed reasoning is dropped.
    #[non_exhaustive]
    ContextSet { run: RunId, digest: String, system: Arc<str>, tools: Arc<[OfferedTool]> },
    /// A boundary. Requests leave out the messages before event `keep_from`, have `lead` in their place, and
    /// have no results or images from before event `pruned_before`. Signed reasoning is dropped.
    #[non_exhaustive]
    Compacted {
        run: RunId,
        keep_from: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lead: Option<Arc<str>>,
        #[serde(default, skip_serializing_if = "is_default")]
        pruned_before: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        forced: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        usage: Usage,
        /// For each model, the estimated tokens of the longest conversation that it has answered in this lane.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        accepted: BTreeMap<String, u64>,
    },
    /// The named model is about to be asked.
    #[non_exhaustive]
    SampleStarted { run: RunId, model: String },
    /// More of the model's text. It counts only once a `response_stored` follows.
    #[non_exhaustive]
    TextDelta { run: RunId, text: String },
    /// The request has no response, so drop its text. The next is made at `retry_at`, or to the next model
    /// if this is a `fallback`.
    #[non_exhaustive]
    SampleDiscarded {
        run: RunId,
        why: Discard,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_at: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "is_default")]
        fallback: bool,
    },
    /// The provider refused this tool's definition, so the run no longer offers it.
    #[non_exhaustive]
    ToolWithheld { run: RunId, tool: String },
    /// The provider refused a picture, so later requests leave out all that there are so far.
    #[non_exhaustive]
    ImagesWithheld { run: RunId },
    /// The model's response, which is never requested again. If it has calls, `batch_planned` follows in the
    /// same commit, and their results may take `result_bytes` of later requests.
    #[non_exhaustive]
    ResponseStored {
        run: RunId,
        parts: Vec<StoredPart>,
        #[serde(default, skip_serializing_if = "is_default")]
        finish: Finish,
        usage: Usage,
        #[serde(default, skip_serializing_if = "is_default")]
        estimated: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        result_bytes: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        warning: Option<String>,
    },
    /// Calls were issued, in source order. Those of a `truncated` response never run.
    #[non_exhaustive]
    BatchPlanned {
        run: RunId,
        mode: Mode,
        #[serde(default, skip_serializing_if = "is_default")]
        truncated: bool,
        calls: Vec<PlannedCall>,
    },
    /// A new process took over a batch that had calls under way.
    #[non_exhaustive]
    BatchResumed { run: RunId },
    /// The running `call` has made calls of its own, as its request with this `position`.
    #[non_exhaustive]
    NestedPlanned { call: CallId, position: u32, calls: Vec<PlannedCall> },
    /// The call's subagent now waits for a person, or no longer does.
    #[non_exhaustive]
    SubagentWaiting { call: CallId, waiting: bool },
    /// The `before_tool` hooks let the call through, with new `args` if they changed them.
    #[non_exhaustive]
    CallPrepared {
        call: CallId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Arc<Value>>,
    },
    /// This rule decides about the call, or with null none does any more.
    #[non_exhaustive]
    CallJudged { call: CallId, rule: Option<Arc<Ruling>> },
    /// The call waits for approval: by policy, or because it `repeats` a call whose outcome is unknown. It is denied at
    /// its `deadline`.
    #[non_exhaustive]
    ApprovalRequested {
        call: CallId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeats: Option<CallId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Timestamp>,
    },
    /// Someone approved, denied or resolved the call.
    #[non_exhaustive]
    CallDecided {
        call: CallId,
        #[serde(flatten)]
        decision: Decision,
    },
    /// The intent: an attempt starts once this is stored, and may start processes if it `spawns`. Here and
    /// below, `ground` is why an interrupted call was treated so. An attempt that names a `supervisor` is detached,
    /// and with `background` it starts a job. The result of a `deferred` one may arrive until its `deadline`.
    #[non_exhaustive]
    CallStarted {
        call: CallId,
        attempt: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        replay: Replay,
        #[serde(default, skip_serializing_if = "is_default")]
        spawns: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ground: Option<Ground>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        incidental_args: Vec<String>,
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        supervisor: Option<Box<str>>,
        #[serde(default, skip_serializing_if = "is_default")]
        background: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        deferred: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Timestamp>,
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<Box<EffectKey>>,
        /// The client's process that is to run it.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        program: Option<Arc<str>>,
    },
    /// The call waits for this, or with null no longer waits.
    #[non_exhaustive]
    CallWaiting { call: CallId, wait: Option<Wait> },
    /// The attempt failed, and the call is planned again. It was `undelivered` if it provably reached nothing.
    #[non_exhaustive]
    RetryScheduled {
        call: CallId,
        retry_at: Timestamp,
        why: String,
        #[serde(default, skip_serializing_if = "is_default")]
        undelivered: bool,
    },
    /// A person took the effect key from this call, so that the effect can happen again.
    #[non_exhaustive]
    KeyFreed { call: CallId, by: String, reason: String },
    /// The running attempt is detached from here on: its tool can find it again by this `handle`.
    #[non_exhaustive]
    CallDetached { call: CallId, handle: String },
    /// A new process is about to look for the detached attempt, and to go on with it.
    #[non_exhaustive]
    AttachStarted { call: CallId },
    /// The call now waits for its result to arrive. It is `unconfirmed` if its tool was interrupted before it said that
    /// it had handed the work over.
    #[non_exhaustive]
    CallDeferred {
        call: CallId,
        #[serde(default, skip_serializing_if = "is_default")]
        unconfirmed: bool,
    },
    /// The attempt's result arrived from outside.
    #[non_exhaustive]
    ResultReceived {
        call: CallId,
        attempt: u32,
        by: String,
        /// Identifies it, so that a repeat can be told.
        #[doc(hidden)]
        #[schemars(skip)]
        digest: String,
        output: Arc<Output>,
    },
    /// The background job that this call started is over.
    #[non_exhaustive]
    JobEnded { call: CallId, ending: JobEnding },
    /// The attempt did not reach its own end. `strikes` counts such attempts since the last progress. If its work is
    /// `elsewhere`, relane can neither see nor end it.
    #[non_exhaustive]
    CallInterrupted {
        call: CallId,
        reason: Reason,
        strikes: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        elsewhere: bool,
        /// For a salvaged call, whose intent would have named them.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        incidental_args: Vec<String>,
    },
    /// The tool is about to be asked what became of the interrupted attempt.
    #[non_exhaustive]
    ProbeStarted { call: CallId },
    /// The probe's answer. `happened` is null if it could not tell, perhaps because of an `error`.
    #[non_exhaustive]
    ProbeAnswered {
        call: CallId,
        happened: Option<bool>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// The interrupted call waits for a person to say what happened. Here and below, `stopped` says that nothing is left
    /// of its attempt that relane could not end.
    #[non_exhaustive]
    CallHeld {
        call: CallId,
        #[serde(default, skip_serializing_if = "is_default")]
        stopped: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ground: Option<Ground>,
    },
    /// The call has its outcome, and will never run again. An unknown one keeps its `memos`. One that was answered
    /// from another call with its effect key, or refused for it, names that `holder`.
    #[non_exhaustive]
    CallFinished {
        call: CallId,
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settled_by: Option<SettledBy>,
        output: Arc<Output>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        memos: BTreeMap<String, Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        holder: Option<CallId>,
        #[serde(default, skip_serializing_if = "is_default")]
        stopped: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ground: Option<Ground>,
    },
    /// The call spent tokens.
    #[non_exhaustive]
    UsageRecorded { call: CallId, usage: Usage },
    /// The call's result took its place in the transcript, after those of all earlier calls.
    #[non_exhaustive]
    CallPlaced { call: CallId },
    /// A note for the model about an unknown call that was resolved, or a background job that has ended.
    #[non_exhaustive]
    NoteAdded { call: CallId, text: String },
    /// Every result is placed. With `terminate`, all of them asked the agent to end.
    #[non_exhaustive]
    BatchEnded {
        run: RunId,
        #[serde(default, skip_serializing_if = "is_default")]
        terminate: bool,
    },
    /// The run is to start nothing more, and its running calls are to be stopped.
    #[non_exhaustive]
    CancelRequested { run: RunId },
    /// The same, because of a bound or a guard. It will have this `ending`.
    #[non_exhaustive]
    RunCutShort { run: RunId, ending: Ending },
    /// The run is to end once its present turn is over.
    #[non_exhaustive]
    StopRequested { run: RunId },
    /// The run is over. `output` is its answer as JSON, if its agent has an output schema. It has a
    /// `charge` if it spent tokens.
    #[non_exhaustive]
    RunEnded {
        run: RunId,
        ending: Ending,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        charge: Option<Charge>,
    },
    /// The lane is a copy, so its unfinished work may have run elsewhere since. It starts nothing until released,
    /// or until that work is cancelled, unless it is held `even_idle`.
    #[non_exhaustive]
    LaneHeld {
        why: String,
        #[serde(default, skip_serializing_if = "is_default")]
        even_idle: bool,
        /// It has subagents, though it has lost the events that started them.
        #[doc(hidden)]
        #[schemars(skip)]
        #[serde(default, skip_serializing_if = "is_default")]
        has_subagents: bool,
    },
    /// A person lets it go on.
    #[non_exhaustive]
    LaneReleased { by: String },
    /// A person replaced the call's arguments, and approves it in the next event. Those in `redact` are not to be shown.
    #[non_exhaustive]
    CallEdited {
        call: CallId,
        args: Arc<Value>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        redact: Vec<String>,
    },
}
