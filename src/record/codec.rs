//! A record is one byte of format version, then MessagePack with named fields.

use relane_storage::StoreError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A record is written in the oldest format that can hold it, so that an older relane refuses only what it would
/// misread. A new optional field needs no new format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    #[default]
    V1 = 1,
    /// Adds what [`EventKind::format`](super::EventKind::format) lists, and forgotten lanes.
    V2 = 2,
}

impl Format {
    pub(crate) const NEWEST: Self = Self::V2;
}

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    encode_as(Format::V1, record)
}

pub(crate) fn encode_as(format: Format, record: &impl Serialize) -> Vec<u8> {
    encode_sized(format, record, 256)
}

/// Encodes into a buffer of `about` bytes, since growing it step by step costs as much as the encoding.
pub(crate) fn encode_sized(format: Format, record: &impl Serialize, about: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(about);
    bytes.push(format as u8);
    rmp_serde::encode::write_named(&mut bytes, record).expect("records are plain data, written to memory");
    bytes
}

/// `what` names the record in an error.
pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    what: impl std::fmt::Display,
) -> Result<T, StoreError> {
    match bytes.split_first() {
        Some((&newer, _)) if newer > Format::NEWEST as u8 => {
            Err(StoreError::NewerFormat(format!("relane record format {newer}")))
        }
        Some((1.., body)) => {
            rmp_serde::from_slice(body).map_err(|error| StoreError::Damaged(format!("{what}: {error}")))
        }
        _ => Err(StoreError::Damaged(format!("{what} has no format version"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::{Decision, Verdict};

    #[test]
    fn a_record_may_gain_and_lack_optional_fields() {
        let bytes = encode(&json!({"verdict": "deny", "by": "ops", "added_later": [1]}));
        assert_eq!(decode(&bytes, "a decision"), Ok(Decision::new(Verdict::Deny, "ops")));
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let refusal = decode::<Decision>(&[Format::NEWEST as u8 + 1, 0x80], "a decision");
        assert_eq!(refusal, Err(StoreError::NewerFormat("relane record format 3".into())));
    }
}
