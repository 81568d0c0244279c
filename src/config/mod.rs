//! `relane.toml`, and the executor that it describes.

mod agents;
mod file;
mod mcp;
mod mcp_json;
mod mistakes;
mod models;
mod serving;
mod tools;
mod variables;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::file::File;
pub(crate) use self::file::Span;
use self::mcp::Servers;
use self::mistakes::Source;
use self::serving::ServeTable;
use self::tools::ToolConfig;
use self::variables::Variables;
use crate::cli::exit::Failure;
use crate::cli::owner::{Credentials, Home};
use crate::error::suggestion;
use crate::model::Model;
use crate::record::json::Fingerprint;
use crate::server::{Caller, Tokens};
use crate::socket::Introduction;
use crate::text_file;
use crate::tools::Workspace;
use crate::{Builder, Rejection, Relane, Retention, RunId};
use crate::{agent, home};

pub(crate) const DEFAULT_FILE: &str = "relane.toml";
/// The built-in tools that are not the workspace's.
const CALLERS: [&str; 2] = ["lua", "agent"];
const FILE_MIB: usize = 4;
pub(crate) const STARTER: &str = include_str!("../../fixtures/init/relane.toml");

pub(crate) struct Config {
    file: File,
    tools: BTreeMap<String, Arc<ToolConfig>>,
    servers: Servers,
    models: BTreeMap<String, Arc<dyn Model>>,
    /// Those that the models' headers are made from.
    header_variables: Vec<String>,
    /// The file's folder, to which its paths are relative.
    folder: PathBuf,
    workspace: PathBuf,
    /// The file's absolute path, even if there is no such file.
    origin: PathBuf,
    was_asked_for: bool,
    /// Of the file and its `mcp_servers` file, wherever they lie.
    pub(crate) text_digest: String,
    /// Equal for two commands only if their tools would run alike.
    pub(crate) digest: String,
}

