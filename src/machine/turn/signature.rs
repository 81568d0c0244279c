//! A tool in one line, for a model that will call it from a script.

use serde_json::Value;

use crate::policy::ToolSpec;

/// How many levels of a schema are spelled out. Deeper arrays and objects are shown as `table`.
const DEPTH: usize = 3;

/// Such as `multiply(a: number, b: number): Multiply two numbers.`
pub(super) fn signature(tool: &ToolSpec) -> String {
    let properties = tool.parameters["properties"].as_object().into_iter().flatten();
    let notes = properties
        .filter_map(|(name, schema)| Some(format!(" `{name}`: {}", schema["description"].as_str()?)));
    let about = format!("{}{}", tool.description, String::from_iter(notes));
    let about = Vec::from_iter(about.split_whitespace()).join(" ");
    format!(
        "{}({}){}{about}",
        tool.name,
        fields(&tool.parameters, DEPTH),
        if about.is_empty() { "" } else { ": " }
    )
}

/// Lists an object's fields, with the required ones first, in the order of the schema's `required`.
fn fields(schema: &Value, depth: usize) -> String {
    let required: Vec<&str> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let optional =
        schema["properties"].as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
    let names = required
        .iter()
        .map(|&name| (name, ""))
        .chain(optional.filter(|name| !required.contains(name)).map(|name| (name, "?")));
    Vec::from_iter(
        names.map(|(name, mark)| format!("{name}{mark}: {}", type_of(&schema["properties"][name], depth))),
    )
    .join(", ")
}

fn type_of(schema: &Value, depth: usize) -> String {
    let inner = |schema| type_of(schema, depth - 1);
    let named = |name: &Value| match name.as_str() {
        Some("array") if depth > 0 => format!("{}[]", inner(&schema["items"])),
        Some("object") if depth > 0 && schema["properties"].is_object() => {
            format!("{{{}}}", fields(schema, depth - 1))
        }
        Some("array" | "object") => "table".into(),
        name => name.unwrap_or("any").into(),
    };
    let mut choices: Vec<String> =
        match (schema["enum"].as_array(), schema["anyOf"].as_array().or(schema["oneOf"].as_array())) {
            (Some(values), _) => values.iter().map(Value::to_string).collect(),
            (_, Some(schemas)) if depth > 0 => schemas.iter().map(inner).collect(),
            _ => schema["type"]
                .as_array()
                .map_or_else(|| vec![named(&schema["type"])], |names| names.iter().map(named).collect()),
        };
    // A nested schema that allows only null gives an empty string, which is dropped too.
    choices.retain(|choice| !["null", ""].contains(&choice.as_str()));
    choices.join(" | ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn types_are_spelt_out_down_to_a_depth() {
        let wrapped =
            |wrap: fn(Value) -> Value| (0..=DEPTH).fold(json!({"type": "string"}), |inner, _| wrap(inner));
        for (schema, spelt) in [
            (json!({"enum": ["a", 1]}), r#""a" | 1"#),
            (json!({"anyOf": [{"type": "string"}, {"type": "null"}, {"type": "object"}]}), "string | table"),
            (wrapped(|inner| json!({"type": "array", "items": inner})), "table[][][]"),
            (
                wrapped(|inner| json!({"type": "object", "properties": {"a": inner}})),
                "{a?: {a?: {a?: table}}}",
            ),
            (wrapped(|inner| json!({"oneOf": [inner]})), "any"),
        ] {
            assert_eq!(type_of(&schema, DEPTH), spelt);
        }
    }
}
