//! Shortening text and JSON for a list or a notice. The start and the end are kept, since they tell values apart.

use serde_json::Value;

use super::json;

const MOST_FIELDS: usize = 32;

/// None if `text` has at most `bytes`.
pub(crate) fn text(text: &str, bytes: usize) -> Option<String> {
    let left_out = text.len().checked_sub(bytes).filter(|&over| over > 0)?;
    let start = &text[..text.floor_char_boundary(bytes / 2)];
    let end = &text[text.ceil_char_boundary(bytes / 2 + left_out)..];
    Some(format!("{start} … {end}"))
}

/// None if `value` has at most about `bytes`. An object's fields share them, and a long value becomes a text.
pub(crate) fn value(value: &Value, bytes: usize) -> Option<Value> {
    let shortened = |value: &Value, bytes| match value {
        Value::String(whole) => text(whole, bytes),
        other => text(&other.to_string(), bytes),
    };
    match value {
        Value::Object(fields) if fields.len() <= MOST_FIELDS => {
            let is_flat = fields.values().all(|field| !field.is_array() && !field.is_object());
            if json::size(value)? <= bytes && (is_flat || value.to_string().len() <= bytes) {
                return None;
            }
            let share = bytes / fields.len().max(1);
            let field = |(name, field): (&String, &Value)| {
                let name = text(name, share).unwrap_or_else(|| name.clone());
                (name, shortened(field, share).map_or_else(|| field.clone(), Value::from))
            };
            Some(Value::Object(fields.iter().map(field).collect()))
        }
        other => shortened(other, bytes).map(Value::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        assert_eq!(text("abcd", 4), None);
        assert_eq!(text("abcdefgh", 4).unwrap(), "ab … gh");
        assert_eq!(text("aéééééz", 4).unwrap(), "a … z");
    }

    #[test]
    fn one_long_field_leaves_the_others_whole() {
        let args = json!({"order": 4711, "note": "n".repeat(900), "rows": vec![1_000_000; 30]});
        let expected = json!({"order": 4711, "note": "nnnnn … nnnnn", "rows": "[1000 … 0000]"});
        assert_eq!(value(&args, 30), Some(expected));
        assert_eq!(value(&args, 2000), None);
    }
}
