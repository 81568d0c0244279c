//! Keeping the tools in step with the MCP servers: those that come up or change their lists, and those that gateways
//! bring along.

use std::future::pending;
use std::sync::Arc;

use super::{HostMode, Service};
use crate::config::WrappedServer;
use crate::{Rejection, Result};

impl Service {
    /// Goes on until the executor stops.
    pub(crate) async fn follow_servers(self: Arc<Self>) {
        let Some(context) = &self.context else { return };
        loop {
            let rules = self.relane.rules();
            let reach_all = async {
                if self.mode == HostMode::Daemon || rules.wait_for_tool.is_some() {
                    context.servers.reach_all().await;
                }
                pending().await
            };
            tokio::select! {
                _ = self.relane.stopped() => return,
                () = reach_all => {}
                () = self.relane.rules_changed_from(&rules) => {}
                () = context.servers.changed() => {
                    let _only_reload = self.reload_lock.lock().await;
                    if let Err(error) = self.list_tools_again().await {
                        tracing::warn!(%error, "kept the old list of tools");
                    }
                }
            }
        }
    }

    /// Starts a gateway's server, unless it runs already, and gives the name that it has here.
    pub(super) async fn adopt(&self, server: &Arc<WrappedServer>, is_local: bool) -> Result<String> {
        let (Some(context), Some(config)) = (&self.context, self.config()) else {
            return Err(crate::Error::ShuttingDown);
        };
        if let Some(name) = config.server_with_command(&server.command)? {
            return Ok(name.into());
        }
        if !is_local {
            let why =
                "a daemon that is reached with --url runs only the servers of its own [mcp.NAME] tables";
            return Err(Rejection::Forbidden(why.into()).into());
        }
        let name = server.name();
        let adopted = || context.wrapped.lock().get(&name).cloned();
        let is_listed = || self.relane.rules().tools.keys().any(|tool| tool.starts_with(&name));
        if adopted().is_some_and(|adopted| adopted.has_same_gateway(server)) && is_listed() {
            return Ok(name);
        }
        let _only_reload = self.reload_lock.lock().await;
        match adopted().map(|adopted| (adopted.differing_variables(server), adopted.living_gateway())) {
            Some((names, _)) if names.is_empty() && is_listed() => return Ok(name),
            Some((names, Some(pid))) if !names.is_empty() => {
                return Err(Rejection::Conflict(format!(
                    "process {pid} runs this server with another {}. Give each of them its own --store",
                    names.join(" and ")
                ))
                .into());
            }
            _ => context.wrapped.lock().insert(name.clone(), server.clone()),
        };
        self.list_tools_again().await.map(|()| name)
    }

    /// The caller must hold `reload_lock`.
    pub(super) async fn list_tools_again(&self) -> Result<()> {
        match self.context.as_ref().zip(self.config()) {
            Some((context, config)) => config.builder(context)?.apply_to(&self.relane).await,
            None => Ok(()),
        }
    }
}
