//! Effect keys: of all the calls in an account with one tool and key, at most one takes effect.
//!
//! A call *claims* its key in the store just before its intent, and is then the key's *holder*. Only the holder's lane
//! ever changes or removes that claim, in the commit of the outcome or of a resolution.
//!
//! A call that is allowed to repeat an unknown holder makes a claim beside that one's, which may yet turn out to have
//! succeeded. So a key can have several claims, whose digests all start with the key's.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::moves::{CallContext, Move};
use super::results::CallResult;
use super::{Job, Machine};
use crate::error::{Rejection, check_name};
use crate::limits;
use crate::policy::{OnRepeat, ToolSpec};
use crate::record::json::Fingerprint;
use crate::record::{
    CallId, EffectKey, EventKind, Outcome, Output, Reason, Timestamp, Verdict, Wait, redacted,
};

/// Where a call's key stands.
#[derive(Debug, Clone)]
pub(crate) enum KeyStanding {
    Free,
    /// With the digest of the claim.
    Ours(String),
    Unfinished {
        holder: CallId,
        stalled: bool,
    },
    Succeeded {
        holder: CallId,
        fingerprint: String,
        args: Arc<Value>,
        output: Arc<Output>,
    },
    /// Its probe, if it has one, has just been asked again.
    Unknown {
        holder: CallId,
    },
    /// The holder cannot end before this call does.
    Deadlocked {
        holder: CallId,
    },
    Unreadable(String),
}

/// The key that a job is about.
#[derive(Debug, Clone)]
pub(crate) struct WantedKey {
    pub(crate) digest: String,
    /// Of all the call's arguments.
    pub(crate) fingerprint: String,
    /// The unknown holder beside which the key may be claimed.
    pub(crate) overrules: Option<CallId>,
}

/// What a commit does to the claim of one of its lane's calls, if that call still has it.
#[derive(Debug)]
pub(crate) struct KeyChange {
    pub(crate) call: CallId,
    pub(crate) digest: String,
    /// None removes the claim.
    pub(crate) end: Option<KeyEnd>,
}

/// How a holder has ended. It is stored with the claim, so that it outlasts the holder's events.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyEnd {
    Succeeded { output: Arc<Output>, expires: Timestamp },
    Unknown,
}

/// None if the tool has no key. The error names an argument of the key that is missing.
fn digest_of<'a>(tool: &'a ToolSpec, args: &Value) -> Option<Result<String, &'a str>> {
    let value_of = |name: &'a String| match &args[name] {
        Value::Null => Err(name.as_str()),
        value => Ok((name.clone(), value.clone())),
    };
    let values: Result<serde_json::Map<_, _>, _> = tool.key.iter().map(value_of).collect();
    (!tool.key.is_empty()).then(|| values.map(|values| Fingerprint::of_call(&tool.name, &values.into())))
}

pub(super) fn wanted(context: &CallContext) -> Option<Box<WantedKey>> {
    let tool = &context.tool()?.spec;
    let digest = digest_of(tool, context.call.args())?.ok()?;
    let overrules = match context.progress.key {
        Some(KeyStanding::Unknown { holder }) => Some(holder),
        _ => None,
    };
    Some(Box::new(WantedKey {
        digest,
        fingerprint: context.call.fingerprint(&tool.incidental_args),
        overrules,
    }))
}

/// The key for the call's intent.
pub(super) fn claimed(context: &CallContext) -> Option<Box<EffectKey>> {
    let ttl_ms = context.tool()?.spec.key_ttl.as_millis().try_into().unwrap_or(u64::MAX);
    Some(Box::new(EffectKey { digest: context.progress.claimed_key.clone()?, ttl_ms }))
}

