//! An `mcpServers` file in the format of other MCP clients. They may share the file, so unknown keys are ignored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::FILE_MIB;
use super::file::Words;
use super::mcp::McpTable;
use crate::{Rejection, text_file};

pub(super) struct ServersFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object with "mcpServers""#)]
struct Document {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object with "command" or "url""#)]
struct Entry {
    command: Option<String>,
    args: Option<Vec<Scalar>>,
    env: Option<BTreeMap<String, Option<Scalar>>>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: Option<BTreeMap<String, Option<Scalar>>>,
    #[serde(rename = "type")]
    kind: Option<String>,
    disabled: Option<bool>,
    enabled: Option<bool>,
}

/// A string, number or boolean, as text. People leave the quotes off a port or a flag.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Scalar(String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected a string"),
        }
    }
}

impl ServersFile {
    pub(super) fn read(path: PathBuf) -> Result<Self, Rejection> {
        Ok(Self { text: text_file::read_text(&path, FILE_MIB)?, path })
    }

    /// The file's servers, by name. `folder` is where their programs start.
    pub(super) fn tables(&self, folder: &Path) -> Result<BTreeMap<String, McpTable>, Rejection> {
        // Editors allow comments and trailing commas in this file.
        let document: Document = serde_json_lenient::from_str(&self.text)
            .map_err(|error| Rejection::at(self.path.display(), error))?;
        let mut tables = BTreeMap::new();
        for (given, entry) in document.servers {
            let name = given.replace(|c| !super::mcp::may_be_in_name(c), "_");
            let read = || {
                if tables.contains_key(&name) {
                    return Err(format!("the tools of another are also named {name}__…"));
                }
                let entry: Entry =
                    serde_path_to_error::deserialize(entry).map_err(|error| error.to_string())?;
                let table = entry.into_table(folder);
                table.check(&name).map(|()| table)
            };
            // A bad entry disables only its server: another client may have kinds of entry that we do not know.
            let table = read().unwrap_or_else(|cause| McpTable {
                mistake: Some(format!("{}: server {given:?}: {cause}", self.path.display())),
                ..McpTable::default()
            });
            tables.insert(name, table);
        }
        Ok(tables)
    }
}

impl Entry {
    fn into_table(self, folder: &Path) -> McpTable {
        let pairs = |pairs: Option<BTreeMap<String, Option<Scalar>>>| {
            pairs.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.0))).collect()
        };
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let args: Vec<String> = self.args.into_iter().flatten().map(|arg| arg.0).collect();
        let command = given(self.command).map(|command| {
            // Some clients accept a whole command line in `command`.
            if args.is_empty() && !command.contains(['"', '\'', '$']) && !folder.join(&command).exists() {
                Words(command.split_whitespace().map(Into::into).collect())
            } else {
                Words([command].into_iter().chain(args).collect())
            }
        });
        let is_supported = |kind: &String| kind == "stdio" || kind.to_lowercase().ends_with("http");
        let table = McpTable {
            disabled: Some(self.disabled == Some(true) || self.enabled == Some(false)),
            unsupported_transport: self.kind.filter(|kind| !is_supported(kind)),
            expands_command: true,
            url: given(self.url),
            ..McpTable::default()
        };
        match command {
            Some(_) => McpTable { command, env: pairs(self.env), cwd: self.cwd, ..table },
            None => McpTable { headers: pairs(self.headers), ..table },
        }
    }
}
