//! A record is one byte of format version, then MessagePack with named fields.

use relane_storage::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Raised when an older relane could misread what this one writes. A new optional field does not raise it.
pub(crate) const FORMAT: u8 = 1;

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    encode_sized(record, 256)
}

/// Encodes into a buffer of `about` bytes, since growing it step by step costs as much as the encoding.
pub(crate) fn encode_sized(record: &impl Serialize, about: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(about);
    bytes.push(FORMAT);
    rmp_serde::encode::write_named(&mut bytes, record).expect("records are plain data, written to memory");
    bytes
}

/// `what` names the record in an error.
pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    what: impl std::fmt::Display,
) -> Result<T, StoreError> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => {
            rmp_serde::from_slice(body).map_err(|error| StoreError::Damaged(format!("{what}: {error}")))
        }
        Some((&newer, _)) if newer > FORMAT => {
            Err(StoreError::NewerFormat(format!("relane record format {newer}")))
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
        let refusal = decode::<Decision>(&[FORMAT + 1, 0x80], "a decision");
        assert_eq!(refusal, Err(StoreError::NewerFormat("relane record format 2".into())));
    }
}
