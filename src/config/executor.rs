//! Setting up the executor that the settings describe.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use relane_storage::admin::embedded::DATA;

use super::tools::{Kind, ToolConfig};
use super::variables::Variables;
use super::{Config, WrappedServer, served};
use crate::policy::{BASH, JOB};
use crate::sync::Lock;
use crate::tool::credentials::{Credentials, PublicUrl};
use crate::tool::functions::{FunctionTool, Programs};
use crate::tool::mcp::{ServerPool, prefix};
use crate::tool::program::sandbox::{MemoAccess, Sandbox};
use crate::tool::supervisor::{JobTool, LocalSupervisors};
use crate::tools::{McpServer, Workspace};
use crate::{Agent, Builder, Rejection, Relane, ToolSpec, home};

const DAEMON_WAITS_FOR_TOOL: Duration = Duration::from_secs(10 * 60);

/// What the tools need from the process that runs them. It lasts through reloads.
pub(crate) struct ToolContext {
    pub(crate) store_folder: PathBuf,
    /// The operator's token, which the file tools must not read.
    pub(crate) token_file: PathBuf,
    /// Where output goes that is too long for a result.
    pub(crate) output_folder: PathBuf,
    /// Where the processes of MCP servers are recorded. None if nothing may be written.
    pub(crate) servers_folder: Option<PathBuf>,
    pub(crate) servers: ServerPool,
    /// The servers that gateways have brought along, by name.
    pub(crate) wrapped: Lock<BTreeMap<String, Arc<WrappedServer>>>,
    pub(crate) programs: Arc<Programs>,
    pub(crate) is_daemon: bool,
    /// Where `step` and `memo` find the socket.
    pub(crate) socket_folder: PathBuf,
    pub(crate) memo_access: MemoAccess,
    pub(crate) credentials: Credentials,
    pub(crate) public_url: PublicUrl,
    pub(crate) supervisors: Arc<LocalSupervisors>,
}

impl Config {
    pub(crate) fn builder(&self, context: &ToolContext) -> Result<Builder, Rejection> {
        let file = &self.file;
        let unopened = |error| Rejection::at(self.workspace.display(), error);
        let workspace = self.protected_workspace(context).map_err(unopened)?;
        let agents = self.agents(&workspace).map_err(unopened)?;
        let sandbox = self.sandbox(&context.store_folder).map(Arc::new);
        let sandbox_of = |name: &str| {
            let joins = self.tools.get(name).and_then(|tool| tool.joins_sandbox());
            sandbox.clone().filter(|_| joins.unwrap_or(name == BASH))
        };
        let why_unusable = |name: &str| sandbox_of(name)?.unusable.as_deref().map(Arc::<str>::from);
        let bash_unusable = why_unusable(BASH);
        let batches = self.schedules.values().filter_map(|schedule| schedule.batch_file.as_ref());
        let workspace = batches
            .fold(workspace, Workspace::keeping_unchanged)
            .with_bash_in(sandbox_of(BASH))
            .keeping_unchanged(&self.origin)
            .with_output_folder(&context.output_folder)
            .passing_env(&file.pass_env);
        // A tool of the user's may have the name that background jobs need.
        let workspace = if self.has_own_job_tool() { workspace } else { workspace.with_background_jobs() };
        let longest_wait =
            file.wait_for_tool.map(|span| span.0).or(context.is_daemon.then_some(DAEMON_WAITS_FOR_TOOL));
        let detach = file.detach;
        let mut builder = Relane::builder()
            .origin(self.origin.to_string_lossy().into())
            .hiding_env(self.secret_variables())
            .setting(|rules| rules.notify_on = file.serve.notices_wanted())
            .approval(file.approval.unwrap_or_default())
            .setting(|rules| {
                rules.approval_timeout = file.approval_timeout.map(|span| span.0);
                rules.call_rules = Some(self.rules.clone());
                rules.prices.clone_from(&self.prices);
                rules.model_names.clone_from(&self.model_names);
                let redactions = self
                    .tools
                    .iter()
                    .filter_map(|(name, tool)| Some((name.clone(), tool.redacted_arguments()?)));
                rules.redactions = redactions.collect();
            })
            .wait_for_tool(longest_wait.unwrap_or_default())
            .on_unknown(file.on_unknown)
            .on_repeat(file.on_repeat)
            .capability(file.capability)
            .tool(crate::tools::lua())
            .tool(JobTool(context.supervisors.clone()))
            .tools(workspace.tools())
            .adjusting(BASH, move |spec| (spec.detach, spec.unusable) = (detach, bash_unusable.clone()));
        // They come before the settings' own tools, which take their place if they have the same names.
        for declaration in served::read(&context.store_folder)?.values() {
            let spec = ToolSpec::of_function(declaration, true)?;
            builder = builder.tool(FunctionTool { programs: context.programs.clone(), spec });
        }
        if let Some(tokens) = file.tokens_per_credit {
            builder = builder.metering(tokens);
        }
        if let Some(calls) = file.concurrency {
            builder = builder.concurrency(calls.0);
        }
        if let Some(calls) = file.max_processes {
            builder = builder.max_processes(calls.0);
        }
        for (name, tool) in self.tools.iter().filter(|(_, tool)| tool.kind != Kind::Wrapped) {
            builder = self.add_tool_and_probe(builder, name, tool, sandbox_of(name), context);
            let (tool, unusable) = (tool.clone(), why_unusable(name));
            builder = builder.adjusting(name, move |spec| {
                spec.unusable.clone_from(&unusable);
                tool.declare(spec);
                spec.detach = spec.spawns && tool.detach().unwrap_or(detach);
            });
        }
        builder = self.servers.add_to(builder, self, context);
        for (name, wrapped) in context.wrapped.lock().iter() {
            builder = self.add_server(builder, name, wrapped.server(), true, context);
        }
        for (name, model) in &self.models {
            builder = builder.model(name, model.clone());
        }
        Ok(agents.into_iter().fold(builder, Builder::agent))
    }

