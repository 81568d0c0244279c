//! What is known of one call.

mod transitions;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::json::Fingerprint;
use crate::record::{
    CallId, Decision, EffectKey, Optional, Outcome, Output, Permission, PlannedCall, Reason, Replay, Ruling,
    Secrets, Timestamp, Verdict, Wait, is_default, redacted,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) caller_id: Option<String>,
    pub(crate) tool: String,
    /// By its caller, or by the person who has edited them.
    issued_args: Arc<Value>,
    /// What its caller issued, if a person has edited that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unedited_args: Option<Arc<Value>>,
    rewritten_args: Option<Arc<Value>>,
    /// The `before_tool` hooks have run, so the arguments are final.
    pub(crate) prepared: bool,
    pub(crate) approved: bool,
    /// A person approved the call as a repeat of any duplicate that was unknown by this event.
    pub(crate) repeat_approved_up_to: u64,
    pub(crate) attempts: u32,
    pub(crate) strikes: u32,
    /// It was under way when a new process took over.
    pub(crate) recovered: bool,
    pub(crate) stage: Stage,
    /// The duplicate that a person let this call repeat. It is checked for duplicates in other lanes of the family.
    pub(crate) repeat_approved_of: Option<CallId>,
    /// For a nested call: its parent, and the position of the parent's request.
    pub(crate) parent: Option<(CallId, u32)>,
    /// A nested call's result, for as long as its parent may ask for it again.
    pub(crate) kept_result: Option<(Outcome, Arc<Output>)>,
    pub(crate) nested: Nested,
    pub(crate) subagent_waits: bool,
    /// The arguments that the repeat guard ignores, as the tool declared them at the last intent.
    pub(super) incidental_args: Vec<String>,
    /// When its last attempt began.
    #[serde(default)]
    pub(crate) started_at: Optional<Timestamp>,
    /// Set while its attempt is detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) handle: Option<Handle>,
    /// Set if its last attempt is deferred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deferral: Option<Deferral>,
    /// A result that has arrived from outside, and is not yet its outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) received: Option<Arc<Output>>,
    /// The effect key that it holds, from its first intent on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<Box<EffectKey>>,
    /// What it waits for, and since when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) wait: Option<Box<(Wait, Timestamp)>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retries: u32,
    /// Why its last attempt failed, while it is planned again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_failure: Option<Box<str>>,
    /// Why an earlier attempt was interrupted, if it was tried again although it may have taken effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) earlier_doubt: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ruling: Option<Arc<Ruling>>,
    /// The names of the arguments that are not to be shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) redact: Vec<String>,
}

/// How another process finds a detached attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Handle {
    /// By the name of its supervisor.
    Supervisor(Box<str>),
    /// By giving this to its tool.
    Tool(Box<str>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deferral {
    pub(crate) deadline: Option<Timestamp>,
    /// The tool has no further part in the attempt.
    pub(crate) handed_over: bool,
}

/// The calls that a call has made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nested {
    pub(crate) requests: BTreeMap<u32, Vec<CallId>>,
    pub(crate) unfinished: usize,
    /// A nested call that is not replay-safe has started, or the call has started a subagent.
    pub(crate) had_effects: bool,
    pub(crate) has_unknown: bool,
    /// The parent's attempt during which a nested call last finished.
    pub(crate) advanced_in: u32,
}

impl Nested {
    pub(crate) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.requests.values().flatten().copied()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Planned,
    AwaitingApproval {
        repeats: Option<CallId>,
        asked_seq: u64,
        since: Timestamp,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<Timestamp>,
    },
    Denied(Decision),
    Running {
        replay: Replay,
        spawns: bool,
    },
    Interrupted(Interruption),
    Finished {
        added_tools: Vec<String>,
        terminate: bool,
    },
}

/// An attempt that did not reach its end, and what has been learnt of it since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interruption {
    pub(crate) reason: Reason,
    pub(crate) detail: Option<String>,
    pub(crate) at: Timestamp,
    /// The tool's replay policy, as stored with the intent.
    pub(crate) replay: Replay,
    pub(crate) spawns: bool,
    pub(crate) probes_started: u32,
    pub(crate) probe_answered: bool,
    pub(crate) probe_error: Option<String>,
    pub(crate) proven_undone: bool,
    pub(crate) held: bool,
    pub(crate) resolution: Option<Decision>,
    /// Its work may go on where relane can neither see nor end it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) elsewhere: bool,
}

impl Interruption {
    pub(crate) fn awaits_resolution(&self) -> bool {
        self.held && self.resolution.is_none()
    }
}

impl Call {
    pub(crate) fn new(planned: &PlannedCall, parent: Option<(CallId, u32)>) -> Self {
        Self {
            parent,
            repeat_approved_of: None,
            kept_result: None,
            nested: Nested::default(),
            subagent_waits: false,
            incidental_args: Vec::new(),
            started_at: Optional(None),
            handle: None,
            deferral: None,
            received: None,
            key: None,
            wait: None,
            retries: 0,
            last_failure: None,
            earlier_doubt: None,
            ruling: None,
            redact: planned.redact.clone(),
            caller_id: planned.id.clone(),
            tool: planned.tool.clone(),
            issued_args: planned.args.clone(),
            unedited_args: None,
            rewritten_args: None,
            prepared: false,
            approved: false,
            repeat_approved_up_to: 0,
            attempts: 0,
            strikes: 0,
            recovered: false,
            stage: Stage::Planned,
        }
    }

