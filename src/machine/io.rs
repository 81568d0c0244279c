//! What the machine asks of the runtime, and what it hears back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::state::Handle;
use super::{KeyChange, KeyStanding, Notice, WantedKey};
use crate::model::{ModelError, Request, Response};
use crate::policy::Cut;
use crate::record::{
    Bounds, CallId, Capability, Decision, Event, Output, Reason, Ruling, RunId, ScratchEntry, Slot,
    Timestamp, Usage,
};

/// One commit, and what to do once it is stored.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) events: Vec<Event>,
    /// Writes to the calls' memos, steps and checkpoints. `None` deletes the entry.
    pub(crate) scratch: Vec<(CallId, Slot, Option<ScratchEntry>)>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) keys: Vec<KeyChange>,
    pub(crate) spans: Vec<super::Span>,
    pub(crate) effects: Vec<Effect>,
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// A call has one job at a time, and each job ends in exactly one [`Report`].
    Start(Job, Target),
    /// Tells the call's job to stop. It still reports.
    Abort(CallId),
    /// Tells the call's job to stop following its detached attempt, which goes on. It still reports.
    Leave(CallId),
    /// Nothing needs the files of this supervisor any more.
    DiscardSupervisor(Box<str>),
    /// The call's program goes on as a background job, and takes the call's permits along.
    KeepBackgroundJob {
        call: CallId,
        supervisor: Box<str>,
    },
    /// Releases the permits that [`Job::Admit`] took.
    Release(CallId),
    /// The batch is over, and so is its tool context.
    ForgetContext,
    /// A run has one model job at a time. Unless aborted, the job ends in a [`ModelReport`] other than `Text`.
    StartModelJob {
        number: u64,
        run: RunId,
        agent: String,
        model: String,
        job: ModelJob,
    },
    AbortModelJob,
    /// Answers the request for nested calls that an attempt made at this position.
    AnswerNested {
        ticket: Ticket,
        position: u32,
        results: NestedResults,
    },
}

/// Work between batches. None of it has an effect, so it can be dropped or repeated.
#[derive(Debug)]
pub(crate) enum ModelJob {
    /// Read what the run is to add to the system prompt.
    ReadInstructions,
    Sample(Request),
    /// Compact the transcript. The compaction is forced if `target_tokens` is set.
    Compact {
        request: Request,
        target_tokens: Option<u64>,
    },
    /// Put the answer to the stop gates.
    Review {
        request: Request,
        answer: String,
    },
}

#[derive(Debug)]
pub(crate) enum ModelReport {
    Instructions(Result<String, ModelError>),
    /// More of the response's text.
    Text(String),
    /// The response, with a fresh id for each of its calls.
    Responded(Response, Vec<CallId>),
    Failed(ModelError),
    Compacted {
        cut: Result<Cut, ModelError>,
        forced: bool,
    },
    /// The error is a gate's reminder.
    Reviewed(Result<(), String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    /// Run the `before_tool` hooks.
    Prepare,
    /// Find the operator's rules that match the call.
    MatchRules,
    /// Ask the embedder's approver.
    Consult,
    /// Resolve the tool context, and take the permits that lanes share: a process permit if `process`, and the single
    /// quarantine permit if the call is a `suspect` in earlier crashes.
    Admit {
        process: bool,
        suspect: bool,
    },
    /// Find out where the call's effect key stands.
    LookUpKey,
    /// The same, but claim the key if it is free.
    ClaimKey,
    /// Wait until the key's holder has ended, or has begun or ceased to be stalled.
    AwaitKey,
    /// Find out whether the tool's server is up.
    Reach,
    /// Get a name for the next attempt's supervisor.
    Reserve,
    /// Make an attempt, or go on with a detached one.
    Execute,
    /// End the call's surviving processes.
    Sweep,
    /// Wait before probing, since a request of the interrupted attempt may still be on its way.
    Delay(Duration),
    Probe,
    /// Look for a call in doubt with these arguments in the other lanes of the family.
    CheckFamilyForRepeat,
    /// Cancel the call's subagent, and wait for its end.
    CancelSubagent,
}

/// Identifies one job of a call, so that a report from an earlier job is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    pub(crate) call: CallId,
    pub(super) number: u64,
}