impl Config {
    /// Reads and checks the settings. Only a file that was asked for has to exist.
    pub(crate) fn load(asked_for: Option<&Path>) -> Result<Self, Failure> {
        let path = asked_for.unwrap_or(Path::new(DEFAULT_FILE));
        let exists = asked_for.is_some() || path.symlink_metadata().is_ok();
        let text = if exists { text_file::read_text(path, FILE_MIB)? } else { String::new() };
        // Or a script in a multi-line string would depend on where the file was saved.
        let text = text.replace("\r\n", "\n");
        let source = Source { path, text: &text };
        let mut file: File = source.parse()?;

        let folder = Path::new(".").join(path).with_file_name(".").canonicalize();
        let folder = folder.map_err(|error| Failure::bad_input(path.display(), error))?;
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
        let builtin = Workspace::open(&workspace)
            .map_err(|error| Failure::bad_input(workspace.display(), error))?
            .tools();
        let builtin: Vec<String> =
            builtin.iter().map(|tool| tool.spec().name).chain(CALLERS.map(String::from)).collect();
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
        let tools = tools.collect::<Result<BTreeMap<_, _>, Failure>>()?;
        // Which account a tool charges must not depend on which command opened the store first.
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
                .caller(name)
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

    /// A warning, unless the daemon's settings are known to be these.
    pub(crate) fn difference_from(&self, daemon: &Introduction) -> Option<String> {
        let ours = self.file_name()?;
        match daemon {
            Introduction::Daemon { text_digest, .. } if *text_digest == self.text_digest => None,
            Introduction::Daemon { file: Some(file), .. } if *file == ours => {
                Some(format!("{ours} has changed since the daemon started. Restart it for that to count."))
            }
            Introduction::Daemon { .. } => {
                Some(format!("{ours} differs from the daemon's settings, and only those count."))
            }
            Introduction::Cluster if self.was_asked_for => {
                Some(format!("{ours} may differ from the daemons' settings, and only those count."))
            }
            Introduction::Cluster | Introduction::Command => None,
        }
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
    pub(crate) fn tokens(&self) -> Result<Tokens, Failure> {
        let mut tokens = Tokens::default();
        for (name, table) in &self.file.tokens {
            let added = table.get_ref().secret(&self.folder).and_then(|secret| {
                let shared =
                    |other: Caller| format!("it has the same token as {}", other.token.unwrap_or_default());
                tokens.add(&secret, table.get_ref().caller(name)?).map_err(shared)
            });
            added.map_err(|cause| {
                Failure::bad_input(self.origin.display(), format_args!("[tokens.{name}]: {cause}"))
            })?;
        }
        Ok(tokens)
    }

    /// Says what is missing for the named agent to run, before anything is stored.
    pub(crate) fn check_agent(&self, name: &str) -> Result<(), Failure> {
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
        Err(Rejection::Invalid(why).into())
    }

    /// Refuses to go on with a run from another folder by accident: its calls would act on the wrong files,
    /// and its tools, probes and holds would be missing for good.
    pub(crate) fn check_may_continue(&self, run: RunId, origin: Option<&str>) -> Result<(), Rejection> {
        let elsewhere =
            origin.map(Path::new).filter(|origin| origin.to_string_lossy() != self.origin.to_string_lossy());
        // If its folder is gone, the project has moved.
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

    pub(crate) fn builder(&self, home: &Home, credentials: &Credentials) -> Result<Builder, Rejection> {
        let (file, Home { folder: store, socket_folder }, output) = (&self.file, home, &home.output());
        let mut workspace = Workspace::open(&self.workspace);
        if store.exists() {
            // A store that holds the workspace cannot be off limits as a whole.
            let private = if self.workspace.starts_with(store) { store.join("sled") } else { store.into() };
            workspace = workspace.and_then(|workspace| workspace.protecting(private));
        }
        // A token in a file is kept from the file tools, as one in a variable is from programs.
        let token_files = file
            .tokens
            .values()
            .filter_map(|table| Some(self.folder.join(home::expand(table.get_ref().token_file.as_ref()?))));
        for path in token_files.chain([store.join(crate::host::token::FILE)]).filter(|path| path.exists()) {
            workspace = workspace.and_then(|workspace| workspace.protecting(path));
        }
        if let Some(servers) = self.servers.file() {
            workspace = workspace.map(|workspace| workspace.keeping_unchanged(&servers.path));
        }
        let unopened = |error| Rejection::Invalid(format!("{}: {error}", self.workspace.display()));
        let workspace = workspace.map_err(unopened)?;
        let agents = file.agents.iter().map(|(name, table)| {
            let (agent, files) = (table.get_ref().agent(name), table.get_ref().instructions.clone());
            Ok(if files.is_empty() { agent } else { agent.with_instructions(workspace.instructions(files)?) })
        });
        let agents: Vec<_> = agents.collect::<io::Result<_>>().map_err(unopened)?;
        let mut builder = Relane::builder()
            .origin(self.origin.to_string_lossy().into())
            .hiding_env(self.secret_variables())
            .notifying(file.serve.notify.is_some())
            .approval(file.approval)
            .on_unknown(file.on_unknown)
            .on_repeat(file.on_repeat)
            .capability(file.capability)
            .tool(crate::tools::lua())
            .tools(
                workspace
                    .keeping_unchanged(&self.origin)
                    .with_output_folder(output)
                    .passing_env(&file.pass_env)
                    .tools(),
            );
        builder = file.tokens_per_credit.into_iter().fold(builder, Builder::metering);
        if let Some(calls) = file.concurrency {
            builder = builder.concurrency(calls.0);
        }
        if let Some(calls) = file.max_processes {
            builder = builder.max_processes(calls.0);
        }
        let setup = credentials.setup(socket_folder, &self.workspace);
        for (name, tool) in &self.tools {
            if let Some(command) = tool.command_tool(name) {
                let command =
                    command.in_directory(&self.folder).with_output_folder(output).passing_env(&file.pass_env);
                builder = builder.tool(command.with_setup(setup.clone()));
            }
            let tool = tool.clone();
            builder = builder.adjusting(name, move |spec| tool.declare(spec));
        }
        builder = self.servers.add_to(builder, self, home);
        for (name, model) in &self.models {
            builder = builder.model(name, model.clone());
        }
        Ok(agents.into_iter().fold(builder, Builder::agent))
    }
}

fn set<T>(field: &mut T, given: Option<T>) {
    given.into_iter().for_each(|value| *field = value);
}
