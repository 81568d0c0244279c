//! What can be asked of a lane. It is plain data, since the lane may be on another node.

use serde::{Deserialize, Serialize};

use crate::journal::Pruning;
use crate::machine::{Delivery, ProbedAgain, Submission};
use crate::record::{CallId, Decision, JobEnding, RunId};

/// Each is answered once its consequences are on stable storage.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Command {
    Submit(Box<Submission>),
    Resume,
    /// Without a run, the oldest unfinished one.
    Cancel(Option<RunId>),
    /// Cancels the runs that were submitted up to this event.
    CancelThrough(u64),
    Stop(Option<RunId>),
    Decide(CallId, Decision),
    /// A decision that names its attempt. A separate variant, so that a 0.1.0 node refuses it rather than ignoring the
    /// attempt.
    DecideAttempt(CallId, Decision),
    /// The same for one that names its request for approval, or has other arguments.
    DecideRequest(CallId, Decision),
    /// With `true`, it is answered only after the next `false`.
    SubagentWaits(CallId, bool),
    Deliver(Box<Delivery>),
    BackgroundJobEnded(CallId, JobEnding),
    /// With `person`, who frees it and why.
    ReleaseKey {
        call: CallId,
        digest: String,
        person: Option<(String, String)>,
    },
    Probed(Box<ProbedAgain>),
    SetDelivered(RunId, bool),
    /// Has the lane's node give it up, unless a program attends it there.
    Yield,
    /// Separates a copied lane's attempts from the original's.
    DisownAttempts,
    Hold(String),
    Release(String),
    Prune(Box<Pruning>),
    /// Erases the lane if it still ends at event `seq`. `claims` has the digests of its effect keys.
    Forget {
        seq: u64,
        claims: Vec<String>,
    },
    /// Answered once the run has ended, or only a command can move it.
    Wait(RunId),
    /// A `Resume` and a `Wait`, between which the lane cannot be dropped.
    Follow(RunId),
}

/// The answer to a command. Each field is set only for the commands that it names.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The run that was submitted, cancelled or stopped, or those that were resumed.
    pub(super) runs: Vec<RunId>,
    /// The first event of a submitted run that has not ended.
    pub(super) first_seq: Option<u64>,
    /// The lane's last event, after a wait.
    pub(super) last_seq: u64,
    /// Whether a release found the lane held.
    pub(super) was_held: bool,
    /// Whether older runs are still to be cancelled.
    #[serde(default)]
    pub(super) has_more: bool,
    /// Why a probe's answer settled nothing.
    #[serde(default)]
    pub(super) unsettled: Option<String>,
}

impl Command {
    /// The oldest variant that has room for all of the decision.
    pub(super) fn deciding(call: CallId, decision: Decision) -> Self {
        match decision {
            Decision { asked: None, args: None, attempt: None, .. } => Self::Decide(call, decision),
            Decision { asked: None, args: None, .. } => Self::DecideAttempt(call, decision),
            _ => Self::DecideRequest(call, decision),
        }
    }

    pub(super) fn starts_work(&self) -> bool {
        matches!(self, Self::Submit(_) | Self::Resume | Self::Follow(_))
    }

    /// Whether the command is safe to send again when it is not known whether it was carried out.
    pub(super) fn is_repeatable(&self) -> bool {
        match self {
            Self::Submit(submission) => submission.key.is_some() || submission.joinable.is_some(),
            Self::Cancel(run) | Self::Stop(run) => run.is_some(),
            Self::Decide(_, decision)
            | Self::DecideAttempt(_, decision)
            | Self::DecideRequest(_, decision) => decision.is_repeatable(),
            _ => true,
        }
    }
}

impl Receipt {
    pub(super) fn of_runs(runs: impl IntoIterator<Item = RunId>) -> Self {
        Self { runs: runs.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn run(&self) -> Option<RunId> {
        self.runs.first().copied()
    }
}
