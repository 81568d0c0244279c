//! What a program declares about one of its functions. `docs/function-protocol.md` has the fields.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{KnownTool, OnRepeat, OnUnknown, Retry, ToolSpec};
use crate::error::Rejection;
use crate::record::{CallId, Replay};

/// Between the label of a call and the id of the first call that had it, if this one takes that one's place.
const IN_PLACE_OF: char = '<';

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declaration {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Option<Value>,
    #[serde(default)]
    replay: Replay,
    #[serde(default)]
    key: Vec<String>,
    key_ttl_ms: Option<u64>,
    #[serde(default)]
    probe: bool,
    probe_delay_ms: Option<u64>,
    timeout_ms: Option<u64>,
    retry: Option<DeclaredRetry>,
    on_unknown: Option<OnUnknown>,
    on_repeat: Option<OnRepeat>,
    approval: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeclaredRetry {
    max: u32,
    backoff_ms: u64,
}

impl ToolSpec {
    /// A function `is_served` if others than its own program call it.
    pub(crate) fn of_function(declaration: &Value, is_served: bool) -> Result<Self, Rejection> {
        let declared = Declaration::deserialize(declaration)
            .map_err(|error| Rejection::Invalid(format!("the function's declaration: {error}")))?;
        let usual = Self::new(declared.name, declared.description);
        Ok(Self {
            parameters: declared.parameters.unwrap_or(usual.parameters.clone()),
            replay: declared.replay,
            key: declared.key,
            key_ttl: declared.key_ttl_ms.map_or(usual.key_ttl, Duration::from_millis),
            has_probe: declared.probe,
            probe_delay: Duration::from_millis(declared.probe_delay_ms.unwrap_or(0)),
            needs_probe_delay: declared.probe_delay_ms.is_none(),
            timeout: declared.timeout_ms.map(Duration::from_millis),
            retry: declared.retry.map(|retry| Retry::new(retry.max, Duration::from_millis(retry.backoff_ms))),
            on_unknown: declared.on_unknown,
            on_repeat: declared.on_repeat,
            approval: declared.approval.or((!is_served).then_some(false)),
            is_function: true,
            may_be_away: is_served,
            ..usual
        })
    }
}

impl KnownTool {
    pub(crate) fn of_function(declaration: &Value) -> Result<Self, Rejection> {
        Self::new(ToolSpec::of_function(declaration, false)?)
    }
}

/// The caller's id for a function's call: its program's *label* for it, and the first call that had that label.
pub(crate) fn labelled(label: &str, first: Option<CallId>) -> String {
    first.map_or(label.into(), |first| format!("{label}{IN_PLACE_OF}{first}"))
}

pub(crate) fn label_in(id: &str) -> (&str, Option<CallId>) {
    let parts = id.rsplit_once(IN_PLACE_OF).and_then(|(label, first)| Some((label, first.parse().ok()?)));
    parts.map_or((id, None), |(label, first)| (label, Some(first)))
}