/// The call that a job is for.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) ticket: Ticket,
    pub(crate) run: RunId,
    pub(crate) tool: String,
    pub(crate) args: Arc<Value>,
    /// The names of the arguments that are not to be shown.
    pub(crate) redact: Vec<String>,
    pub(crate) attempt: u32,
    pub(crate) traceparent: Option<crate::record::TraceParent>,
    /// For [`Job::CheckFamilyForRepeat`].
    pub(crate) fingerprints: Vec<String>,
    /// For a call that runs a subagent.
    pub(crate) grant: Option<Arc<Grant>>,
    /// Set if the attempt is detached.
    pub(crate) handle: Option<Handle>,
    /// Set if another process began the attempt.
    pub(crate) attaching: Option<Attaching>,
    pub(crate) is_deferred: bool,
    pub(crate) is_background: bool,
    /// Its result is passed on to an MCP client.
    pub(crate) is_relayed: bool,
    /// For a call of a client's own function: the function, and the caller's id for the call.
    pub(crate) function: Option<Box<(Arc<crate::policy::KnownTool>, Option<String>)>>,
    /// For the jobs about an effect key.
    pub(crate) key: Option<Box<WantedKey>>,
}

impl Target {
    /// For showing a call to hooks outside of any job.
    pub(crate) fn without_job(
        call: CallId,
        run: RunId,
        tool: String,
        args: Arc<Value>,
        attempt: u32,
    ) -> Self {
        Self {
            ticket: Ticket { call, number: 0 },
            run,
            tool,
            args,
            redact: Vec::new(),
            traceparent: None,
            attempt,
            fingerprints: Vec::new(),
            grant: None,
            handle: None,
            attaching: None,
            is_deferred: false,
            is_background: false,
            is_relayed: false,
            function: None,
            key: None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Attaching {
    /// When the attempt began.
    pub(crate) since: Timestamp,
    /// Whether to start its program, if that turns out never to have started.
    pub(crate) may_start: bool,
}

/// The most that a subagent may have: what is left to the run that starts it.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) capability: Capability,
    pub(crate) preapproved: bool,
    pub(crate) depth: usize,
    pub(crate) within: Vec<BTreeSet<String>>,
    pub(crate) bounds: Bounds,
    pub(crate) traceparent: Option<crate::record::TraceParent>,
}

/// The results in the order of the request, or why the attempt cannot go on.
pub(crate) type NestedResults = Result<Vec<Arc<Output>>, Refusal>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) message: String,
    pub(crate) is_unknown: bool,
}

#[derive(Debug)]
pub(crate) enum Report {
    /// The newest duplicate in the other lanes of the family, if any.
    FamilyChecked(Option<CallId>),
    /// The subagent has ended, and spent this much.
    SubagentCancelled(Usage),
    Prepared(Preparation),
    RulesMatched(Vec<Ruling>),
    /// `None` leaves the question to a person.
    Consulted(Option<Decision>),
    /// The error says why there is no context.
    Admitted(Result<(), String>),
    /// With the key's digest.
    Key(KeyStanding),
    /// The error says why the tool is away.
    Reached(Result<(), String>),
    /// The supervisor's name, or why there is none.
    Reserved(Result<Box<str>, String>),
    Executed(AttemptEnd),
    /// If not `sure`, some process of the call may still be alive.
    Swept {
        sure: bool,
    },
    Delayed,
    Probed(Finding),
    /// A job other than an attempt stopped because it was aborted.
    Aborted,
}

#[derive(Debug)]
pub(crate) enum Preparation {
    Proceed(Arc<Value>),
    Block(String),
}

#[derive(Debug)]
pub(crate) enum AttemptEnd {
    /// The tool returned a result or an error.
    Returned(Output),
    /// The tool gave no result. `reason` is `None` if the machine aborted the attempt.
    CutShort { reason: Option<Reason>, detail: Option<String>, partial: Option<Output> },
    /// Like `CutShort`, for a function that may still be running.
    OutOfReach { reason: Option<Reason>, detail: Option<String>, partial: Option<Output> },
    /// The tool returned the call's last word, so the call is neither retried nor deferred.
    Concluded(Output),
    /// Its request provably reached nothing. The other side may have asked for a `pause`.
    Undelivered { why: String, pause: Option<Duration> },
    /// The detached attempt goes on without this process.
    Left,
    /// The detached attempt's program never started, and no longer can.
    Withdrawn,
    /// Nothing on this machine knows of the detached attempt.
    NotFound,
}

/// What a probe found out about an attempt that did not reach its end.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Finding {
    /// The effect happened, and this is the call's result.
    Happened(Output),
    /// It did not happen, and no longer can. The call runs again.
    DidNotHappen,
    /// There is no proof either way.
    CannotTell,
    /// There is no proof, because the probe itself failed. The cause is stored for whoever settles the call.
    Failed(String),
}
