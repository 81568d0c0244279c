//! The token with which a deferred call's result is delivered, and keeping it out of what is stored.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::record::{CallId, LaneName};

/// Stands for the token in whatever a viewer or a model can read.
const HIDDEN: &str = "[callback-token]";

/// `CALL.ATTEMPT.PROOF`. It is derived from the store's secret, so it needs no record of its own, and any node can
/// check it. The proof covers the lane, so a copy of the lane does not accept it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct CallbackToken {
    pub(crate) call: CallId,
    pub(crate) attempt: u32,
    /// Compares in constant time.
    proof: blake3::Hash,
}

impl CallbackToken {
    pub(crate) fn new(secret: &str, lane: &LaneName, call: CallId, attempt: u32) -> Self {
        let key = blake3::derive_key("relane callback token 1", secret.as_bytes());
        Self { call, attempt, proof: blake3::keyed_hash(&key, format!("{call}.{attempt}.{lane}").as_bytes()) }
    }

    pub(crate) fn hide_in<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        replace_in(value, &self.to_string(), HIDDEN)
    }

    /// For a memo, which its tool must read back as it wrote it.
    pub(super) fn reveal_in<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        replace_in(value, HIDDEN, &self.to_string())
    }
}

fn replace_in<T: Serialize + DeserializeOwned>(value: T, from: &str, to: &str) -> T {
    fn replace(json: &mut Value, from: &str, to: &str) {
        match json {
            Value::String(text) => *text = text.replace(from, to),
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, from, to)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| replace(field, from, to));
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(name, it)| (name.replace(from, to), it))
                    .collect();
            }
            _ => {}
        }
    }
    let replaced = serde_json::to_value(&value).and_then(|mut json| {
        replace(&mut json, from, to);
        serde_json::from_value(json)
    });
    replaced.expect("records are plain data, and only their texts have changed")
}

impl fmt::Display for CallbackToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.call, self.attempt, self.proof)
    }
}

impl FromStr for CallbackToken {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = || {
            let (call, rest) = text.split_once('.')?;
            let (attempt, proof) = rest.split_once('.')?;
            Some(Self {
                call: call.parse().ok()?,
                attempt: attempt.parse().ok()?,
                proof: proof.parse().ok()?,
            })
        };
        parse().ok_or(())
    }
}
