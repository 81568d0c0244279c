//! Saying where a TOML file is wrong, and what was probably meant.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::suggestion;
use crate::{Rejection, text_file};

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
}

impl Source<'_> {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        let document = toml::Deserializer::parse(self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            // The line is quoted, since the cause may be an invisible character, or one that looks like the right one.
            let line =
                self.text.lines().nth(text_file::line_at(self.text, span.start) - 1).unwrap_or_default();
            let line: String = line.chars().take(80).collect();
            self.mistake(span, format_args!("not valid TOML: {}, in {line:?}", error.message()))
        })?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let keys = error.path().iter().map(ToString::to_string).filter(|key| !key.starts_with("$__"));
            let (keys, error): (Vec<_>, _) = (keys.collect(), error.into_inner());
            self.mistake(error.span().unwrap_or_default(), explain(&keys, error.message()))
        })
    }

    pub(super) fn mistake(&self, span: Range<usize>, cause: impl Display) -> Rejection {
        Rejection::at(
            format_args!("{}:{}", self.path.display(), text_file::line_at(self.text, span.start)),
            cause,
        )
    }
}

/// Rewords a serde error, whose message names the unknown word and then the known ones, each in backticks.
fn explain(keys: &[String], message: &str) -> String {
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
