//! What can be told of any kind of event: its subject, its format, and its weight.

use super::codec::Format;
use super::{Bounds, CallId, EventKind, PlannedCall, Reason, RunId, Task, Usage, weight};

/// What an event is about.
pub(crate) enum Subject {
    Lane,
    Run(RunId),
    Call(CallId),
}

impl EventKind {
    pub(crate) fn subject(&self) -> Subject {
        match *self {
            Self::LaneHeld { .. } | Self::LaneReleased { .. } => Subject::Lane,
            Self::RunSubmitted { run, .. }
            | Self::RunApproved { run }
            | Self::RunDelivered { run, .. }
            | Self::RunCopied { run, .. }
            | Self::RunStarted { run }
            | Self::BatchPlanned { run, .. }
            | Self::BatchResumed { run }
            | Self::BatchEnded { run, .. }
            | Self::CancelRequested { run }
            | Self::SteerReceived { run, .. }
            | Self::MessageAdded { run, .. }
            | Self::ContextSet { run, .. }
            | Self::Compacted { run, .. }
            | Self::SampleStarted { run, .. }
            | Self::TextDelta { run, .. }
            | Self::SampleDiscarded { run, .. }
            | Self::ToolWithheld { run, .. }
            | Self::ImagesWithheld { run }
            | Self::ResponseStored { run, .. }
            | Self::RunCutShort { run, .. }
            | Self::StopRequested { run }
            | Self::RunEnded { run, .. } => Subject::Run(run),
            Self::CallPrepared { call, .. }
            | Self::CallJudged { call, .. }
            | Self::CallEdited { call, .. }
            | Self::ApprovalRequested { call, .. }
            | Self::CallDecided { call, .. }
            | Self::CallStarted { call, .. }
            | Self::CallDetached { call, .. }
            | Self::AttachStarted { call }
            | Self::CallDeferred { call, .. }
            | Self::ResultReceived { call, .. }
            | Self::JobEnded { call, .. }
            | Self::CallWaiting { call, .. }
            | Self::RetryScheduled { call, .. }
            | Self::KeyFreed { call, .. }
            | Self::CallInterrupted { call, .. }
            | Self::ProbeStarted { call }
            | Self::ProbeAnswered { call, .. }
            | Self::CallHeld { call, .. }
            | Self::NestedPlanned { call, .. }
            | Self::SubagentWaiting { call, .. }
            | Self::CallFinished { call, .. }
            | Self::UsageRecorded { call, .. }
            | Self::CallPlaced { call }
            | Self::NoteAdded { call, .. } => Subject::Call(call),
        }
    }

    /// The oldest format whose readers understand this.
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::CallStarted { supervisor: Some(_), .. }
            | Self::CallStarted { deferred: true, .. }
            | Self::CallDetached { .. }
            | Self::AttachStarted { .. }
            | Self::CallDeferred { .. }
            | Self::ResultReceived { .. }
            | Self::JobEnded { .. }
            | Self::CallStarted { key: Some(_), .. }
            | Self::CallFinished { reason: Some(Reason::Duplicate | Reason::ToolAway), .. }
            | Self::CallInterrupted { reason: Reason::Exception, .. }
            | Self::CallWaiting { .. }
            | Self::RetryScheduled { .. }
            | Self::KeyFreed { .. }
            | Self::RunSubmitted { joinable: Some(_), .. }
            | Self::RunSubmitted { function: Some(_), .. }
            | Self::RunDelivered { .. }
            | Self::CallJudged { .. }
            | Self::CallEdited { .. }
            | Self::ApprovalRequested { deadline: Some(_), .. }
            | Self::RunSubmitted {
                task: Some(Task { bounds: Bounds { cost_nanos: Some(_), .. }, .. }),
                ..
            }
            | Self::ResponseStored { usage: Usage { cost_nanos: 1.., .. }, .. }
            | Self::Compacted { usage: Usage { cost_nanos: 1.., .. }, .. }
            | Self::UsageRecorded { usage: Usage { cost_nanos: 1.., .. }, .. }
            | Self::LaneHeld { has_subagents: true, .. }
            | Self::CallInterrupted { elsewhere: true, .. } => Format::V2,
            Self::CallInterrupted { incidental_args, .. } if !incidental_args.is_empty() => Format::V2,
            _ if self.planned().iter().any(|planned| !planned.redact.is_empty()) => Format::V2,
            _ => Format::V1,
        }
    }

    /// The calls that this plans.
    pub(crate) fn planned(&self) -> &[PlannedCall] {
        match self {
            Self::BatchPlanned { calls, .. } | Self::NestedPlanned { calls, .. } => calls,
            _ => &[],
        }
    }

    pub(crate) fn planned_mut(&mut self) -> &mut [PlannedCall] {
        match self {
            Self::BatchPlanned { calls, .. } | Self::NestedPlanned { calls, .. } => calls,
            _ => &mut [],
        }
    }

    /// What a person should know of this, although the run goes on.
    pub(crate) fn warning(&self) -> Option<String> {
        match self {
            Self::ResponseStored { warning, .. } => warning.clone(),
            Self::ToolWithheld { tool, .. } => {
                Some(format!("The provider refuses the tool {tool:?}, so this run goes on without it."))
            }
            Self::ImagesWithheld { .. } => {
                Some("The provider refuses a picture, so those so far are left out.".into())
            }
            _ => None,
        }
    }

    /// The weight of the arguments and details that this brings into its batch.
    pub(crate) fn json_weight(&self) -> usize {
        match self {
            Self::CallPrepared { args: Some(args), .. } | Self::CallEdited { args, .. } => weight::of(args),
            Self::CallFinished { output, .. } => output.details.as_ref().map_or(0, weight::of),
            _ => self.planned().iter().map(|planned| weight::of(&planned.args)).sum(),
        }
    }

    /// The JSON weight, plus the text and pictures of a result.
    pub(crate) fn weight(&self) -> usize {
        self.json_weight()
            + match self {
                Self::CallFinished { output, .. } | Self::ResultReceived { output, .. } => {
                    output.content_bytes()
                }
                _ => 0,
            }
    }

    /// The run that this names. An event about a call names only the call.
    pub fn run(&self) -> Option<RunId> {
        match self.subject() {
            Subject::Run(run) => Some(run),
            _ => None,
        }
    }

    /// The call that this is about, if it is about one.
    pub fn call(&self) -> Option<CallId> {
        match self.subject() {
            Subject::Call(call) => Some(call),
            _ => None,
        }
    }
}
