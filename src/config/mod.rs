//! `relane.toml`, and the executor that it describes.

mod agents;
mod executor;
mod file;
mod headers;
mod load;
mod mcp;
mod mcp_json;
mod mistakes;
mod models;
pub(crate) mod operator_token;
mod rules;
mod sandbox;
mod schedules;
pub(crate) mod served;
mod serving;
mod shell;
mod tools;
mod variables;
mod webhook;
mod wrapped;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

pub(crate) use self::executor::ToolContext;
use self::file::File;
pub(crate) use self::file::Span;
use self::mcp::Servers;
pub(crate) use self::schedules::{Schedule, Work};
use self::serving::ServeTable;
pub(crate) use self::serving::{DEFAULT_ADDRESS, NamedToken, Role};
use self::tools::ToolConfig;
use self::variables::Variables;
pub(crate) use self::webhook::WebhookTarget;
pub(crate) use self::wrapped::WrappedServer;
use crate::agent;
use crate::error::suggestion;
use crate::model::Model;
use crate::policy::{self, AGENT, LUA};
use crate::{Rejection, Retention, RunId};

pub(crate) const DEFAULT_FILE: &str = "relane.toml";
const FILE_MIB: usize = 4;
pub(crate) const STARTER: &str = include_str!("../../fixtures/init/relane.toml");

pub(crate) struct Config {
    file: File,
    tools: BTreeMap<String, Arc<ToolConfig>>,
    servers: Servers,
    models: BTreeMap<String, Arc<dyn Model>>,
    prices: BTreeMap<String, crate::record::Price>,
    model_names: BTreeMap<String, (&'static str, String)>,
    rules: Arc<rules::RuleSet>,
    schedules: BTreeMap<String, Schedule>,
    /// The environment variables that the models' headers are made from.
    header_variables: Vec<String>,
    /// The file's folder, to which its paths are relative.
    folder: PathBuf,
    workspace: PathBuf,
    /// The file's absolute path, even if there is no such file.
    origin: PathBuf,
    had_file: bool,
    /// Whether the file was named with `--config`.
    pub(crate) was_asked_for: bool,
    /// A hash of the text of the file and of its `mcp_servers` file, whatever their paths.
    pub(crate) text_digest: String,
    /// A hash of the settings and the variables they use. Equal for two commands only if their tools would run alike.
    pub(crate) digest: String,
}

impl Config {
    /// The settings in which this differs from `earlier`, and which a reload cannot change.
    pub(crate) fn needing_restart_since(&self, earlier: &Self) -> Vec<String> {
        let differences = [
            ("lease", self.lease() != earlier.lease()),
            ("max_processes", self.file.max_processes != earlier.file.max_processes),
            ("serve.listen", self.serving().listen != earlier.serving().listen),
        ];
        differences.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key.into()).collect()
    }

