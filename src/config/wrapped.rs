//! An MCP server that `relane mcp` is given on its command line.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::process;
use crate::record::json::Fingerprint;
use crate::tools::McpServer;

/// How the names of the variables start that shells, desktops and MCP clients set for themselves.
const AMBIENT: &str = "_ PATH PWD OLDPWD SHLVL TERM COLOR LANG LC_ TMUX STY SSH_ WINDOW XDG_ DBUS_ DISPLAY WAYLAND_ \
    GNOME_ KITTY_ INVOCATION_ID JOURNAL_STREAM VIRTUAL_ENV npm_ CLAUDE CODEX_ CURSOR_ VSCODE_ PYTEST_";

/// All that the process which has the store needs to start the server, as its client would have.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WrappedServer {
    pub(crate) command: Vec<String>,
    directory: PathBuf,
    env: BTreeMap<String, String>,
    /// The `relane mcp` that was given it.
    pid: u32,
}

impl WrappedServer {
    /// With this process's folder and environment.
    pub(crate) fn new(command: Vec<String>) -> io::Result<Self> {
        let env = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| !name.starts_with("RELANE_"));
        Ok(Self { command, directory: std::env::current_dir()?, env: env.collect(), pid: std::process::id() })
    }

    /// It is the same for a client that starts again, whatever its environment. Effect keys depend on that.
    pub(crate) fn name(&self) -> String {
        let identity = serde_json::json!([self.command, self.directory.to_string_lossy()]);
        format!("mcp-{}", &Fingerprint::default().value(&identity).finish()[..8])
    }

    /// The variables that may make the two act differently. Clients pass on different parts of their own environments,
    /// so one that only one of them has counts only if it is a secret.
    pub(crate) fn differing_variables(&self, other: &Self) -> Vec<String> {
        let differs = |(name, value): &(&String, &String)| match (self.env.get(*name), other.env.get(*name)) {
            _ if AMBIENT.split(' ').any(|start| name.starts_with(start)) => false,
            (Some(ours), Some(theirs)) => ours != theirs,
            _ => process::is_secret(name, value),
        };
        BTreeSet::from_iter(self.env.iter().chain(&other.env).filter(differs).map(|(name, _)| name.clone()))
            .into_iter()
            .collect()
    }

    pub(crate) fn has_same_gateway(&self, other: &Self) -> bool {
        self.pid == other.pid && self.env == other.env
    }

    /// The id of its `relane mcp`, unless that has ended.
    pub(crate) fn living_gateway(&self) -> Option<u32> {
        Path::new("/proc").join(self.pid.to_string()).try_exists().unwrap_or(true).then_some(self.pid)
    }

    pub(super) fn server(&self) -> McpServer {
        let server = McpServer::stdio(self.name(), &self.command).in_directory(&self.directory);
        self.env.iter().fold(server, |server, (name, value)| server.with_env(name, value)).only_for_gateway()
    }
}
