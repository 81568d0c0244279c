//! Approving a call with other arguments. It is then screened again, as if it had been issued with those.

use std::sync::Arc;

use serde_json::Value;

use super::{KeyChange, Machine};
use crate::error::Rejection;
use crate::limits;
use crate::record::{CallId, EventKind, Output, abridge, json, redacted, weight, with_hidden_values};

const ARGUMENT_BYTES_IN_NOTE: usize = 4000;

impl Machine {
    /// Replaces the arguments of a call that awaits approval. Gives the new ones as they may be shown, or None if they
    /// are the same.
    pub(super) fn edit(&mut self, id: CallId, args: &Value) -> Result<Option<Arc<Value>>, Rejection> {
        let (run, call) = self.state.call(id).ok_or(Rejection::NoSuchCall(id))?;
        let refuse = |why: &str| Err(Rejection::Invalid(format!("call {id} cannot be edited so: {why}")));
        if json::size(args).is_none_or(|bytes| bytes > limits::REQUEST_BYTES)
            || weight::of(args) > self.rules.batch_weight
        {
            return refuse("the arguments are too large, or unfit to be stored");
        }
        let args = Arc::new(with_hidden_values(args, call.args(), &call.redact));
        if args == *call.args() {
            return Ok(None);
        } else if run.function.is_some() {
            return refuse("it is a function that its program calls with its own values");
        } else if call.attempts > 0 {
            return refuse("it has had an attempt, under the same idempotency key");
        } else if !args.is_object() {
            return refuse("the arguments are not a JSON object");
        } else if let Some(complaint) =
            self.rules.tools.get(&call.tool).and_then(|tool| tool.complaint(&args))
        {
            return refuse(&complaint);
        }
        let (redact, shown) = (call.redact.clone(), redacted(&args, &call.redact));
        self.emit(EventKind::CallEdited { call: id, args, redact });
        if let Some(index) = self.position(id) {
            let claimed = self.schedule().progress_mut(index).forget_checks();
            self.changes.keys.extend(claimed.map(|digest| KeyChange { call: id, digest, end: None }));
        }
        Ok(Some(shown))
    }

    /// The call's output as the tool gave it, for other calls to be answered with.
    pub(super) fn without_note_on_edits(&self, id: CallId, output: &Arc<Output>) -> Arc<Output> {
        let mut output = output.clone();
        if self.note_on_edits(id).is_some() {
            Arc::make_mut(&mut output).content.remove(0);
        }
        output
    }

    /// What the model is told with a top-level call's result. A nested result goes to a program, which may parse it.
    pub(super) fn note_on_edits(&self, id: CallId) -> Option<String> {
        let (run, top) = self.state.call(id).filter(|(_, call)| call.parent.is_none())?;
        let (batch, mut notes) = (run.batch.as_ref()?, Vec::new());
        let (mut below, mut next) = (Vec::new(), Some(top));
        while let Some(call) = next {
            if call.is_edited() {
                let which =
                    call.parent.map_or("this call".into(), |_| format!("a nested call of {}", call.tool));
                let args = call.shown_args();
                let args = abridge::value(&args, ARGUMENT_BYTES_IN_NOTE).map_or(args, Arc::new);
                notes.push(format!("[A person changed the arguments of {which} to {args}]"));
            }
            below.extend(call.nested.calls().filter_map(|nested| batch.calls.get(&nested)));
            next = below.pop();
        }
        (!notes.is_empty()).then(|| notes.join("\n"))
    }
}
