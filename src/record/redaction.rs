//! Hiding the arguments that `redact` names, and their echoes.

use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

use super::{Content, Output};

const REDACTED: &str = "[redacted]";
/// A shorter value would be found in every text.
const SHORTEST_ECHO: usize = 3;
/// The finder takes about 30 bytes for each of these.
const SOUGHT_BYTES: usize = 1 << 20;
/// Follows the number on the line that stands for the middle of a long output.
pub(crate) const LEFT_OUT: &str = " bytes left out";
/// An output has one cut or two. More are only lines that look like one.
const MOST_CUTS: usize = 8;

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
        let (mut texts, mut bytes) =
            (Vec::from_iter(texts.into_iter().filter(|it| it.len() >= SHORTEST_ECHO)), 0);
        texts.sort_by_key(String::len);
        texts.retain(|text| {
            bytes += text.len();
            bytes <= SOUGHT_BYTES
        });
        texts.first()?;
        Some(Self { finder: finder_of(&texts), texts })
    }

    pub(crate) fn hide_in_text(&self, text: &mut String) {
        *text = replace(&self.finder, text, |_| REDACTED);
        let cuts = Vec::from_iter(text.rmatch_indices(LEFT_OUT).map(|(at, _)| at).take(MOST_CUTS));
        cuts.into_iter().for_each(|at| _ = self.hide_around_cut(text, at));
    }

    /// A value that lay across a cut has left its start before the line at `at`, or its end after it.
    fn hide_around_cut(&self, text: &mut String, at: usize) -> Option<()> {
        let (start, end) = (text.get(..at)?.rfind("\n[")?, at + text.get(at..)?.find("]\n")? + 2);
        let longest = |fits: &dyn Fn(&str, &str) -> Option<usize>| {
            let halves = self.texts.iter().flat_map(|it| it.char_indices().map(|(at, _)| it.split_at(at)));
            halves.filter_map(|(first, second)| fits(first, second)).max().filter(|&it| it >= SHORTEST_ECHO)
        };
        let before = longest(&|first, _| text[..start].ends_with(first).then_some(first.len()));
        let after = longest(&|_, second| text[end..].starts_with(second).then_some(second.len()));
        after.inspect(|bytes| text.replace_range(end..end + bytes, REDACTED));
        before.inspect(|bytes| text.replace_range(start - bytes..start, REDACTED));
        Some(())
    }

    pub(crate) fn hide_in_output(&self, output: &mut Output) {
        for part in &mut output.content {
            if let Content::Text { text } = part {
                self.hide_in_text(text);
            }
        }
        output.details.iter_mut().for_each(|details| self.hide_in_json(details));
        (output.for_model, output.mcp_result) = Default::default();
    }

    /// In keys and numbers too.
    fn hide_in_json(&self, json: &mut Value) {
        match json {
            Value::String(text) => self.hide_in_text(text),
            Value::Number(number) if self.finder.is_match(&number.to_string()) => *json = REDACTED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.hide_in_json(field));
                let renamed =
                    |(name, field): (String, _)| (replace(&self.finder, &name, |_| REDACTED), field);
                *fields = std::mem::take(fields).into_iter().map(renamed).collect();
            }
            _ => {}
        }
    }

    /// Each is numbered, since its tool must read a memo back as it wrote it.
    pub(crate) fn hide_in_memo(&self, memo: &mut Value) {
        let marks = self.marks();
        rewrite_texts(memo, &|text| replace(&self.finder, text, |found| &marks[found]));
    }

    /// Each is numbered, so that two names stay two.
    pub(crate) fn hide_in_name(&self, name: &mut String) {
        let marks = self.marks();
        *name = replace(&self.finder, name, |found| &marks[found]);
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
    // The other kinds take far longer to build, and each finder is used once or twice.
    let kind = Some(AhoCorasickKind::NoncontiguousNFA);
    let finder = AhoCorasick::builder().kind(kind).match_kind(MatchKind::LeftmostLongest).build(texts);
    finder.expect("it has room for far more than is sought")
}

fn replace<'a>(finder: &AhoCorasick, text: &str, with: impl Fn(usize) -> &'a str) -> String {
    let mut replaced = String::with_capacity(text.len());
    finder.replace_all_with(text, &mut replaced, |found, _, replaced| {
        replaced.push_str(with(found.pattern().as_usize()));
        true
    });
    replaced
}

fn rewrite_texts(json: &mut Value, rewritten: &impl Fn(&str) -> String) {
    match json {
        Value::String(text) => *text = rewritten(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_texts(item, rewritten)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite_texts(field, rewritten)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_cut_leaves_of_a_value_is_hidden() {
        let secrets = Secrets::of(&json!({"card": "4111é2222"}), &["card".into()]).unwrap();
        let mut text = "4111 paid 4111é\n[90 bytes left out]\n2222 paid 2222".to_owned();
        secrets.hide_in_text(&mut text);
        assert_eq!(text, "4111 paid [redacted]\n[90 bytes left out]\n[redacted] paid 2222");
    }
}
