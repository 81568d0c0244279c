//! Hiding the arguments that `redact` names, and their echoes.

use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use super::{Content, Output};

const REDACTED: &str = "[redacted]";
/// A shorter value would be found in every text.
const SHORTEST_ECHO: usize = 3;

/// The arguments as they may be shown. Those that are no object may hold the named ones anywhere.
pub(crate) fn redacted(args: &Arc<Value>, names: &[String]) -> Arc<Value> {
    match &**args {
        _ if names.is_empty() => args.clone(),
        Value::Object(fields) => {
            let shown = |(name, value): (&String, &Value)| {
                (name.clone(), if names.contains(name) { REDACTED.into() } else { value.clone() })
            };
            Arc::new(Value::Object(fields.iter().map(shown).collect()))
        }
        _ => Arc::new(REDACTED.into()),
    }
}

/// An edit of arguments that were shown redacted, with the `real` value wherever the mark was left in place.
pub(crate) fn with_hidden_values(edited: &Value, real: &Value, names: &[String]) -> Value {
    let mut edited = edited.clone();
    for name in names {
        if let Some((shown, real)) =
            edited.get_mut(name).filter(|shown| *shown == REDACTED).zip(real.get(name))
        {
            shown.clone_from(real);
        }
    }
    edited
}

/// The texts and numbers in a call's redacted arguments, each also as JSON spells it.
#[derive(Debug)]
pub(crate) struct Secrets {
    texts: Vec<String>,
    finder: AhoCorasick,
}

impl Secrets {
    /// None if there is nothing to hide.
    pub(crate) fn of(args: &Value, names: &[String]) -> Option<Self> {
        let (mut texts, mut values) = (BTreeSet::new(), Vec::from_iter(names.iter().map(|name| &args[name])));
        while let Some(value) = values.pop() {
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.values()),
                Value::String(text) => {
                    let quoted = value.to_string();
                    texts.extend([text.clone(), quoted[1..quoted.len() - 1].into()]);
                }
                Value::Number(number) => _ = texts.insert(number.to_string()),
                Value::Null | Value::Bool(_) => {}
            }
        }
        let texts = Vec::from_iter(texts.into_iter().filter(|text| text.len() >= SHORTEST_ECHO));
        texts.first()?;
        Some(Self { finder: finder_of(&texts), texts })
    }

    pub(crate) fn hide_in_text(&self, text: &mut String) {
        *text = replace(&self.finder, text, |_| REDACTED);
    }

    pub(crate) fn hide_in_output(&self, output: &mut Output) {
        for part in &mut output.content {
            if let Content::Text { text } = part {
                self.hide_in_text(text);
            }
        }
        output.details.iter_mut().for_each(|details| rewrite(details, &self.finder, &|_| REDACTED));
        (output.for_model, output.mcp_result) = Default::default();
    }

    /// Each is numbered, since its tool must read a memo back as it wrote it.
    pub(crate) fn hide_in_memo(&self, memo: &mut Value) {
        let marks = self.marks();
        rewrite_texts(memo, &|text| replace(&self.finder, text, |found| &marks[found]));
    }

    pub(crate) fn reveal_in_memo(&self, memo: &mut Value) {
        let finder = finder_of(&self.marks());
        rewrite_texts(memo, &|text| replace(&finder, text, |found| &self.texts[found]));
    }

    fn marks(&self) -> Vec<String> {
        (1..=self.texts.len()).map(|number| format!("[redacted {number}]")).collect()
    }
}

fn finder_of(texts: &[String]) -> AhoCorasick {
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts);
    finder.expect("it has room for far more than a batch's bytes")
}

fn replace<'a>(finder: &AhoCorasick, text: &str, with: impl Fn(usize) -> &'a str) -> String {
    let mut replaced = String::with_capacity(text.len());
    finder.replace_all_with(text, &mut replaced, |found, _, replaced| {
        replaced.push_str(with(found.pattern().as_usize()));
        true
    });
    replaced
}

/// In keys and numbers too.
fn rewrite<'a>(json: &mut Value, finder: &AhoCorasick, with: &impl Fn(usize) -> &'a str) {
    match json {
        Value::String(text) => *text = replace(finder, text, with),
        Value::Number(number) if finder.is_match(&number.to_string()) => *json = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, finder, with)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| rewrite(field, finder, with));
            let renamed =
                std::mem::take(fields).into_iter().map(|(name, it)| (replace(finder, &name, with), it));
            *fields = renamed.collect();
        }
        _ => {}
    }
}

fn rewrite_texts(json: &mut Value, rewritten: &impl Fn(&str) -> String) {
    match json {
        Value::String(text) => *text = rewritten(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_texts(item, rewritten)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite_texts(field, rewritten)),
        _ => {}
    }
}