    pub(crate) fn args(&self) -> &Arc<Value> {
        self.rewritten_args.as_ref().unwrap_or(&self.issued_args)
    }

    pub(crate) fn shown_args(&self) -> Arc<Value> {
        redacted(self.args(), &self.redact)
    }

    pub(crate) fn is_edited(&self) -> bool {
        self.unedited_args.is_some()
    }

    pub(crate) fn shown_unedited_args(&self) -> Option<Arc<Value>> {
        self.unedited_args.as_ref().map(|args| redacted(args, &self.redact))
    }

    pub(crate) fn secrets(&self) -> Option<Secrets> {
        Secrets::of(self.args(), &self.redact)
    }

    pub(crate) fn approval_deadline(&self) -> Option<Timestamp> {
        if let Stage::AwaitingApproval { deadline, .. } = self.stage { deadline } else { None }
    }

    /// The call's issued and rewritten arguments, and the result details that it keeps for its parent.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Value> {
        let details = self.kept_result.as_ref().and_then(|(_, output)| output.details.as_ref());
        let others = [self.unedited_args.as_deref(), self.rewritten_args.as_deref(), details];
        [&*self.issued_args].into_iter().chain(others.into_iter().flatten())
    }

    pub(crate) fn was_issued_as(&self, planned: &PlannedCall) -> bool {
        self.tool == planned.tool && *self.unedited_args.as_ref().unwrap_or(&self.issued_args) == planned.args
    }

    /// Whether the call only waits for its nested calls or its subagent.
    pub(crate) fn waits_for_others(&self) -> bool {
        self.nested.unfinished > 0 || self.subagent_waits
    }

    /// Hashes of the issued and the rewritten arguments. Both count, or a hook that adds a nonce would hide repeats.
    pub(crate) fn fingerprints(&self, incidental: &[String]) -> impl Iterator<Item = String> {
        [&self.issued_args].into_iter().chain(&self.rewritten_args).map(|args| self.hash_of(args, incidental))
    }

    /// By these a later call repeats this one. A caller that asks again would issue the unedited arguments.
    pub(super) fn fingerprints_in_doubt(&self) -> Vec<String> {
        let unedited = self.unedited_args.iter().map(|args| self.hash_of(args, &self.incidental_args));
        unedited.chain(self.fingerprints(&self.incidental_args)).collect()
    }

    fn hash_of(&self, args: &Value, incidental: &[String]) -> String {
        if !incidental.iter().any(|name| args.get(name).is_some()) {
            return Fingerprint::of_call(&self.tool, args);
        }
        let mut args = args.clone();
        args.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !incidental.contains(name)));
        Fingerprint::of_call(&self.tool, &args)
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished { .. })
    }

    pub(crate) fn needs_a_person(&self) -> bool {
        match &self.stage {
            Stage::AwaitingApproval { .. } => true,
            Stage::Interrupted(interruption) => interruption.awaits_resolution(),
            _ => false,
        }
    }

    /// Whether it is deferred, and its tool has handed the work over.
    pub(crate) fn is_handed_over(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
            && self.deferral.is_some_and(|deferral| deferral.handed_over)
    }

    /// Whether all that it waits for is its result to arrive.
    pub(crate) fn awaits_result(&self) -> bool {
        self.is_handed_over() && self.received.is_none()
    }

    pub(crate) fn waits_for(&self) -> Option<&Wait> {
        self.wait.as_deref().map(|(wait, _)| wait)
    }

    /// Whether it waits for a key whose holder cannot go on by itself.
    pub(crate) fn is_stalled(&self) -> bool {
        self.waits_for().is_some_and(Wait::is_stalled)
    }

    /// A hash of its final arguments, without the incidental ones.
    pub(crate) fn fingerprint(&self, incidental: &[String]) -> String {
        self.fingerprints(incidental).last().unwrap_or_default()
    }

    pub(crate) fn supervisor(&self) -> Option<&str> {
        if let Some(Handle::Supervisor(name)) = &self.handle { Some(name) } else { None }
    }

    /// Whether it has started, has no outcome, and was handed neither over nor to a person.
    pub(crate) fn is_under_way(&self) -> bool {
        match &self.stage {
            Stage::Running { .. } => !self.is_handed_over(),
            Stage::Interrupted(interruption) => !interruption.held,
            _ => false,
        }
    }

    pub(crate) fn waive_approval(&mut self) {
        let is_by_rule = self.ruling.as_ref().is_some_and(|rule| rule.then == Permission::Ask);
        if matches!(self.stage, Stage::AwaitingApproval { repeats: None, .. }) && !is_by_rule {
            self.stage = Stage::Planned;
        }
    }

    pub(super) fn mark_recovered(&mut self) {
        self.recovered |= self.attempts > 0 || self.is_finished();
    }
}
