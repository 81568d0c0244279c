//! Where one call stands, and its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Need;
use crate::journal::DecisionRecord;
use crate::record::{
    CallId, Content, Ground, JobEnding, KeyFreed, Outcome, Output, PlannedCall, Reason, Ruling, SettledBy,
    Timestamp, Usage, Verdict, Wait, display_as_json_name, is_default, redacted, weight,
};

/// Where a call stands, and its result if it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallReport {
    /// Our id for it.
    pub call: CallId,
    /// The caller's own id for it.
    pub id: Option<String>,
    /// Its tool.
    pub tool: String,
    /// Its arguments, after any hook or edit.
    pub args: Arc<Value>,
    /// The arguments that it was issued with, if a person has edited them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_args: Option<Arc<Value>>,
    /// If some are redacted: the arguments in full, and the names of those.
    #[serde(skip)]
    pub(crate) unredacted: Option<Box<(Arc<Value>, Vec<String>)>>,
    /// The operator's rule that decides about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<Ruling>>,
    /// Where it stands.
    pub state: CallState,
    /// How it ended, once it has.
    pub outcome: Option<Outcome>,
    /// Why it did not run, or did not reach its own end.
    pub reason: Option<Reason>,
    /// What the model is told. Before there is an outcome, the last checkpoint.
    pub text: String,
    /// What a model reads of the result, if that is not its text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_for_model: Option<String>,
    /// How often it was started.
    pub attempts: u32,
    /// When it was first started.
    pub started_at: Option<Timestamp>,
    /// When its outcome was stored.
    pub finished_at: Option<Timestamp>,
    /// The result's structured data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    /// The result's parts that are not text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Content>,
    /// Who supplied the outcome, if the tool did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_by: Option<SettledBy>,
    /// What kind of decision it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    /// The call with an unknown outcome that it repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
    /// The decisions on it, oldest first. Resolving an unknown outcome adds one, and changes nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<DecisionRecord>,
    /// The memos of an unfinished or unknown call, and its steps as `step:NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memos: BTreeMap<String, Value>,
    /// The calls that it has made, in the order of its requests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nested: Vec<CallReport>,
    /// Whether its subagent waits for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subagent_waits: bool,
    /// The tokens that it spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// Whether its running attempt outlives relane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detached: bool,
    /// Whether it has handed its work over, and waits for the result to arrive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: bool,
    /// Until when it waits for approval, or for its deferred result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Whether it starts a background job, whose id is the call's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: bool,
    /// How that job ended, once it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_ending: Option<JobEnding>,
    /// The call with the same effect key from which it was answered, or for which it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<CallId>,
    /// What it waits for before its next attempt or probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Wait>,
    /// Why recovery gave it its outcome.
    #[serde(skip)]
    pub(crate) ground: Option<Ground>,
    /// Whether it has claimed an effect key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed_key: bool,
    /// The person who freed its effect key, and their reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_freed: Option<KeyFreed>,
    /// See [`Output::mcp_result`].
    #[serde(skip)]
    pub(crate) mcp_result: Option<Box<str>>,
}

/// Where a call stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallState {
    /// It is stored, and has not started.
    Planned,
    /// It waits for approval.
    AwaitingApproval,
    /// Its intent is stored, so its effect may have happened.
    EffectPending,
    /// Its outcome is stored, and waits for those of earlier calls.
    OutcomeReady,
    /// Its result is in the transcript.
    Completed,
}

display_as_json_name!(CallState);

impl CallReport {
    /// Whether its outcome is unknown, and nobody has resolved that.
    pub fn is_unresolved(&self) -> bool {
        let resolves =
            |record: &DecisionRecord| matches!(record.decision.verdict, Verdict::Succeeded | Verdict::Failed);
        self.outcome == Some(Outcome::Unknown) && !self.decisions.iter().any(resolves)
    }

    /// Whether it has ended as `error`, or was resolved as failed.
    pub(crate) fn has_failed(&self) -> bool {
        self.outcome == Some(Outcome::Error)
            || self.decisions.iter().any(|record| record.decision.verdict == Verdict::Failed)
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.waits_for.as_ref().is_some_and(Wait::is_stalled)
    }

    /// It, and all calls below it, parents first.
    pub(crate) fn with_nested(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.nested.iter().flat_map(Self::with_nested)))
    }

    /// About how much memory its arguments and its result take.
    pub(crate) fn weight(&self) -> usize {
        let texts = self.text.len() + self.text_for_model.as_ref().map_or(0, String::len);
        weight::of(&self.args) + texts + self.details.as_ref().map_or(0, weight::of)
    }

    pub(super) fn planned(planned: PlannedCall) -> Self {
        let PlannedCall { call, id, tool, args, redact } = planned;
        Self {
            call,
            id,
            tool,
            args: redacted(&args, &redact),
            unredacted: (!redact.is_empty()).then(|| Box::new((args, redact))),
            issued_args: None,
            rule: None,
            state: CallState::Planned,
            outcome: None,
            reason: None,
            text: String::new(),
            text_for_model: None,
            attempts: 0,
            started_at: None,
            finished_at: None,
            details: None,
            attachments: Vec::new(),
            settled_by: None,
            needs: None,
            repeats: None,
            decisions: Vec::new(),
            memos: BTreeMap::new(),
            nested: Vec::new(),
            subagent_waits: false,
            usage: Usage::default(),
            detached: false,
            deferred: false,
            deadline: None,
            background: false,
            job_ending: None,
            holder: None,
            waits_for: None,
            ground: None,
            claimed_key: false,
            key_freed: None,
            mcp_result: None,
        }
    }

    pub(super) fn set_output(&mut self, mut output: Output) {
        self.text = output.to_text();
        self.text_for_model = output.shown_otherwise().map(|shown| shown.to_text());
        output.content.retain(|part| !matches!(part, Content::Text { .. }));
        (self.attachments, self.details, self.mcp_result) =
            (output.content, output.details, output.mcp_result);
    }
}