    /// What is no mistake in the file, but would fail in this environment.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_found = |program: &String| match program.contains('/') {
            true => self.folder.join(program).is_file(),
            false => {
                program == "relane"
                    || std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
            }
        };
        let programs =
            self.tools.iter().flat_map(|(name, tool)| tool.programs().map(move |program| (name, program)));
        let programs = programs.filter(|(_, program)| !is_found(program));
        let models = self
            .models
            .iter()
            .filter_map(|(name, model)| Some(format!("[models.{name}]: {}", model.unusable()?)));
        let addresses = self.tools.iter().filter_map(|(name, tool)| {
            Some(format!("[tools.{name}]: {}", tool.why_unusable(&mut Variables::new(&self.workspace))?))
        });
        let callbacks =
            self.serving().callback_warning().filter(|_| self.tools.values().any(|tool| tool.is_deferred()));
        programs
            .map(|(name, program)| format!("[tools.{name}]: there is no program {program:?}"))
            .chain(addresses)
            .chain(models)
            .chain(self.webhook().err().map(|mistake| mistake.to_string()))
            .chain(callbacks.map(|warning| format!("[serve]: {warning}")))
            .chain(
                self.has_own_job_tool()
                    .then(|| "[tools.job]: with this name taken, bash starts no background jobs".into()),
            )
            .collect()
    }

    /// What names a tool or an argument that does not exist. `schemas` has each tool's parameters. The tools that an
    /// MCP server may have once it is up count too.
    pub(crate) fn unknown_names(&self, schemas: &BTreeMap<String, Value>) -> Vec<String> {
        let silent = self.servers.prefixes().filter(|it| !schemas.keys().any(|tool| tool.starts_with(it)));
        let tools = Vec::from_iter(silent.map(|prefix| prefix + "*").chain(schemas.keys().cloned()));
        let arguments = self.tools.iter().filter_map(|(name, tool)| {
            Some(format!("[tools.{name}]: {}", tool.unknown_argument(schemas.get(name)?)?))
        });
        let scheduled = self.schedules.iter().filter_map(|(name, schedule)| {
            let Work::Batch(batch) = &schedule.work else { return None };
            let missing = batch.tools().find(|used| !tools.iter().any(|tool| policy::matches(tool, used)))?;
            Some(format!("[schedules.{name}]: there is no tool {missing:?}"))
        });
        let mistakes = self.rules.naming_none_of(&tools).into_iter().chain(arguments).chain(scheduled);
        mistakes.map(|why| Rejection::at(self.origin.display(), why).to_string()).collect()
    }

    /// Whether the settings ask for approvals in so many words. `own_name` is a wrapped server's name for the tool.
    pub(crate) fn asks_for_approval(&self, tool: &str, own_name: &str) -> bool {
        let may_call_others = [LUA, AGENT].contains(&tool);
        self.file.approval.is_some()
            || self.table_of(tool, own_name).is_some_and(|table| table.is_called_destructive())
            || (may_call_others && self.tools.values().any(|table| table.is_called_destructive()))
    }

    pub(crate) fn calls_exclusive(&self, tool: &str, own_name: &str) -> bool {
        self.table_of(tool, own_name).is_some_and(|table| table.is_called_exclusive())
    }

    fn table_of(&self, tool: &str, own_name: &str) -> Option<&Arc<ToolConfig>> {
        self.tools.get(tool).or(self.tools.get(own_name).filter(|table| table.kind == tools::Kind::Wrapped))
    }

    /// The name of the `[mcp.NAME]` table that has this command.
    pub(crate) fn server_with_command(&self, command: &[String]) -> Result<Option<&str>, Rejection> {
        self.servers.with_command(command)
    }

    pub(crate) fn serving(&self) -> &ServeTable {
        &self.file.serve
    }

    pub(crate) fn schedules(&self) -> &BTreeMap<String, Schedule> {
        &self.schedules
    }

    pub(crate) fn lease(&self) -> Option<Duration> {
        self.file.lease.map(|lease| lease.0)
    }

    pub(crate) fn retention(&self) -> Option<Retention> {
        self.file.retention.map(Into::into)
    }

    pub(crate) fn model(&self, name: &str) -> Option<&Arc<dyn Model>> {
        self.models.get(name)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The settings file, if there is one.
    pub(crate) fn file(&self) -> Option<&Path> {
        Some(self.origin.as_path()).filter(|file| file.exists())
    }

    pub(crate) fn file_name(&self) -> Option<String> {
        self.file().map(|file| file.to_string_lossy().into())
    }

    /// The variables that hold tokens or models' keys.
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = String> {
        let tokens = self.file.tokens.values().filter_map(|table| table.get_ref().token_env.clone());
        tokens
            .chain(self.models.values().filter_map(|model| model.secret_variable()))
            .chain(self.header_variables.iter().cloned())
            .chain(["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"].map(String::from))
            .chain(self.servers.secret_variables())
            .chain(self.serving().secret_variables())
            .chain(self.tools.values().flat_map(|tool| tool.secret_variables()))
    }

    /// Reads the named tokens.
    pub(crate) fn tokens(&self) -> Result<Vec<NamedToken>, Rejection> {
        let mut tokens = Vec::<NamedToken>::new();
        for (name, table) in &self.file.tokens {
            let mistake =
                |cause| Rejection::at(self.origin.display(), format_args!("[tokens.{name}]: {cause}"));
            let token = table.get_ref().read(name, &self.folder).map_err(mistake)?;
            if let Some(other) = tokens.iter().find(|other| other.secret == token.secret) {
                return Err(mistake(format!("it has the same token as {}", other.name)));
            }
            tokens.push(token);
        }
        Ok(tokens)
    }

    /// Says what is missing for the named agent to run, before anything is stored.
    pub(crate) fn check_agent(&self, name: &str) -> Result<(), Rejection> {
        let is_implied = name == agent::DEFAULT && self.models.contains_key(name);
        let why = if is_implied || self.file.agents.contains_key(name) {
            return Ok(());
        } else if self.models.is_empty() {
            format!(
                "no model is configured. Add one to {}, such as:\n\n{}",
                self.origin.display(),
                models::example()
            )
        } else if name == agent::DEFAULT {
            "no model or agent is named default. Rename one to [models.default], or choose an [agents.NAME] with --agent".into()
        } else {
            format!(
                "there is no [agents.{name}]{}",
                suggestion(name, self.file.agents.keys().map(String::as_str))
            )
        };
        Err(Rejection::Invalid(why))
    }

    /// Refuses to go on with a run from another folder by accident: its calls would act on the wrong files,
    /// and its tools, probes and holds would be missing for good.
    pub(crate) fn check_may_continue(&self, run: RunId, origin: Option<&str>) -> Result<(), Rejection> {
        let elsewhere =
            origin.map(Path::new).filter(|origin| origin.to_string_lossy() != self.origin.to_string_lossy());
        // If the run's original folder is gone, the project has moved, and the run may continue here.
        match elsewhere.and_then(|origin| Some((origin, origin.parent().filter(|folder| folder.is_dir())?))) {
            Some((origin, folder)) if !self.was_asked_for => {
                let remedy = if origin.exists() {
                    format!("pass --config {}", origin.display())
                } else {
                    "go there".into()
                };
                Err(Rejection::Invalid(format!(
                    "run {run} has not ended, and was started with the settings in {}. To go on with it, {remedy}, \
                     or name other settings with --config",
                    folder.display()
                )))
            }
            _ => Ok(()),
        }
    }
}

fn set<T>(field: &mut T, given: Option<T>) {
    given.into_iter().for_each(|value| *field = value);
}
