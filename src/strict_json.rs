//! Parsing JSON without ambiguity. serde_json alone would keep the last of two equal keys, and round a long number.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::Rejection;
use crate::record::json::RESERVED_KEYS;
use crate::record::weight;
use crate::{limits, memory};

pub(crate) fn parse(text: &str) -> Result<Value, Rejection> {
    if text.trim().is_empty() {
        return Err(Rejection::Invalid("it is empty".into()));
    }
    if weight::text_is_over(text.as_bytes(), most_weight()) {
        return Err(too_heavy());
    }
    serde_json::from_str(text).map(|Strict(value)| value).map_err(|error| {
        let (line, column, message) = (error.line(), error.column(), error.to_string());
        let place = format!("line {line}, column {column}");
        match message.trim_end_matches(&format!(" at line {line} column {column}")) {
            "recursion limit exceeded" => {
                Rejection::TooLarge(format!("{place}: nesting must stay under {} levels", limits::NESTING))
            }
            cause if error.is_data() => Rejection::Invalid(format!("{place}: {cause}")),
            cause => Rejection::Invalid(format!(
                "{place}: not valid JSON: {cause}{}",
                found_at(text, line, column)
            )),
        }
    })
}

/// Names the offending character, which may be invisible or look like the right one.
fn found_at(text: &str, line: usize, column: usize) -> String {
    let rest = text.lines().nth(line.saturating_sub(1)).and_then(|line| line.get(column.saturating_sub(1)..));
    match rest.and_then(|rest| rest.chars().next()) {
        Some('/' | '#') => " (JSON has no comments)".into(),
        Some('`') => " (remove the Markdown fence)".into(),
        Some('\'') => " (JSON strings need double quotes)".into(),
        Some(found) if !found.is_ascii() => format!(" (found {found:?}, U+{:04X})", u32::from(found)),
        _ => String::new(),
    }
}

struct Strict(Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StrictVisitor).map(Self)
    }
}

struct StrictVisitor;

impl<'de> Visitor<'de> for StrictVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        if number >= u64::MAX as f64 || number <= i64::MIN as f64 {
            return Err(E::custom("this number is too large to pass on exactly; write it as a string"));
        }
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Strict(value)| value))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format_args!("the key {key:?} appears twice")));
            }
            if key.starts_with(RESERVED_KEYS) {
                return Err(de::Error::custom(format_args!("the key {key:?} is reserved")));
            }
            fields.insert(key, entries.next_value::<Strict>()?.0);
        }
        Ok(fields.into())
    }
}

/// The most that a batch may weigh in this process.
pub(crate) fn most_weight() -> usize {
    limits::BATCH_WEIGHT.min(memory::for_one())
}

pub(crate) fn too_heavy() -> Rejection {
    Rejection::TooLarge(format!(
        "it {}; pass such data as a string, or in a file",
        weight::too_heavy(most_weight())
    ))
}
