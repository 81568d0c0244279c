//! The `[mcp.NAME]` tables, together with the servers of the `mcp_servers` file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::file::{File, Span, Words};
use super::mcp_json::ServersFile;
use super::mistakes::{Mistakes, Source};
use super::variables::Variables;
use super::{Config, ToolContext, headers, set};
use crate::home;
use crate::record::json::Fingerprint;
use crate::tool::mcp::{check_address, prefix, warn_of_absence};
use crate::tools::McpServer;
use crate::{Builder, Opening, Rejection, Tool, Toolset};

const NAME_BYTES: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [mcp.files]")]
pub(super) struct McpTable {
    pub(super) command: Option<Words>,
    pub(super) cwd: Option<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) pass_env: Vec<String>,
    pub(super) url: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) bearer_token_env: Option<String>,
    pub(super) trust_annotations: bool,
    pub(super) startup_timeout: Option<Span>,
    pub(super) timeout: Option<Span>,
    pub(super) disabled: Option<bool>,
    /// Whether `${…}` in the command is expanded. Not for `relane.toml`, where it is left to the command's shell.
    #[serde(skip)]
    pub(super) expands_command: bool,
    #[serde(skip)]
    pub(super) unsupported_transport: Option<String>,
    /// What is wrong with its entry in the `mcp_servers` file.
    #[serde(skip)]
    pub(super) mistake: Option<String>,
}

pub(super) fn may_be_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '-' | '_')
}

