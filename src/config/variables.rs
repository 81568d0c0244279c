//! `${NAME}` in the settings of a server or a model.

use std::collections::BTreeMap;
use std::path::Path;

/// Variables that are never treated as secrets, because programs need them.
const ORDINARY: [&str; 7] = ["HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "PWD", "USER"];

/// Reads the environment, and remembers what was read.
pub(super) struct Variables<'a> {
    workspace: &'a Path,
    pub(super) read: BTreeMap<String, Option<String>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(workspace: &'a Path) -> Self {
        Self { workspace, read: BTreeMap::new() }
    }

    pub(super) fn get(&mut self, name: &str) -> Option<String> {
        self.read.entry(name.into()).or_insert_with(|| std::env::var(name).ok()).clone()
    }

    /// The names of the variables read so far, except the `ORDINARY` ones.
    pub(super) fn secret_names(&self) -> impl Iterator<Item = String> {
        self.read.keys().filter(|name| !ORDINARY.contains(&name.as_str())).cloned()
    }

    /// Expands `${…}`, also in other clients' spellings. An unset variable without a default is an error, since an
    /// empty value could change a path.
    pub(super) fn expand(&mut self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, name, default, after)) = next_reference(rest) {
            let value = match name {
                "workspaceFolder" => Some(self.workspace.to_string_lossy().into_owned()),
                "userHome" => self.get("HOME"),
                _ => self.get(name),
            };
            let value = value.filter(|value| !value.is_empty() || default.is_none());
            let value =
                value.as_deref().or(default).ok_or_else(|| format!("the variable {name:?} is not set"))?;
            expanded.extend([before, value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

pub(super) fn named_in(text: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(next_reference(text), |(.., after)| next_reference(after)).map(|(_, name, ..)| name)
}

/// Splits at the next `${…}`: the text before it, its name, its default, and the text after it.
fn next_reference(text: &str) -> Option<(&str, &str, Option<&str>, &str)> {
    let (before, rest) = text.split_once("${")?;
    let (inside, after) = rest.split_once('}')?;
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
    Some((before, name.strip_prefix("env:").unwrap_or(name), default, after))
}
