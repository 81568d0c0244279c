//! The *weight* of JSON: about how many bytes of memory it takes once it is parsed.
//!
//! That can be 150 times its text, since the smallest object has room for eleven fields. So a limit on text does not
//! bound memory, and what comes from outside is weighed before it is parsed.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub(crate) const VALUE: usize = size_of::<Value>();
/// The overhead of a string, besides its text.
pub(crate) const STRING: usize = 24;
/// The overhead of a non-empty list, besides its items.
pub(crate) const LIST: usize = 112;
/// The overhead of a non-empty object, besides its fields.
pub(crate) const OBJECT: usize = 640;
/// A call in a lane's state, besides its JSON.
pub(crate) const CALL: usize = 1 << 10;
/// The most that a byte of JSON or MessagePack can weigh.
pub(crate) const MOST_PER_BYTE: usize = 400;

/// The weight of a parsed value, which must be within the limit on nesting.
pub(crate) fn of(value: &Value) -> usize {
    up_to_any_mistake(value)
}

/// Whether parsing `text` could take more than `limit`. Text that is no JSON is weighed up to its mistake.
pub(crate) fn text_is_over(text: &[u8], limit: usize) -> bool {
    text.len().saturating_mul(MOST_PER_BYTE) > limit && of_text(text) > limit
}

pub(crate) fn of_text(text: &[u8]) -> usize {
    up_to_any_mistake(&mut serde_json::Deserializer::from_slice(text))
}

/// The weight of `text`, plus that of the JSON in any `arguments` string, as OpenAI's calls have it.
pub(crate) fn with_embedded_json(text: &str) -> usize {
    let embedded = text.match_indices("\"arguments\"").filter_map(|(at, key)| {
        let value = text[at + key.len()..].trim_start().strip_prefix(':')?.trim_start();
        String::deserialize(&mut serde_json::Deserializer::from_str(value)).ok()
    });
    embedded.map(|json| of_text(json.as_bytes())).sum::<usize>() + of_text(text.as_bytes())
}

/// Weighs JSON, MessagePack or a value without keeping any of it. Stops at the first syntax error.
pub(crate) fn up_to_any_mistake<'de>(source: impl Deserializer<'de>) -> usize {
    let mut total = 0;
    // Whoever parses it next reports the mistake.
    let _ = WeightVisitor(&mut total).deserialize(source);
    total
}

/// Completes a sentence about something that weighs more than `limit`.
pub(crate) fn too_heavy(limit: usize) -> String {
    format!("would take over {} MiB of memory once parsed, as it has too many small values", limit >> 20)
}

/// Adds the weight of each visited value to a total.
struct WeightVisitor<'a>(&'a mut usize);

impl WeightVisitor<'_> {
    fn add<E>(self, bytes: usize) -> Result<(), E> {
        *self.0 += VALUE + bytes;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for WeightVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for WeightVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.add(0)
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.add(0)
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.add(0)
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.add(0)
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.add(0)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.add(STRING + text.len())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<(), E> {
        self.add(bytes.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut room = 0;
        while items.next_element_seed(WeightVisitor(self.0))?.is_some() {
            room = LIST;
        }
        self.add(room)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut room = 0;
        while fields.next_key_seed(WeightVisitor(self.0))?.is_some() {
            fields.next_value_seed(WeightVisitor(self.0))?;
            room = OBJECT;
        }
        self.add(room)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_weighs_what_its_value_does_and_small_objects_weigh_most() {
        let rows = Value::from(vec![json!({"a": 1}); 1000]);
        let (text, weight) = (rows.to_string(), of(&rows));
        assert!((700_000..800_000).contains(&weight), "{weight}");
        assert!(text_is_over(text.as_bytes(), weight - 1) && !text_is_over(text.as_bytes(), weight));
        assert!(of(&text.as_str().into()) < text.len() + 100);
    }

    #[test]
    fn what_comes_before_a_mistake_counts() {
        let text = format!("[{} oops", r#"{"a":1},"#.repeat(1000));
        assert!(text_is_over(text.as_bytes(), 500_000));
    }
}
