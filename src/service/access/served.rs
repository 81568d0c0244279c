//! The tools that one MCP client is served: the configured ones, or those of the one server that its gateway wraps.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::Reader;
use crate::config::WrappedServer;
use crate::journal::Lanes;
use crate::policy::{JOB, Rules};
use crate::record::json::Fingerprint;
use crate::service::{HostMode, Service};
use crate::tool::mcp::prefix;
use crate::{Capability, Rejection, Result, ToolSpec};

/// How much of a tool's name goes into a lane's.
const NAME_CHARS: usize = 48;

pub(crate) struct ServedTools {
    service: Arc<Service>,
    rules: Arc<Rules>,
    /// The wrapped server's name.
    server: Option<String>,
    /// What the names of their lanes start with.
    lanes: String,
}

impl Reader {
    pub(crate) async fn served_tools(&self, wrapped: Option<&Arc<WrappedServer>>) -> Result<ServedTools> {
        let service = self.service.clone();
        if service.mode == HostMode::ForwardOnly {
            return Err(Rejection::Conflict("daemons serve this database: name one with --url".into()).into());
        }
        let server = match wrapped {
            Some(_) if self.caller.account.is_some() => {
                return Err(Rejection::Forbidden("only the operator may wrap a server".into()).into());
            }
            Some(wrapped) => Some(service.adopt(wrapped, self.caller.token.is_none()).await?),
            None => None,
        };
        // A configured server's calls are in the same lanes, whether or not a gateway wraps it.
        let own = wrapped.map(|wrapped| wrapped.name()).filter(|name| Some(name) == server.as_ref());
        let lanes = format!("{}.", own.as_deref().unwrap_or("mcp"));
        Ok(ServedTools { rules: service.relane.rules(), service, server, lanes })
    }

    /// Takes up the calls that an earlier gateway has left unfinished, since others may wait for their keys.
    pub(crate) async fn resume_calls_of(&self, tools: &ServedTools) -> Result<()> {
        if self.host_mode() == HostMode::Command {
            for name in self.journal().lanes(Lanes::Unfinished, &tools.lanes, "", usize::MAX).await? {
                let lane = self.lane(name.as_str())?;
                if self.runs_to_continue(&lane).await.is_ok() && !lane.handle().state().await?.held {
                    lane.handle().resume().await?;
                }
            }
        }
        Ok(())
    }
}

impl ServedTools {
    fn prefix(&self) -> String {
        self.server.as_deref().map(prefix).unwrap_or_default()
    }

    /// Each tool, with the name that the client knows it by.
    pub(crate) fn all(&self) -> Vec<(&str, &ToolSpec)> {
        let (rules, prefix) = (&self.rules, self.prefix());
        let tools: Vec<_> = match self.server {
            Some(_) => rules
                .tools
                .values()
                .map(|tool| &tool.spec)
                .filter(|tool| rules.permits(Capability::Full, tool))
                .collect(),
            None => rules.offered(Capability::Full, const { &BTreeSet::new() }, None).collect(),
        };
        tools.into_iter().filter_map(|tool| Some((tool.name.strip_prefix(&prefix)?, tool))).collect()
    }

    /// Why the wrapped server has no tools, if it could not be started.
    pub(crate) fn why_away(&self) -> Option<&str> {
        self.rules.away.get(&self.prefix()).map(String::as_str)
    }

    /// The name that the tool has in the store.
    pub(crate) fn find(&self, name: &str) -> Result<String, Rejection> {
        let tool = self.prefix() + name;
        let is_wrapped = self.service.context.as_ref().is_some_and(|context| {
            context.wrapped.lock().keys().any(|server| tool.starts_with(&prefix(server)))
        });
        let exists = self.rules.tools.contains_key(&tool) || self.rules.why_away(&tool).is_some();
        if exists && (self.server.is_some() || !is_wrapped) {
            Ok(tool)
        } else {
            Err(Rejection::Invalid(format!("there is no tool {name:?}")))
        }
    }

    pub(crate) fn asks_for_approval(&self, tool: &str, name: &str) -> bool {
        self.service.config().is_some_and(|config| config.asks_for_approval(tool, name))
    }

    /// A hash of the request, and its lane. Equal requests share a lane, so they meet each other and the repeat guard,
    /// and others run side by side. So neither may depend on whether the tool's server is up.
    pub(crate) fn place(&self, tool: &str, name: &str, args: &Value) -> (String, String) {
        let spec = self.rules.tools.get(tool).map(|tool| &tool.spec);
        let mut essential = args.clone();
        if let Some((spec, args)) = spec.zip(essential.as_object_mut()) {
            args.retain(|name, _| !spec.incidental_args.contains(name));
        }
        let request = Fingerprint::of_call(tool, &essential);
        let lane = match spec {
            // `job` reaches only the jobs of its own lane.
            Some(spec) if spec.is_background(args) || tool == JOB => "jobs".into(),
            _ if self.service.config().is_some_and(|config| config.calls_exclusive(tool, name)) => {
                "exclusive".into()
            }
            _ => {
                let name = tool.strip_prefix(&self.lanes.replace('.', "__")).unwrap_or(tool);
                let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
                format!(
                    "{}.{}",
                    String::from_iter(name.chars().filter(|&c| plain(c)).take(NAME_CHARS)),
                    &request[..16]
                )
            }
        };
        (request, format!("{}{lane}", self.lanes))
    }

    pub(crate) fn has_lane(&self, lane: &str) -> bool {
        lane.starts_with(&self.lanes)
    }

    /// Completes once the tools may have changed.
    pub(crate) async fn changed(&self) -> Result<()> {
        tokio::select! {
            () = self.service.relane.rules_changed_from(&self.rules) => Ok(()),
            _ = self.service.relane.stopped() => Err(crate::Error::ShuttingDown),
        }
    }

    /// See [`ServerPool::relay`](crate::tool::mcp::ServerPool::relay). None unless a server is wrapped.
    pub(crate) async fn relay(&self, request: Option<Value>) -> Option<Result<Value, Value>> {
        Some(self.service.context.as_ref()?.servers.relay(self.server.as_ref()?, request).await)
    }
}
