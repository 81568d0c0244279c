//! The rules, tools, models and agents in force. A reload replaces them as one, and a job keeps those it began with.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::future::join_all;

use super::read_result::read_result;
use super::shared::Shared;
use super::subagent::Subagents;
use crate::agent::{self, Agent};
use crate::error::Result;
use crate::journal::Journal;
use crate::model::Model;
use crate::policy::{AGENT, KnownTool, READ_RESULT, Rules, ToolSpec};
use crate::tool::{Opening, Tool, Toolset, WithProbe};

pub(super) type Adjustment = Box<dyn Fn(&mut ToolSpec) + Send + Sync>;

pub(super) struct Registry {
    pub(super) rules: Arc<Rules>,
    pub(super) tools: BTreeMap<String, Arc<dyn Tool>>,
    pub(super) models: BTreeMap<String, Arc<dyn Model>>,
    pub(super) agents: BTreeMap<String, Agent>,
    /// The environment variables that hold the models' keys, and the like.
    pub(super) secrets: Arc<[String]>,
    pub(super) toolsets: Vec<Box<dyn Toolset>>,
}

/// What a builder was given for a registry.
#[derive(Default)]
pub(super) struct Declared {
    pub(super) rules: Rules,
    pub(super) tools: BTreeMap<String, (ToolSpec, Arc<dyn Tool>)>,
    pub(super) models: BTreeMap<String, Arc<dyn Model>>,
    pub(super) agents: BTreeMap<String, Agent>,
    pub(super) adjustments: BTreeMap<String, Adjustment>,
    pub(super) probers: BTreeMap<String, Arc<dyn Tool>>,
    pub(super) toolsets: Vec<Box<dyn Toolset>>,
    pub(super) secrets: Vec<String>,
}

/// A registry that was checked, and lacks only what comes from the store.
pub(super) struct Checked {
    rules: Rules,
    registry: Registry,
    subagents: Arc<Subagents>,
}

impl Declared {
    /// Checks the tools and agents, and asks the toolsets for theirs.
    pub(super) async fn check(self) -> Result<Checked> {
        let Self { mut rules, tools, models, mut agents, adjustments, probers, toolsets, secrets } = self;
        let adjusted = |mut spec: ToolSpec| {
            if let Some(adjust) = adjustments.get(&spec.name) {
                adjust(&mut spec);
            }
            KnownTool::new(spec)
        };
        let mut implementations = BTreeMap::new();
        for (spec, tool) in tools.into_values() {
            implementations.insert(spec.name.clone(), tool);
            rules.tools.insert(spec.name.clone(), adjusted(spec)?);
        }
        let secrets: Arc<[_]> =
            models.values().filter_map(|model| model.secret_variable()).chain(secrets).collect();
        let opening = Opening { hidden_env: secrets.clone(), ..Opening::default() };
        for tool in join_all(toolsets.iter().map(|set| set.tools(&opening))).await.into_iter().flatten() {
            match KnownTool::new(tool.spec()) {
                Ok(known) if !implementations.contains_key(&known.spec.name) => {
                    implementations.insert(known.spec.name.clone(), tool);
                    rules.tools.insert(known.spec.name.clone(), known);
                }
                Ok(known) => tracing::warn!(tool = known.spec.name, "a second tool of this name is left out"),
                Err(error) => tracing::warn!(%error, "a tool is left out"),
            }
        }
        rules.away = opening.away.lock().clone();
        for (name, prober) in probers {
            if let Some((tool, known)) = implementations.get_mut(&name).zip(rules.tools.get_mut(&name)) {
                *tool = Arc::new(WithProbe { tool: tool.clone(), prober });
                known.spec.has_probe = true;
            }
        }
        if models.contains_key(agent::DEFAULT) {
            agents.entry(agent::DEFAULT.into()).or_insert_with(|| Agent::new(agent::DEFAULT));
        }
        let subagents = Arc::new(Subagents::new(&agents));
        if !agents.is_empty() && !implementations.contains_key(AGENT) {
            rules.tools.insert(AGENT.into(), adjusted(subagents.spec())?);
            implementations.insert(AGENT.into(), subagents.clone());
        }
        let patterns: Vec<String> = toolsets.iter().map(|set| set.prefix() + "*").collect();
        let tool_names = implementations.keys().chain(&patterns).map(String::as_str).collect();
        for (name, agent) in &agents {
            rules.agents.insert(name.clone(), agent.rules(&models, &tool_names)?);
        }
        let registry =
            Registry { rules: Arc::default(), tools: implementations, models, agents, secrets, toolsets };
        Ok(Checked { rules, registry, subagents })
    }
}

impl Checked {
    /// Also gives what to call with the executor, before any call runs.
    pub(super) fn on(self, journal: &Journal) -> Result<(Arc<Registry>, impl FnOnce(Weak<Shared>) + use<>)> {
        let Self { mut rules, mut registry, subagents } = self;
        rules.has_other_nodes = journal.cluster().is_some();
        if !registry.agents.is_empty() {
            let tool = read_result(journal.clone());
            rules.tools.insert(READ_RESULT.into(), KnownTool::new(tool.spec())?);
            registry.tools.insert(READ_RESULT.into(), Arc::new(tool));
        }
        let registry = Arc::new(Registry { rules: Arc::new(rules), ..registry });
        Ok((registry, move |shared| _ = subagents.shared.set(shared)))
    }
}
