//! Schemas as providers take them. Arguments are still checked against the original.

use serde_json::{Map, Value, json};

use crate::model::OfferedTool;

const REFUSED_AT_TOP: [&str; 5] = ["allOf", "anyOf", "oneOf", "enum", "not"];

/// Whether the model is shown a looser schema than the tool has.
pub(super) fn is_loosened(tool: &OfferedTool) -> bool {
    REFUSED_AT_TOP.iter().any(|keyword| tool.parameters.get(keyword).is_some())
}

/// The tool's description and schema. What the schema may not say moves to the description.
pub(super) fn adapt(tool: &OfferedTool) -> (String, Value) {
    let mut top = tool.parameters.as_object().cloned().unwrap_or_default();
    let moved: Map<_, _> = REFUSED_AT_TOP.iter().filter_map(|&keyword| top.remove_entry(keyword)).collect();
    top.remove("$schema");
    top.insert("type".into(), "object".into());

    let branches = moved.iter().filter_map(|(_, branches)| branches.as_array()).flatten();
    let mut properties = properties_of(branches.map(|branch| resolve(branch, &tool.parameters)));
    properties.extend(tool.parameters["properties"].as_object().cloned().unwrap_or_default());
    top.insert("properties".into(), properties.into());

    let mut schema = Value::Object(top);
    give_arrays_items(&mut schema);
    if moved.is_empty() {
        return (tool.description.clone(), schema);
    }
    let rule = Value::Object(moved);
    (format!("{}\n\nThe arguments must also match this JSON Schema: {rule}", tool.description), schema)
}

fn resolve<'a>(branch: &'a Value, root: &'a Value) -> &'a Value {
    branch["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)).unwrap_or(branch)
}

/// Every property of any branch, in each of the shapes that it has.
fn properties_of<'a>(branches: impl Iterator<Item = &'a Value>) -> Map<String, Value> {
    let mut shapes = indexmap::IndexMap::<&String, Vec<&Value>>::new();
    for (name, shape) in branches.filter_map(|branch| branch["properties"].as_object()).flatten() {
        let known = shapes.entry(name).or_default();
        if !known.contains(&shape) {
            known.push(shape);
        }
    }
    let merged = |shapes: &[&Value]| match shapes {
        [only] => (*only).clone(),
        several => json!({"anyOf": several}),
    };
    shapes.into_iter().map(|(name, shapes)| (name.clone(), merged(&shapes))).collect()
}

/// OpenAI refuses an array that does not say what it holds.
fn give_arrays_items(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    let is_array =
        |kind: &Value| kind == "array" || kind.as_array().is_some_and(|all| all.contains(&json!("array")));
    if fields.get("type").is_some_and(is_array) {
        fields.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, inner) in fields {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(give_arrays_items)
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(give_arrays_items)
            }
            ("items" | "additionalProperties", one) => give_arrays_items(one),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(parameters: Value) -> (String, Value) {
        adapt(&OfferedTool { name: "t".into(), description: "Does.".into(), parameters })
    }

    #[test]
    fn a_plain_schema_is_unchanged_and_an_open_one_becomes_an_object() {
        let plain = json!({"type": "object", "properties": {"enum": {"enum": [1]}}, "required": ["enum"]});
        assert_eq!(adapted(plain.clone()), ("Does.".into(), plain));
        assert_eq!(adapted(json!(true)).1, json!({"type": "object", "properties": {}}));
    }

    #[test]
    fn alternatives_at_the_top_become_properties_and_a_sentence() {
        let (description, schema) = adapted(json!({
            "oneOf": [{"properties": {"op": {"const": "get"}}}, {"$ref": "#/$defs/put"}],
            "$defs": {"put": {"properties": {"op": {"const": "put"}, "data": {"type": "array"}}}},
        }));
        assert!(schema.get("oneOf").is_none() && description.contains(r#"{"oneOf":["#));
        assert_eq!(
            schema["properties"],
            json!({"op": {"anyOf": [{"const": "get"}, {"const": "put"}]}, "data": {"type": "array", "items": {}}})
        );
    }
}
