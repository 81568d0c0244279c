//! Saying where a TOML file is wrong, and what was probably meant.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::error::suggestion;
use crate::{Rejection, text_file};

/// The file is decoded again after each mistake, so their number is limited.
const MOST_MISTAKES: usize = 100;

/// What is wrong with the settings. Reading goes on after a mistake, without the key that has it.
#[derive(Default)]
pub(super) struct Mistakes {
    pub(super) found: Vec<Rejection>,
    /// The kind and name of each table that has a mistake. What follows from that one is not reported.
    flawed_tables: BTreeSet<(String, String)>,
}

impl Mistakes {
    pub(super) fn note<T>(&mut self, result: Result<T, Rejection>) -> Option<T> {
        result.map_err(|mistake| self.found.push(mistake)).ok()
    }

    pub(super) fn note_in_table<T>(
        &mut self,
        source: &Source,
        (kind, name): (&str, &str),
        span: Range<usize>,
        result: Result<T, String>,
    ) -> Option<T> {
        if let Err(cause) = &result
            && self.flawed_tables.insert((kind.into(), name.into()))
        {
            self.found.push(source.mistake(span, format_args!("[{kind}.{name}]: {cause}")));
        }
        result.ok()
    }

    /// The names of the tables of this kind that have a mistake.
    pub(super) fn flawed(&self, kind: &str) -> Vec<String> {
        self.flawed_tables.iter().filter(|(its, _)| its == kind).map(|(_, name)| name.clone()).collect()
    }
}

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
}

impl Source<'_> {
    /// None if the mistakes leave nothing to go on with.
    pub(super) fn parse<T: DeserializeOwned>(&self, mistakes: &mut Mistakes) -> Option<T> {
        let (mut document, mut errors) = DeTable::parse_recoverable(self.text);
        if !errors.is_empty() {
            errors.truncate(MOST_MISTAKES);
            errors
                .dedup_by_key(|error| text_file::line_at(self.text, error.span().unwrap_or_default().start));
            mistakes.found.extend(errors.iter().map(|error| self.invalid_toml(error)));
            return None;
        }
        while mistakes.found.len() < MOST_MISTAKES {
            let error = match serde_path_to_error::deserialize(toml::Deserializer::from(document.clone())) {
                Ok(parsed) => return Some(parsed),
                Err(error) => error,
            };
            let keys = error.path().iter().map(ToString::to_string).filter(|key| !key.starts_with("$__"));
            let (keys, error): (Vec<_>, _) = (keys.collect(), error.into_inner());
            let table = keys.first().map(|kind| (kind.clone(), keys.get(1).cloned().unwrap_or_default()));
            // The field may be missing only because it was removed here.
            let follows = error.message().starts_with("missing field")
                && table.as_ref().is_some_and(|table| mistakes.flawed_tables.contains(table));
            if !follows {
                mistakes.found.push(
                    self.mistake(error.span().unwrap_or_default(), explain::<T>(&keys, error.message())),
                );
            }
            mistakes.flawed_tables.extend(table);
            remove(document.get_mut(), &keys)?;
        }
        None
    }

    fn invalid_toml(&self, error: &toml::de::Error) -> Rejection {
        let span = error.span().unwrap_or_default();
        // The line is quoted, since the cause may be an invisible character, or one that looks like the right one.
        let line = self.text.lines().nth(text_file::line_at(self.text, span.start) - 1).unwrap_or_default();
        let line: String = line.chars().take(80).collect();
        self.mistake(span, format_args!("not valid TOML: {}, in {line:?}", error.message()))
    }

    pub(super) fn mistake(&self, span: Range<usize>, cause: impl Display) -> Rejection {
        Rejection::at(
            format_args!("{}:{}", self.path.display(), text_file::line_at(self.text, span.start)),
            cause,
        )
    }
}

/// Removes the deepest key on this path. None if not even the first is there.
fn remove(table: &mut DeTable, keys: &[String]) -> Option<()> {
    let (key, deeper) = keys.split_first()?;
    let removed_deeper = match table.get_mut(key.as_str())?.get_mut() {
        toml::de::DeValue::Table(inner) => remove(inner, deeper),
        _ => None,
    };
    removed_deeper.or_else(|| table.remove(key.as_str()).map(drop))
}

fn is_top_level<T: DeserializeOwned>(key: &str) -> bool {
    let alone = toml::Table::from_iter([(key.to_owned(), true.into())]);
    !alone.try_into::<T>().is_err_and(|error| error.message().starts_with("unknown field"))
}

/// Rewords a serde error, whose message names the unknown word and then the known ones, each in backticks.
fn explain<T: DeserializeOwned>(keys: &[String], message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let table = keys.split_last().map(|(_, table)| table.join(".")).unwrap_or_default();
    match quoted.next() {
        Some("now") if table == "tools.clock" => {
            r#"a name with a dot needs quotes: [tools."clock.now"]"#.into()
        }
        _ if keys.last().is_some_and(|key| key == "compaction")
            && !message.starts_with("unknown variant") =>
        {
            format!(
                "{}: expected one strategy with its threshold, such as {{ summarize = 60000 }}",
                keys.join(".")
            )
        }
        Some(key) if message.starts_with("unknown field") && is_top_level::<T>(key) => {
            format!(
                "unknown key {key:?} in [{table}]. It belongs at the top of the file, above the first table"
            )
        }
        Some(key) if message.starts_with("unknown field") => {
            let place = if table.is_empty() { table } else { format!(" in [{table}]") };
            format!("unknown key {key:?}{place}{}", suggestion(key, quoted))
        }
        Some(value) if message.starts_with("unknown variant") => {
            let known: Vec<_> = quoted.map(|known| format!("{known:?}")).collect();
            format!("{}: expected {}, found {value:?}", keys.join("."), known.join(" or "))
        }
        _ if message.starts_with("wanted string or table") => {
            format!("{}: expected a word in quotes", keys.join("."))
        }
        _ => format!("{}: {message}", keys.join(".")),
    }
}
