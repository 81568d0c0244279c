//! The tools of an MCP server. `rmcp` speaks the protocol; what is sent, and how often, is decided here.

mod call;
mod connection;
mod content;
mod exchange;
mod failure;
mod http;
mod inbox;
mod listing;
mod reconnector;
mod repair;
mod settings;
mod stdio;
mod task;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use self::call::McpTool;
pub(crate) use self::http::check as check_address;
use self::reconnector::Reconnector;
pub(crate) use self::reconnector::ServerPool;
use self::settings::{ServerAddress, Settings};
use super::{Opening, Tool, Toolset};
use crate::error::suggestion;
use crate::policy::ToolSpec;

type Adjustment = Box<dyn Fn(&mut ToolSpec) + Send + Sync>;

/// What the names of a server's tools start with.
pub(crate) fn prefix(server: &str) -> String {
    format!("{server}__")
}

/// An MCP server, whose tools are named `NAME__tool`. If it cannot be reached when the executor opens, a
/// warning is logged and its tools are missing. If it dies later, the next call starts it again.
///
/// ```no_run
/// # async fn open() -> relane::Result<()> {
/// use relane::{Relane, tools::McpServer};
///
/// let files = McpServer::stdio("files", ["mcp-server-filesystem", "."])
///     .tracked_in("store/servers/files")
///     .trusting_annotations(true);
/// let relane = Relane::builder().toolset(files).open("store").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct McpServer {
    settings: Settings,
    trusted: bool,
    only_for_gateway: bool,
    timeout: Duration,
    adjustments: BTreeMap<String, Adjustment>,
    pool: ServerPool,
    reconnector: OnceLock<Arc<Reconnector>>,
}

impl McpServer {
    /// A program and its arguments. It inherits no variable that looks like a secret, and neither it nor its
    /// descendants outlive this process.
    pub fn stdio(name: impl Into<String>, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(name.into(), ServerAddress::Program(command.into_iter().map(Into::into).collect()))
    }

    /// A server that speaks streamable HTTP.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name.into(), ServerAddress::Url(url.into()))
    }

    fn new(name: String, address: ServerAddress) -> Self {
        Self {
            settings: Settings::new(name, address),
            trusted: false,
            only_for_gateway: false,
            timeout: Duration::from_secs(600),
            adjustments: BTreeMap::new(),
            pool: ServerPool::default(),
            reconnector: OnceLock::new(),
        }
    }

    pub(crate) fn in_pool(self, pool: ServerPool) -> Self {
        Self { pool, ..self }
    }

    pub(crate) fn only_for_gateway(self) -> Self {
        Self { only_for_gateway: true, ..self }
    }

    /// Whether its annotations decide replay safety, approval and access. By default they are ignored.
    pub fn trusting_annotations(mut self, trusted: bool) -> Self {
        self.trusted = trusted;
        self
    }

    /// Changes what one tool declares. `tool` is its full name, `NAME__tool`.
    pub fn adjusting(
        mut self,
        tool: impl Into<String>,
        adjust: impl Fn(&mut ToolSpec) + Send + Sync + 'static,
    ) -> Self {
        self.adjustments.insert(tool.into(), Box::new(adjust));
        self
    }

    /// How long it may take to answer a handshake and list its tools. By default 30 seconds.
    pub fn with_startup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.startup_timeout = timeout;
        self
    }

    /// How long one attempt of a call may take. By default 10 minutes.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// For HTTP: sends this header with every request.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.headers.insert(name.into(), value.into());
        self
    }

    /// For a program: sets a variable, secret or not.
    pub fn with_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.env.insert(name.into(), value.into());
        self
    }

    /// For a program: sets its working directory.
    pub fn in_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.settings.directory = directory.into();
        self
    }

    /// For a program: notes each start in this folder, so that after a crash the next opening makes sure that
    /// the old server is dead. Without it that is left to a watchdog, which nothing waits for.
    pub fn tracked_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.tracking = Some(folder.into());
        self
    }
}

#[async_trait::async_trait]
impl Toolset for McpServer {
    fn prefix(&self) -> String {
        prefix(&self.settings.name)
    }

    async fn tools(&self, opening: &Opening) -> Vec<Arc<dyn Tool>> {
        let settings = Settings { hidden: opening.hidden_env().into(), ..self.settings.clone() };
        let reconnector = self.reconnector.get_or_init(|| self.pool.reconnector_for(settings));
        let reached = reconnector.reach().await;
        // A server that is down just now keeps the tools that it had, and their calls find out for themselves.
        let Some(listing) = reconnector.listing().tools.lock().clone() else {
            let why = reached.err().unwrap_or_default();
            warn_of_absence(&self.settings.name, &why);
            opening.away.lock().insert(self.prefix(), format!("MCP server {:?}: {why}", self.settings.name));
            return Vec::new();
        };
        let may_make_tasks = reached.ok().is_none_or(|connection| connection.may_make_tasks());
        let (mut tools, mut names) = (Vec::<Arc<dyn Tool>>::new(), Vec::new());
        for listed in listing.iter() {
            let mut spec = listing::spec(&self.prefix(), listed, self.trusted);
            (spec.timeout, spec.has_probe) = (Some(self.timeout), may_make_tasks);
            spec.only_for_gateway = self.only_for_gateway;
            spec.ends_at_shutdown = matches!(self.settings.address, ServerAddress::Program(_));
            names.push(spec.name.clone());
            self.adjustments.get(&spec.name).into_iter().for_each(|adjust| adjust(&mut spec));
            tools.push(Arc::new(McpTool {
                spec,
                name: listed.name.to_string(),
                reconnector: reconnector.clone(),
            }));
        }
        for name in self.adjustments.keys().filter(|name| !names.contains(name)) {
            let hint = self.settings.quote(&suggestion(name, names.iter().map(String::as_str)));
            tracing::warn!("{name:?} has settings, but its MCP server has no such tool{hint}");
        }
        tools
    }

    async fn close(&self) {
        if let Some(reconnector) = self.reconnector.get() {
            reconnector.close().await;
        }
    }
}

pub(crate) fn warn_of_absence(server: &str, why: &str) {
    tracing::warn!("the tools of MCP server {server:?} are missing: {why}");
}
