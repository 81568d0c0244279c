//! `relane.toml`, and the executor that it describes.

mod agents;
mod executor;
mod file;
mod mcp;
mod mcp_json;
mod mistakes;
mod models;
mod serving;
mod tools;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::executor::ToolContext;
use self::file::File;
pub(crate) use self::file::Span;
use self::mcp::Servers;
use self::mistakes::Source;
use self::serving::ServeTable;
pub(crate) use self::serving::{NamedToken, Role};
use self::tools::ToolConfig;
use self::variables::Variables;
use crate::error::suggestion;
use crate::model::Model;
use crate::record::json::Fingerprint;
use crate::text_file;
use crate::tools::Workspace;
use crate::{Rejection, Retention, RunId};
use crate::{agent, home};

pub(crate) const DEFAULT_FILE: &str = "relane.toml";
/// The built-in tools that are not the workspace's.
const NESTING_TOOLS: [&str; 2] = ["lua", "agent"];
const FILE_MIB: usize = 4;
pub(crate) const STARTER: &str = include_str!("../../fixtures/init/relane.toml");

pub(crate) struct Config {
    file: File,
    tools: BTreeMap<String, Arc<ToolConfig>>,
    servers: Servers,
    models: BTreeMap<String, Arc<dyn Model>>,
    /// The environment variables that the models' headers are made from.
    header_variables: Vec<String>,
    /// The file's folder, to which its paths are relative.
    folder: PathBuf,
    workspace: PathBuf,
    /// The file's absolute path, even if there is no such file.
    origin: PathBuf,
    /// Whether the file was named with `--config`.
    pub(crate) was_asked_for: bool,
    /// A hash of the text of the file and of its `mcp_servers` file, whatever their paths.
    pub(crate) text_digest: String,
    /// A hash of the settings and the variables they use. Equal for two commands only if their tools would run alike.
    pub(crate) digest: String,
}

impl Config {
    /// Reads and checks the settings. Only a file that was asked for has to exist.
    pub(crate) fn load(asked_for: Option<&Path>) -> Result<Self, Rejection> {
        let path = asked_for.unwrap_or(Path::new(DEFAULT_FILE));
        let exists = asked_for.is_some() || path.symlink_metadata().is_ok();
        let text = if exists { text_file::read_text(path, FILE_MIB)? } else { String::new() };
        // Normalise line endings, or a script in a multi-line string would depend on the system that saved the file.
        let text = text.replace("\r\n", "\n");
        let source = Source { path, text: &text };
        let mut file: File = source.parse()?;

        let folder = Path::new(".").join(path).with_file_name(".").canonicalize();
        let folder = folder.map_err(|error| Rejection::at(path.display(), error))?;
        let workspace = match &file.workspace {
            None => folder.clone(),
            Some(given) => {
                folder.join(home::expand(given.get_ref())).join(".").canonicalize().map_err(|error| {
                    source.mistake(
                        given.span(),
                        format_args!("the workspace {:?} is not a folder: {error}", given.get_ref()),
                    )
                })?
            }
        };
        let builtin =
            Workspace::open(&workspace).map_err(|error| Rejection::at(workspace.display(), error))?.tools();
        let builtin: Vec<String> =
            builtin.iter().map(|tool| tool.spec().name).chain(NESTING_TOOLS.map(String::from)).collect();
        let mut digest = Fingerprint::default();
        digest.text(&text).text(&folder.to_string_lossy());
        let servers = Servers::load(&mut file, &source, &folder, &workspace, &mut digest)?;
        let tools = std::mem::take(&mut file.tools).into_iter().map(|(name, table)| {
            let is_served = servers.prefixes().any(|prefix| name.starts_with(&prefix));
            let (span, tool) =
                (table.span(), ToolConfig::check(&name, table.into_inner(), &builtin, is_served));
            let tool = tool.map_err(|cause| source.mistake(span, format_args!("[tools.{name}]: {cause}")))?;
            Ok((name, Arc::new(tool)))
        });
        let tools = tools.collect::<Result<BTreeMap<_, _>, Rejection>>()?;
        // Passed variables are hashed too: which account a tool charges must not depend on which command is the host.
        for name in file.pass_env.iter().chain(tools.values().flat_map(|tool| tool.passed_variables())) {
            digest.text(&std::env::var_os(name).unwrap_or_default().to_string_lossy());
        }
        let (mut models, mut variables) = (BTreeMap::new(), Variables::new(&workspace));
        for (name, table) in std::mem::take(&mut file.models) {
            let (span, model) = (table.span(), table.into_inner().open(&folder, &mut variables, &mut digest));
            let model =
                model.map_err(|cause| source.mistake(span, format_args!("[models.{name}]: {cause}")))?;
            models.insert(name, model);
        }
        for (name, table) in &file.tokens {
            table
                .get_ref()
                .check(name)
                .map_err(|cause| source.mistake(table.span(), format_args!("[tokens.{name}]: {cause}")))?;
        }
        let served: Vec<String> = servers.prefixes().map(|prefix| prefix + "*").collect();
        let tool_names = builtin.iter().chain(tools.keys()).chain(&served).map(String::as_str).collect();
        for (name, table) in &file.agents {
            table
                .get_ref()
                .agent(name)
                .rules(&models, &tool_names)
                .map_err(|cause| source.mistake(table.span(), cause))?;
        }
        digest.value(&serde_json::json!(variables.read));
        let (digest, header_variables) = (digest.finish(), variables.secret_names().collect());
        let text_digest =
            Fingerprint::default().text(&text).text(servers.file().map_or("", |file| &file.text)).finish();
        let origin = folder.join(path.file_name().unwrap_or_default());
        Ok(Self {
            file,
            tools,
            servers,
            models,
            header_variables,
            folder,
            workspace,
            origin,
            was_asked_for: asked_for.is_some(),
            text_digest,
            digest,
        })
    }

    pub(crate) fn serving(&self) -> &ServeTable {
        &self.file.serve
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
            .chain(self.servers.secret_variables())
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
