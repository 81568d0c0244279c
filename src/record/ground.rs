//! Why recovery treated an interrupted call as it did.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The row of the recovery table by which an interrupted call was treated as it was. It is stored, since the
/// tools may have changed by the time that someone asks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each prints its own explanation")]
pub enum Ground {
    Safe,
    ProbeSaysUndone,
    RetryOrdered,
    Resolved,
    HasProbe,
    RunCutShort,
    TooManyAttempts,
    WouldFailAgain,
    NestedUnknown,
    NotSafe,
    NoLongerSafe,
    ToolMissing,
    InsideStep,
    HadEffects,
    ProcessesMayLive,
    ProbeCannotTell,
    Forked,
    Salvaged,
    OtherNode,
}

/// Completes "because …".
impl fmt::Display for Ground {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Safe => "it is replay-safe, and was when it started",
            Self::ProbeSaysUndone => "its probe found that it had not happened",
            Self::RetryOrdered => "a person said to run it again",
            Self::Resolved => "a person said what became of it",
            Self::HasProbe => "it may not simply run again, and its tool has a probe",
            Self::RunCutShort => "its run was cancelled, or reached a bound",
            Self::TooManyAttempts => "it has been interrupted too often",
            Self::WouldFailAgain => "it is replay-safe, but another attempt would end the same way",
            Self::NestedUnknown => "a call that it made has an unknown outcome",
            Self::NotSafe => "it is not replay-safe, and has no probe",
            Self::NoLongerSafe => "its tool is no longer replay-safe",
            Self::ToolMissing => "its tool is not available",
            Self::InsideStep => "it was inside a step that may not run twice",
            Self::HadEffects => "it had taken steps or made calls that a fresh call would repeat",
            Self::ProcessesMayLive => "some of its processes may still be running",
            Self::ProbeCannotTell => "its probe could not tell",
            Self::OtherNode => "its probe found nothing, but the node that began it may yet finish it",
            Self::Forked => "it belongs to the lane that this was forked from",
            Self::Salvaged => "what became of it may have been lost",
        })
    }
}