/// What the key's holder means for a planned call. None if the call may go on to the other checks.
pub(super) fn screen(context: &CallContext, tool: &ToolSpec) -> Option<Move> {
    let CallContext { rules, call, progress, .. } = *context;
    let not_run = |reason, why: String| Move::Finish(CallResult::not_run(reason, &why));
    if !needs_claim(context, tool) {
        return None;
    }
    if let Err(name) = digest_of(tool, call.args())? {
        return Some(not_run(
            Reason::InvalidArguments,
            format!("it lacks {name:?}, which identifies its effect"),
        ));
    }
    Some(match &progress.key {
        None => Move::Run(Job::LookUpKey),
        Some(KeyStanding::Free | KeyStanding::Ours(_)) => return None,
        &Some(KeyStanding::Unfinished { holder, stalled }) => Move::WaitFor(Wait::Key { holder, stalled }),
        Some(KeyStanding::Succeeded { holder, fingerprint, args, output }) => {
            let result = if *fingerprint == call.fingerprint(&tool.incidental_args) {
                CallResult::returned(Output { usage: None, ..Output::clone(output) })
            } else {
                CallResult::duplicate(*holder, &tool.key, &redacted(args, &call.redact), output)
            };
            Move::Finish(result.for_holder(*holder))
        }
        &Some(KeyStanding::Unknown { holder }) => match tool.on_repeat.unwrap_or(rules.on_repeat) {
            OnRepeat::Allow => return None,
            OnRepeat::Ask if call.repeat_approved_of == Some(holder) => return None,
            OnRepeat::Ask => Move::RequestApproval { repeats: Some(holder) },
            OnRepeat::Refuse => {
                let why = format!(
                    "call {holder} has its key, and its outcome is unknown. A person must resolve that first"
                );
                Move::Finish(CallResult::not_run(Reason::Repeat, &why).for_holder(holder))
            }
        },
        &Some(KeyStanding::Deadlocked { holder }) => {
            let why = format!("call {holder} has its key, and cannot end before this call does");
            Move::Finish(CallResult::not_run(Reason::Duplicate, &why).for_holder(holder))
        }
        Some(KeyStanding::Unreadable(why)) => {
            not_run(Reason::NoContext, format!("its key cannot be checked: {why}"))
        }
    })
}

pub(super) fn needs_claim(context: &CallContext, tool: &ToolSpec) -> bool {
    !tool.key.is_empty() && context.call.key.is_none() && context.progress.claimed_key.is_none()
}

impl Machine {
    pub(super) fn key_found(&mut self, index: usize, standing: KeyStanding) {
        let progress = self.schedule().progress_mut(index);
        if let KeyStanding::Ours(digest) = &standing {
            progress.claimed_key = Some(digest.clone());
        }
        progress.key = Some(standing);
    }

    /// What this event, which is not yet applied, does to a key.
    pub(super) fn key_change_of(&self, event: &EventKind) -> Option<KeyChange> {
        let succeeded = |key: &EffectKey, output| KeyEnd::Succeeded {
            output,
            expires: self.now.plus(Duration::from_millis(key.ttl_ms)),
        };
        let (call, key, end) = match *event {
            EventKind::CallFinished { call, outcome, ref output, .. } => {
                let Some(key) = self.state.call(call)?.1.key.as_deref() else {
                    // It ends between its claim and its intent.
                    let digest =
                        self.schedule.as_ref()?.progress(self.position(call)?).claimed_key.clone()?;
                    return Some(KeyChange { call, digest, end: None });
                };
                let end = match outcome {
                    Outcome::Ok => Some(succeeded(key, self.without_note_on_edits(call, output))),
                    Outcome::Unknown => Some(KeyEnd::Unknown),
                    Outcome::Error | Outcome::NotRun => None,
                };
                (call, key, end)
            }
            EventKind::CallDecided { call, ref decision } if self.state.doubts.is_unknown(call) => {
                let key = self.state.doubts.key_of(call)?;
                let output = || Arc::new(CallResult::resolved(decision).into_output());
                (call, key, (decision.verdict == Verdict::Succeeded).then(|| succeeded(key, output())))
            }
            _ => return None,
        };
        Some(KeyChange { call, digest: key.digest.clone(), end })
    }

    /// Removes the claim of a call that has ended. A person who does so is recorded, with their reason.
    pub(crate) fn release_key(
        &mut self,
        call: CallId,
        digest: String,
        person: Option<(String, String)>,
    ) -> Result<(), Rejection> {
        if self.state.call(call).is_some_and(|(_, call)| !call.is_finished()) {
            return Err(Rejection::Conflict(format!("call {call} has not ended, so it keeps its key")));
        }
        if let Some((by, reason)) = person {
            check_name("the name of whoever decides", &by)?;
            if reason.trim().is_empty() || reason.len() > limits::MESSAGE_CHARS {
                return Err(Rejection::Invalid(format!(
                    "give a reason of 1 to {} bytes",
                    limits::MESSAGE_CHARS
                )));
            }
            self.emit(EventKind::KeyFreed { call, by, reason });
        }
        self.changes.keys.push(KeyChange { call, digest, end: None });
        Ok(())
    }
}
