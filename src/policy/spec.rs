//! The properties that a tool declares.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{OnRepeat, OnUnknown};
use crate::record::{Capability, Reason, Replay, display_as_json_name};

/// What a tool says about itself. One that declares nothing is unsafe and destructive, but not exclusive.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What calls name it by.
    pub name: String,
    /// What the model is told of it.
    pub description: String,
    /// The JSON Schema that its arguments must fit.
    pub parameters: Value,
    /// Whether an interrupted call may simply run again.
    pub replay: Replay,
    /// Which [`Capability`] it needs.
    pub access: Access,
    /// Whether its calls need approval under [`Approval::Destructive`](crate::Approval::Destructive).
    pub destructive: bool,
    /// Whether its calls run alone in their lane, and in source order among exclusive calls.
    pub exclusive: bool,
    /// Whether it is unavailable in a lane until a result there [adds](crate::Output::adding_tool) it.
    pub on_demand: bool,
    /// Whether it starts processes, through [`Invocation::command`](crate::Invocation::command). Its calls
    /// then count against the process limit, and what survives an interruption is ended.
    pub spawns: bool,
    /// How long one attempt may take.
    pub timeout: Option<Duration>,
    /// Whether [`Tool::probe`](crate::Tool::probe) is implemented.
    pub has_probe: bool,
    /// How long after an interruption a request may still be on its way. The probe waits that long.
    pub probe_delay: Duration,
    /// Overrides the executor's setting.
    pub on_unknown: Option<OnUnknown>,
    /// Overrides the executor's setting.
    pub on_repeat: Option<OnRepeat>,
    /// Arguments that do not change what a call does, such as a timeout. The repeat guard ignores them.
    pub incidental_args: Vec<String>,
    /// Whether it only hands the work over. Once it has returned without an error, the call waits for its
    /// [result to arrive](crate::Relane::call_back), until the timeout.
    pub deferred: bool,
    /// The arguments that identify its effect, such as an order's number. Of all the calls in an account that have the
    /// same values for them, at most one takes effect, and the others get its result.
    pub key: Vec<String>,
    /// How long a key lasts after its call has succeeded.
    pub key_ttl: Duration,
    /// Further attempts after a failure, if it is replay-safe or its request was
    /// [not delivered](crate::ToolError::undelivered).
    pub retry: Option<Retry>,
    /// Its effect is a request to another program, which may land after the attempt has ended. So without a
    /// `probe_delay`, its probe's "did not happen" proves nothing.
    pub(crate) needs_probe_delay: bool,
    /// It runs in a client's process.
    pub(crate) is_function: bool,
    /// Whether its calls need approval, whatever the settings say.
    pub(crate) approval: Option<bool>,
    /// Overrides the executor's setting.
    pub(crate) approval_timeout: Option<Duration>,
    /// Why none of its calls can run on this machine.
    pub(crate) unusable: Option<Arc<str>>,
    /// It comes from a server, which may be down.
    pub(crate) may_be_away: bool,
    /// How its MCP server lists it.
    pub(crate) mcp_listing: Option<Arc<Value>>,
    /// Its server was brought along by a gateway, so it is not offered to anyone else.
    pub(crate) only_for_gateway: bool,
    /// Its programs run under a supervisor, which outlives this process.
    pub(crate) detach: bool,
    /// A call with the argument `background: true` starts a background job.
    pub(crate) starts_jobs: bool,
    /// What carries out its detached attempts is ended at a shutdown, so they get the grace that others do.
    pub(crate) ends_at_shutdown: bool,
    /// The tool only waits, so crashes during its calls are not counted against them.
    pub(crate) only_waits: bool,
    /// The operator set its timeout, so a call may ask for less time, but not for more.
    pub(crate) timeout_is_ceiling: bool,
}

impl ToolSpec {
    /// A tool that takes any object, and declares nothing.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters: json!({"type": "object"}),
            replay: Replay::Never,
            access: Access::Execute,
            destructive: true,
            exclusive: false,
            on_demand: false,
            spawns: false,
            timeout: None,
            has_probe: false,
            probe_delay: Duration::ZERO,
            on_unknown: None,
            on_repeat: None,
            incidental_args: Vec::new(),
            deferred: false,
            key: Vec::new(),
            key_ttl: Duration::from_secs(30 * 24 * 60 * 60),
            retry: None,
            needs_probe_delay: false,
            is_function: false,
            approval: None,
            approval_timeout: None,
            unusable: None,
            may_be_away: false,
            mcp_listing: None,
            only_for_gateway: false,
            detach: false,
            starts_jobs: false,
            ends_at_shutdown: false,
            only_waits: false,
            timeout_is_ceiling: false,
        }
    }

    /// Whether its probe's "did not happen" proves nothing after an interruption for this reason. A function's crash
    /// is the end of its process, as a program's is.
    pub(crate) fn lacks_probe_delay(&self, reason: Option<Reason>) -> bool {
        self.needs_probe_delay
            && self.probe_delay.is_zero()
            && !(self.is_function && reason == Some(Reason::Crash))
    }

    pub(crate) fn is_background(&self, args: &Value) -> bool {
        self.starts_jobs && args["background"] == true
    }

    pub(crate) fn is_supervised(&self, args: &Value) -> bool {
        self.detach || self.is_background(args)
    }

    /// The timeout of a call whose arguments have `asked` for one.
    pub(crate) fn timeout_of_call(&self, args: &Value, asked: Option<Duration>) -> Option<Duration> {
        match (asked, self.timeout) {
            // A job is often a server, which the default must not end.
            _ if self.is_background(args) && !self.timeout_is_ceiling => asked,
            (Some(asked), Some(ceiling)) if self.timeout_is_ceiling => Some(asked.min(ceiling)),
            _ => asked.or(self.timeout),
        }
    }
}

/// How often a failed call is tried again, and after what pauses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The most attempts after the first.
    pub max: u32,
    /// The first pause. Each further one is twice as long, up to an hour.
    pub backoff: Duration,
}

impl Retry {
    pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

    /// Up to `max` further attempts, the first after `backoff`.
    pub const fn new(max: u32, backoff: Duration) -> Self {
        Self { max, backoff }
    }

    pub(crate) fn pause_after(self, retries: u32) -> Duration {
        self.backoff.saturating_mul(1 << retries.min(24)).min(Self::LONGEST_PAUSE.max(self.backoff))
    }
}

/// The most that a tool does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Access {
    /// It changes nothing.
    Read,
    /// It changes data, such as files.
    Write,
    /// It runs programs, starts agents, or does anything else.
    #[default]
    Execute,
}

display_as_json_name!(Access);

impl Capability {
    pub(crate) fn allows(self, access: Access) -> bool {
        match access {
            Access::Read => true,
            Access::Write => self >= Self::Plan,
            Access::Execute => self >= Self::Full,
        }
    }
}