impl McpTable {
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        if name.is_empty() || name.len() > NAME_BYTES || !name.chars().all(may_be_in_name) {
            return Err(format!(r#"its name must be 1 to {NAME_BYTES} letters, digits, "-" or "_""#));
        }
        let for_programs = self.cwd.is_some() || !self.env.is_empty() || !self.pass_env.is_empty();
        let for_http = self.bearer_token_env.is_some() || !self.headers.is_empty();
        let is_zero = [self.timeout, self.startup_timeout].iter().flatten().any(|span| span.0.is_zero());
        match (&self.command, &self.url) {
            _ if self.disabled == Some(true) || self.mistake.is_some() => Ok(()),
            (Some(_), Some(_)) => Err("it has both a command and a url".into()),
            (None, None) => Err("it needs a command or a url".into()),
            (Some(_), _) if for_http => Err("headers and bearer_token_env need a url".into()),
            (_, Some(_)) if for_programs => Err("cwd, env and pass_env need a command".into()),
            _ if is_zero => Err("its timeout is zero".into()),
            (_, Some(url)) if !url.contains("${") && self.unsupported_transport.is_none() => {
                check_address(url, &self.headers, &[]).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Merges this table with `listed`, the `mcp_servers` entry of the same name. A table that has a command or a URL
    /// replaces the entry.
    fn over(mut self, mut listed: Self) -> Self {
        if self.command.is_some() || self.url.is_some() {
            return self;
        }
        listed.env.append(&mut self.env);
        listed.headers.append(&mut self.headers);
        set(&mut listed.cwd, self.cwd.map(Some));
        set(&mut listed.disabled, self.disabled.map(Some));
        let Self { pass_env, bearer_token_env, trust_annotations, startup_timeout, timeout, .. } = self;
        Self { pass_env, bearer_token_env, trust_annotations, startup_timeout, timeout, ..listed }
    }

    /// Builds the server. An error depends on the environment or on another client's file, so it disables only this
    /// server.
    fn server(&self, name: &str, folder: &Path, variables: &mut Variables) -> Result<McpServer, String> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        if let Some(transport) = &self.unsupported_transport {
            return Err(format!(
                "its type is {transport:?}, and relane speaks only stdio and streamable HTTP"
            ));
        }
        let mut server = match &self.command {
            Some(Words(words)) if self.expands_command => {
                let words = words.iter().map(|word| variables.expand(&home::expand_word(word)));
                McpServer::stdio(name, words.collect::<Result<Vec<_>, _>>()?)
            }
            Some(Words(words)) => McpServer::stdio(name, words),
            None => McpServer::http(name, variables.expand(self.url.as_deref().unwrap_or_default())?),
        };
        let cwd = self.cwd.as_ref().map(|cwd| variables.expand(cwd)).transpose()?;
        server = server.in_directory(cwd.map_or_else(|| folder.into(), |cwd| folder.join(home::expand(cwd))));
        for name in &self.pass_env {
            server =
                variables.get(name).into_iter().fold(server, |server, value| server.with_env(name, value));
        }
        for (name, value) in &self.env {
            server = server.with_env(name, variables.expand(value)?);
        }
        for (name, value) in headers::expand(&self.headers, self.bearer_token_env.as_deref(), variables)? {
            server = server.with_header(name, value);
        }
        server = self.timeout.iter().fold(server, |server, span| server.with_timeout(span.0));
        server = self.startup_timeout.iter().fold(server, |server, span| server.with_startup_timeout(span.0));
        Ok(server.trusting_annotations(self.trust_annotations))
    }
}

pub(super) struct Servers {
    tables: BTreeMap<String, McpTable>,
    file: Option<ServersFile>,
}

impl Servers {
    pub(super) fn load(
        settings: &mut File,
        source: &Source,
        folder: &Path,
        workspace: &Path,
        digest: &mut Fingerprint,
        mistakes: &mut Mistakes,
    ) -> Self {
        let mut variables = Variables::new(workspace);
        let file = settings.mcp_servers.take().map(|path| {
            let expanded =
                variables.expand(path.get_ref()).map_err(|cause| source.mistake(path.span(), cause))?;
            ServersFile::read(folder.join(home::expand(expanded)))
        });
        let file = file.and_then(|file| mistakes.note(file));
        let mut tables =
            file.as_ref().and_then(|file| mistakes.note(file.tables(folder))).unwrap_or_default();
        for (name, table) in std::mem::take(&mut settings.mcp) {
            let (span, table) =
                (table.span(), table.into_inner().over(tables.remove(&name).unwrap_or_default()));
            mistakes.note_in_table(source, ("mcp", &name), span, table.check(&name));
            tables.insert(name, table);
        }
        // Each server is built here only to learn which variables it depends on.
        for (name, table) in tables.iter().filter(|(_, table)| table.disabled != Some(true)) {
            let _ = table.server(name, folder, &mut variables);
        }
        digest.text(file.as_ref().map_or("", |file| &file.text)).value(&serde_json::json!(variables.read));
        Self { tables, file }
    }

    pub(super) fn file(&self) -> Option<&ServersFile> {
        self.file.as_ref()
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = String> {
        self.tables.keys().map(|name| prefix(name))
    }

    /// The variables that hold the tokens of HTTP servers.
    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        let tables = self.tables.values();
        tables.flat_map(|table| headers::secret_variables(&table.headers, table.bearer_token_env.as_deref()))
    }

    /// The name of the server that has this command. One that nearly has it is a mistake, since its tools' keys and
    /// probes would not apply.
    pub(super) fn with_command(&self, command: &[String]) -> Result<Option<&str>, Rejection> {
        fn gist(words: &[String]) -> Vec<&str> {
            words
                .iter()
                .filter(|word| !word.starts_with('-'))
                .filter_map(|word| word.rsplit('/').next())
                .collect()
        }
        let enabled = self.tables.iter().filter(|(_, table)| table.disabled != Some(true));
        let commands = enabled.filter_map(|(name, table)| Some((name.as_str(), &table.command.as_ref()?.0)));
        match commands
            .clone()
            .find(|(_, words)| *words == command)
            .or(commands.clone().find(|(_, words)| gist(words) == gist(command)))
        {
            Some((name, words)) if words != command => Err(Rejection::Invalid(format!(
                "[mcp.{name}] has nearly this command, {words:?}. Its settings apply only if the two are the same"
            ))),
            found => Ok(found.map(|(name, _)| name)),
        }
    }

    pub(super) fn add_to(&self, builder: Builder, config: &Config, context: &ToolContext) -> Builder {
        self.tables.iter().fold(builder, |builder, (name, table)| {
            let absent = |why| Absent { name: name.clone(), why };
            if table.disabled == Some(true) {
                return builder.toolset(absent(None));
            }
            match table.server(name, &config.folder, &mut Variables::new(&config.workspace)) {
                Ok(server) => config.add_server(builder, name, server, false, context),
                Err(why) => builder.toolset(absent(Some(why))),
            }
        })
    }
}

/// A server that is not started. Agents may still name its tools.
struct Absent {
    name: String,
    /// Why the server is not started. `None` if it is disabled.
    why: Option<String>,
}

#[async_trait::async_trait]
impl Toolset for Absent {
    fn prefix(&self) -> String {
        prefix(&self.name)
    }

    async fn tools(&self, _: &Opening) -> Vec<Arc<dyn Tool>> {
        self.why.iter().for_each(|why| warn_of_absence(&self.name, why));
        Vec::new()
    }
}
