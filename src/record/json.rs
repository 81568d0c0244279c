//! Measuring and comparing JSON values.

use std::collections::BTreeMap;

use serde_json::{Number, Value};

use super::PlannedCall;
use crate::limits;

/// The length of a fingerprint.
const HEX_DIGITS: usize = 32;

/// serde_json reads an object with such a key as something else, so it would not come back from the store.
pub(crate) const RESERVED_KEYS: &str = "$serde_json::private::";

/// Completes "it has …" for a value that has no [`size`].
pub(crate) fn flaw() -> String {
    format!("over {} levels of nesting, or a key that starts with {RESERVED_KEYS:?}", limits::NESTING)
}

/// About how many bytes `value` takes, or `None` if it cannot be stored.
pub(crate) fn size(value: &Value) -> Option<usize> {
    size_within(value, limits::NESTING)
}

pub(crate) fn size_within(value: &Value, depth: usize) -> Option<usize> {
    let inner = |value| size_within(value, depth.checked_sub(1)?);
    let field = |(key, value): (&String, _)| {
        Some(key.len() + inner(value)?).filter(|_| !key.starts_with(RESERVED_KEYS))
    };
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(inner).sum::<Option<usize>>()?,
        Value::Object(fields) => fields.iter().map(field).sum::<Option<usize>>()?,
        _ => 0,
    };
    Some(content + 2)
}

/// Turns numbers such as 2.0 into integers, since JSON Schema accepts them as integers and serde does not.
pub(crate) fn with_whole_numbers(value: &Value) -> Value {
    match value {
        Value::Number(number) => canonical(number).parse::<i64>().map_or_else(|_| value.clone(), Value::from),
        Value::Array(items) => items.iter().map(with_whole_numbers).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), with_whole_numbers(value))).collect()
        }
        _ => value.clone(),
    }
}

/// A hash of JSON values that ignores the order of keys and the spelling of numbers. It is stored, so what
/// it is fed may never change.
#[derive(Default)]
pub(crate) struct Fingerprint(blake3::Hasher);

impl Fingerprint {
    pub(crate) fn of_call(tool: &str, args: &Value) -> String {
        Self::fed_with_call(tool, args).finish()
    }

    /// The same for any order of the calls.
    pub(crate) fn of_batch(calls: &[PlannedCall]) -> String {
        let mut hashes = Vec::from_iter(
            calls.iter().map(|call| Self::fed_with_call(&call.tool, &call.args).0.finalize().to_hex()),
        );
        hashes.sort_unstable();
        Self::default().text(&String::from_iter(hashes.iter().map(|hash| &hash[..HEX_DIGITS]))).finish()
    }

    fn fed_with_call(tool: &str, args: &Value) -> Self {
        let mut hash = Self::default();
        hash.text(tool).value(args);
        hash
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.tagged(b's', text.len());
        self.0.update(text.as_bytes());
        self
    }

    pub(crate) fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.tagged(b'0', 0),
            Value::Bool(flag) => self.tagged(b'b', usize::from(*flag)),
            Value::Number(number) => self.tagged(b'n', 0).text(&canonical(number)),
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter().fold(self.tagged(b'a', items.len()), Self::value),
            Value::Object(fields) if fields.keys().is_sorted() => self.fields(fields.iter()),
            // Any crate in the build can make serde_json keep insertion order.
            Value::Object(fields) => self.fields(BTreeMap::from_iter(fields).into_iter()),
        }
    }

    fn fields<'a>(&mut self, sorted: impl ExactSizeIterator<Item = (&'a String, &'a Value)>) -> &mut Self {
        let start = self.tagged(b'o', sorted.len());
        sorted.fold(start, |hash, (key, value)| hash.text(key).value(value))
    }

    pub(crate) fn finish(&self) -> String {
        self.0.finalize().to_hex()[..HEX_DIGITS].to_owned()
    }

    fn tagged(&mut self, tag: u8, count: usize) -> &mut Self {
        self.0.update(&[tag]).update(&(count as u64).to_be_bytes());
        self
    }
}

/// Spells a number so that `100`, `100.0` and `1e2` are equal.
fn canonical(number: &Number) -> String {
    match number.as_f64() {
        // Adding zero turns -0 into 0.
        Some(float) if number.is_f64() => (float + 0.0).to_string(),
        _ => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(args: &str) -> String {
        Fingerprint::of_call("charge", &serde_json::from_str(args).unwrap())
    }

    #[test]
    fn a_fingerprint_ignores_spelling_and_nothing_else() {
        assert_eq!(of(r#"{"a": 100, "b": [0]}"#), of(r#"{"b": [-0.0], "a": 1e2}"#));
        assert_ne!(of(r#"{"a": 100}"#), of(r#"{"a": "100"}"#));
        assert_ne!(of(r#"[["a"], "b"]"#), of(r#"[["a", "b"]]"#));
        assert_ne!(of("9007199254740993"), of("9007199254740992"));
    }

    #[test]
    fn the_fingerprint_of_a_batch_is_that_of_its_calls_sorted_fingerprints() {
        let planned = |args: &str| {
            let call = format!(r#"{{"call": "{}", "tool": "charge", "args": {args}}}"#, "0".repeat(26));
            serde_json::from_str::<PlannedCall>(&call).unwrap()
        };
        let mut hashes = ["1", "2"].map(of);
        hashes.sort();
        for order in [["1", "2"], ["2", "1"]] {
            let stored = Fingerprint::default().text(&hashes.concat()).finish();
            assert_eq!(Fingerprint::of_batch(&order.map(planned)), stored);
        }
    }

    #[test]
    fn nesting_is_measured_up_to_the_limit() {
        let nested = |depth| (0..depth).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
        assert!(size(&nested(limits::NESTING)).is_some());
        assert_eq!(size(&nested(limits::NESTING + 1)), None);
    }
}
