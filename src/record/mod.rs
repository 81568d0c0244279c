//! What is stored. Field and variant names here are the storage format, and much of the JSON interface:
//! a field may be added with a default, and nothing may be renamed.

pub(crate) mod abridge;
mod background;
mod call;
pub(crate) mod codec;
mod event;
mod event_facts;
mod ground;
mod id;
pub(crate) mod json;
mod money;
mod optional;
mod output;
mod redaction;
mod rejection;
mod response;
mod ruling;
mod run;
mod scratch;
mod time;
mod trace;
mod waiting;
pub(crate) mod weight;

pub use self::background::JobEnding;
pub use self::call::{Capability, Decision, Mode, Outcome, PlannedCall, Reason, Replay, SettledBy, Verdict};
pub use self::event::{Event, EventKind};
pub(crate) use self::event_facts::Subject;
pub use self::ground::Ground;
pub use self::id::{CallId, RunId};
pub(crate) use self::id::{DEFAULT_ACCOUNT, LaneName};
pub(crate) use self::money::{NANOS_PER_UNIT, Price, money};
pub(crate) use self::optional::Optional;
pub use self::output::{Content, Output, Usage};
#[cfg(feature = "tools")]
pub(crate) use self::redaction::LEFT_OUT;
pub(crate) use self::redaction::{Secrets, redacted, with_hidden_values};
pub use self::rejection::Rejection;
pub(crate) use self::rejection::{SentRejection, check_account, check_name};
pub use self::response::{Finish, OfferedTool, Opaque, StoredCall, StoredPart};
pub use self::ruling::{Permission, Ruling};
pub use self::run::{
    Bound, Bounds, Charge, Discard, Ending, FailureCause, FailureKind, RunFailure, Source, Task,
};
pub(crate) use self::scratch::{Kept, Scratch, ScratchEntry, Slot, StepResult};
pub use self::time::Timestamp;
pub(crate) use self::trace::TraceParent;
pub use self::waiting::{EffectKey, KeyFreed, Wait};

/// For `skip_serializing_if`: a field at its default takes no space.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name that a plain enum's variant has in JSON.
pub(crate) fn json_name(variant: &impl serde::Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// Makes plain enums print as their JSON names.
macro_rules! display_as_json_name {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&$crate::record::json_name(self))
            }
        }
    )*};
}
pub(crate) use display_as_json_name;
