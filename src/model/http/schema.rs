//! Schemas as providers take them. Arguments are still checked against the original.

use serde_json::{Map, Value, json};

use crate::model::OfferedTool;

const REFUSED_AT_TOP: [&str; 5] = ["allOf", "anyOf", "oneOf", "enum", "not"];

/// Whether the model is shown a looser schema than the tool has.
pub(super) fn is_loosened(tool: &OfferedTool) -> bool {
    let mut loosened = REFUSED_AT_TOP.iter().any(|keyword| tool.parameters.get(keyword).is_some());
    visit(&mut tool.parameters.clone(), &mut |fields| loosened |= describe_pattern(fields));
    loosened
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
    visit(&mut schema, &mut |fields| {
        give_array_items(fields);
        describe_pattern(fields);
    });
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
fn give_array_items(fields: &mut Map<String, Value>) {
    let is_array =
        |kind: &Value| kind == "array" || kind.as_array().is_some_and(|all| all.contains(&json!("array")));
    if fields.get("type").is_some_and(is_array) {
        fields.entry("items").or_insert_with(|| json!({}));
    }
}

/// Moves a `pattern` with lookaround, which servers cannot compile, into the description. Returns whether it did.
fn describe_pattern(fields: &mut Map<String, Value>) -> bool {
    let looks_around =
        |pattern: &&str| ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|mark| pattern.contains(mark));
    let text = |name| fields.get(name).and_then(Value::as_str);
    let Some(pattern) = text("pattern").filter(looks_around) else { return false };
    let description = format!("{} It must match {pattern}", text("description").unwrap_or_default());
    fields.insert("description".into(), description.trim_start().into());
    fields.remove("pattern").is_some()
}

/// Goes through a schema and all that are inside it.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    let Some(fields) = schema.as_object_mut() else { return };
    change(fields);
    for (keyword, inner) in fields {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit(inner, change))
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(|inner| visit(inner, change))
            }
            ("items" | "additionalProperties" | "propertyNames", one) => visit(one, change),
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
    fn only_a_pattern_that_looks_around_becomes_words() {
        let properties = json!({"a": {"pattern": "^(?!-).+$"}, "b": {"pattern": "^x$"}});
        assert_eq!(
            adapted(json!({"properties": properties})).1["properties"],
            json!({"a": {"description": "It must match ^(?!-).+$"}, "b": {"pattern": "^x$"}})
        );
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