    pub(super) fn has_own_job_tool(&self) -> bool {
        self.tools.get(JOB).is_some_and(|tool| tool.is_defined_here())
    }

    /// Adds the programs and URLs that a table names.
    fn add_tool_and_probe(
        &self,
        mut builder: Builder,
        name: &str,
        tool: &ToolConfig,
        sandbox: Option<Arc<Sandbox>>,
        context: &ToolContext,
    ) -> Builder {
        if let Some(command) = tool.command_tool(name) {
            let setup = context.credentials.setup(
                &context.socket_folder,
                &self.workspace,
                context.public_url.clone(),
            );
            let command = command
                .in_directory(&self.folder)
                .with_output_folder(&context.output_folder)
                .passing_env(&self.file.pass_env)
                .in_sandbox(sandbox, context.memo_access.clone())
                .with_setup(setup);
            builder = match tool.kind {
                Kind::Command => builder.tool(command),
                _ => builder.probing(name, Arc::new(command)),
            };
        }
        let [poster, prober] =
            tool.http_tools(name, &mut Variables::new(&self.workspace), &context.public_url);
        builder = poster.into_iter().fold(builder, Builder::tool);
        prober.into_iter().fold(builder, |builder, prober| builder.probing(name, Arc::new(prober)))
    }

    /// Adds a server, with the tables that change its tools.
    pub(super) fn add_server(
        &self,
        mut builder: Builder,
        name: &str,
        mut server: McpServer,
        is_wrapped: bool,
        context: &ToolContext,
    ) -> Builder {
        if let Some(folder) = &context.servers_folder {
            server = server.tracked_in(folder.join(name));
        }
        for (tool, settings) in &self.tools {
            let tool = match settings.kind {
                Kind::Served if tool.starts_with(&prefix(name)) => tool.clone(),
                Kind::Wrapped if is_wrapped => {
                    let tool = prefix(name) + tool;
                    builder = self.add_tool_and_probe(builder, &tool, settings, None, context);
                    tool
                }
                _ => continue,
            };
            let settings = settings.clone();
            server = server.adjusting(tool, move |spec| settings.declare(spec));
        }
        builder.toolset(server.in_pool(context.servers.clone()))
    }

    /// The workspace, with the store, the tokens and what the sandbox hides out of the file tools' reach.
    fn protected_workspace(&self, context: &ToolContext) -> io::Result<Workspace> {
        let mut workspace = Workspace::open(&self.workspace)?;
        let store = &context.store_folder;
        if self.workspace.starts_with(store) {
            // Only the store's data can be protected then.
            workspace =
                DATA.iter().fold(workspace, |workspace, name| workspace.protecting_real(store.join(name)));
        } else if store.exists() {
            workspace = workspace.protecting(store)?;
        }
        let secrets = self.token_files().chain([context.token_file.clone()]).chain(self.hidden_paths());
        for path in secrets.filter(|path| path.exists()) {
            workspace = workspace.protecting(path)?;
        }
        if let Some(servers) = self.servers.file() {
            workspace = workspace.keeping_unchanged(&servers.path);
        }
        Ok(workspace)
    }

    pub(super) fn token_files(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.file.tokens.values().filter_map(|table| table.get_ref().token_file.as_ref());
        files.map(|path| self.folder.join(home::expand(path)))
    }

    fn agents(&self, workspace: &Workspace) -> io::Result<Vec<Agent>> {
        let agents = self.file.agents.iter().map(|(name, table)| {
            let agent = table.get_ref().agent(name);
            let files = table.get_ref().instructions.clone();
            Ok(if files.is_empty() { agent } else { agent.with_instructions(workspace.instructions(files)?) })
        });
        agents.collect()
    }
}
