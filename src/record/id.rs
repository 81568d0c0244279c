//! The ids of runs and calls, and the names of lanes.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use ulid::Ulid;

use super::Timestamp;
use super::{Rejection, check_name};
use crate::limits;

macro_rules! ulid_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Ulid);

        impl $name {
            /// Ids minted together share `at`, by which one index entry finds them all.
            pub(crate) fn mint(at: Timestamp) -> Self {
                Self(Ulid::from_datetime(at.into()))
            }

            pub(crate) fn minted_at(self) -> Timestamp {
                Timestamp::from_millis(self.0.timestamp_ms())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Rejection;

            fn from_str(text: &str) -> Result<Self, Rejection> {
                Ulid::from_string(text).map(Self).map_err(|_| {
                    Rejection::Invalid(format!("{text:?} is not a {} id, which has 26 letters and digits", $what))
                })
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": "^[0-7][0-9A-HJKMNP-TV-Z]{25}$"})
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    serializer.serialize_bytes(&self.0.to_bytes())
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(UlidVisitor).map(Self)
            }
        }
    };
}

ulid_id!(
    /// Names one run. A ULID.
    RunId,
    "run"
);
ulid_id!(
    /// Names one call, on all of its attempts. A ULID, and the tool's idempotency key.
    CallId,
    "call"
);

impl RunId {
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_bytes()
    }

    pub(crate) fn random_byte(self) -> u8 {
        self.0.random() as u8
    }
}

impl CallId {
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_bytes()
    }
}

/// Accepts a ULID as text or as bytes, since serde's tagged enums hide which format is being read.
struct UlidVisitor;

impl de::Visitor<'_> for UlidVisitor {
    type Value = Ulid;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a ULID")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Ulid, E> {
        Ulid::from_string(text).map_err(E::custom)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Ulid, E> {
        bytes.try_into().map(Ulid::from_bytes).map_err(E::custom)
    }
}

const CHILD: &str = "/~";
pub(crate) const DEFAULT_ACCOUNT: &str = "default";

/// A lane's name. It has no control characters, so a zero byte can end it in a key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneName(Arc<str>);

impl LaneName {
    pub(crate) fn new(name: &str) -> Result<Self, Rejection> {
        let lane = Self(name.into());
        // What subagents add to a name does not count against its limit.
        let root = lane.ancestors().take(limits::SUBAGENT_DEPTH).last();
        check_name("the lane's name", root.as_ref().map_or(name, |(root, _)| root.as_str()))?;
        Ok(lane)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The lane of the subagent that this lane's `call` runs.
    pub(crate) fn child(&self, call: CallId) -> Self {
        Self(format!("{self}{CHILD}{call}").into())
    }

    /// For a subagent's lane, the lane and call that run it.
    pub(crate) fn parent(&self) -> Option<(Self, CallId)> {
        let (parent, call) = self.0.rsplit_once(CHILD)?;
        Some((Self(parent.into()), call.parse().ok()?)).filter(|_| !parent.is_empty())
    }

    /// The lane's parent, grandparent and so on, each with the call that runs the subagent.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = (Self, CallId)> {
        std::iter::successors(self.parent(), |(lane, _)| lane.parent())
    }

    pub(crate) fn root(&self) -> Self {
        self.ancestors().last().map_or_else(|| self.clone(), |(root, _)| root)
    }

    /// What the names of its subagents' lanes start with.
    pub(crate) fn descendants(&self) -> String {
        format!("{self}{CHILD}")
    }

    /// What stands for the forgotten lanes of its account, in the usage ledger and as the holder of their keys.
    pub(crate) fn forgotten(&self) -> Self {
        let account = if self.0.starts_with('@') { format!("@{}/", self.account()) } else { String::new() };
        Self(format!("{account}(forgotten)").into())
    }

    /// `@acme/main` belongs to the account `acme`. A lane whose name has no such start is the default account's.
    pub(crate) fn account(&self) -> &str {
        self.0.strip_prefix('@').map_or(DEFAULT_ACCOUNT, |rest| rest.split('/').next().unwrap_or(rest))
    }
}

impl fmt::Display for LaneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
