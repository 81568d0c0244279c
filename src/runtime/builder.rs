//! Setting up an executor: its tools, models, agents, hooks and store.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use relane_storage::admin::embedded;
use relane_storage::{Store, StoreError};
use tokio::sync::{Semaphore, watch};

use super::hooks::Hooks;
use super::read_result::read_result;
use super::shared::{Phase, Shared};
use super::subagent::Subagents;
use super::{Approver, BeforeTool, Lifecycle, NodeMode, Relane, RunInfo};
use crate::agent::{self, Agent};
use crate::error::{Rejection, Result};
use crate::journal::Journal;
use crate::model::Model;
use crate::policy::{AGENT, Approval, KnownTool, OnRepeat, OnUnknown, READ_RESULT, Rules, ToolSpec};
use crate::record::{Capability, Output};
use crate::tool::{CallInfo, Context, Opening, Tool, ToolError, Toolset};
use crate::{limits, memory, strict_json};

/// Sets up a [`Relane`].
#[must_use]
pub struct Builder {
    rules: Rules,
    tools: BTreeMap<String, (ToolSpec, Arc<dyn Tool>)>,
    models: BTreeMap<String, Arc<dyn Model>>,
    agents: BTreeMap<String, Agent>,
    adjustments: BTreeMap<String, Adjustment>,
    hooks: Hooks,
    toolsets: Vec<Box<dyn Toolset>>,
    secrets: Vec<String>,
    max_processes: usize,
    node_mode: NodeMode,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            rules: Rules::default(),
            tools: BTreeMap::new(),
            models: BTreeMap::new(),
            agents: BTreeMap::new(),
            adjustments: BTreeMap::new(),
            hooks: Hooks::default(),
            toolsets: Vec::new(),
            secrets: Vec::new(),
            max_processes: 128,
            node_mode: NodeMode::default(),
        }
    }

    /// Adds a tool, in place of any earlier one of its name.
    pub fn tool(self, tool: impl Tool) -> Self {
        self.tools([Arc::new(tool) as Arc<dyn Tool>])
    }

    /// Adds several tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Self {
        for tool in tools {
            let spec = tool.spec();
            self.tools.insert(spec.name.clone(), (spec, tool));
        }
        self
    }

    /// Adds tools that are found when the executor opens. They never replace a tool that was added directly.
    pub fn toolset(mut self, toolset: impl Toolset) -> Self {
        self.toolsets.push(Box::new(toolset));
        self
    }

    /// Overrides what the named tool declares, whether it is added or comes with the agents.
    pub(crate) fn adjusting(
        mut self,
        tool: &str,
        adjust: impl Fn(&mut ToolSpec) + Send + Sync + 'static,
    ) -> Self {
        self.adjustments.insert(tool.into(), Box::new(adjust));
        self
    }

    /// Adds a model under a name that agents use. A model named `default` also creates an agent of that name, unless
    /// one was added.
    pub fn model(mut self, name: impl Into<String>, model: impl Model) -> Self {
        self.models.insert(name.into(), Arc::new(model));
        self
    }

    /// Adds an agent, in place of any earlier one of its name.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.insert(agent.name.clone(), agent);
        self
    }

    /// Adds hooks for the start and end of every run.
    pub fn lifecycle(mut self, hooks: impl Lifecycle) -> Self {
        self.hooks.lifecycles.push(Box::new(hooks));
        self
    }

    /// Which calls wait for approval. By default, those of destructive tools.
    pub fn approval(mut self, approval: Approval) -> Self {
        self.rules.approval = approval;
        self
    }

    /// Who is asked for approval first.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.hooks.approver = Some(Arc::new(approver));
        self
    }

    /// What becomes of an interrupted call that nothing else settles. By default it is `unknown`.
    pub fn on_unknown(mut self, on_unknown: OnUnknown) -> Self {
        self.rules.on_unknown = on_unknown;
        self
    }

    /// What becomes of a repeat of an unknown call. By default it waits for a person.
    pub fn on_repeat(mut self, on_repeat: OnRepeat) -> Self {
        self.rules.on_repeat = on_repeat;
        self
    }

    /// The most that any run may do. By default, everything.
    pub fn capability(mut self, capability: Capability) -> Self {
        self.rules.capability = capability;
        self
    }

    /// How many calls of one lane may run at once. By default 32.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.rules.lane_concurrency = calls;
        self
    }

    /// How many calls that start processes may run at once, over all lanes. By default 128.
    pub fn max_processes(mut self, calls: usize) -> Self {
        self.max_processes = calls;
        self
    }

    pub(crate) fn metering(mut self, tokens_per_credit: std::num::NonZeroU64) -> Self {
        self.rules.tokens_per_credit = tokens_per_credit.get();
        self
    }

    pub(crate) fn notifying(mut self, notifies: bool) -> Self {
        self.rules.notifies = notifies;
        self
    }

    /// Keeps these environment variables from tools' processes, whatever their names look like.
    pub fn hiding_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.secrets.extend(names.into_iter().map(Into::into));
        self
    }

    pub(crate) fn node_mode(mut self, node_mode: NodeMode) -> Self {
        self.node_mode = node_mode;
        self
    }

    pub(crate) fn origin(mut self, origin: String) -> Self {
        self.rules.origin = Some(origin);
        self
    }

    /// Adds a hook that may rewrite or block a call with valid arguments, before any approval. Its answer
    /// is stored, so a replay does not ask again. Hooks run in the order in which they were added.
    ///
    /// ```
    /// use relane::{BeforeTool, Relane};
    ///
    /// let builder = Relane::builder().before_tool(|call| async move {
    ///     match call.args()["cents"].as_u64() {
    ///         Some(10_000..) => BeforeTool::Block("that is over the limit".into()),
    ///         _ => BeforeTool::Proceed,
    ///     }
    /// });
    /// ```
    pub fn before_tool<F>(mut self, hook: impl Fn(CallInfo) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = BeforeTool> + Send + 'static,
    {
        self.hooks.before.push(Box::new(move |call| hook(call).boxed()));
        self
    }

    /// Adds a hook that may change a result of a tool or probe before it is stored. It does not see
    /// progress, nor the partial output of a call that was cut short.
    ///
    /// ```
    /// use relane::{Content, Relane};
    ///
    /// let builder = Relane::builder().after_tool(|_, mut output| async move {
    ///     output.content = vec![Content::text(output.to_text().replace("hunter2", "***"))];
    ///     output
    /// });
    /// ```
    pub fn after_tool<F>(mut self, hook: impl Fn(CallInfo, Output) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Output> + Send + 'static,
    {
        self.hooks.after.push(Box::new(move |(call, output)| hook(call, output).boxed()));
        self
    }

    /// Sets how to get the value that a run's tools find in
    /// [`Invocation::context`](crate::Invocation::context). It is resolved once a batch, and only if
    /// something is about to run. If that fails, the batch's calls do not run.
    ///
    /// ```
    /// struct Tenant(String);
    ///
    /// let builder = relane::Relane::builder().context(|run| async move { Ok(Tenant(run.lane().into())) });
    /// ```
    pub fn context<T, F>(mut self, resolve: impl Fn(RunInfo) -> F + Send + Sync + 'static) -> Self
    where
        T: Any + Send + Sync,
        F: Future<Output = Result<T, ToolError>> + Send + 'static,
    {
        self.hooks.context =
            Some(Box::new(move |run| resolve(run).map_ok(|value| Arc::new(value) as Context).boxed()));
        self
    }

    /// Opens the sled store in the folder `path`, creating it if need be. Interrupted work stays as it is
    /// until it is [resumed](Relane::resume).
    pub async fn open(self, path: impl Into<PathBuf>) -> Result<Relane> {
        let path = path.into();
        let opening = async {
            let opened = tokio::task::spawn_blocking(move || embedded::open(&path)).await;
            Ok(opened.map_err(|error| StoreError::Failed(error.to_string()))?? as Arc<dyn Store>)
        };
        self.build(opening).await
    }

    /// Like [`open`](Self::open), on any store.
    pub async fn open_store(self, store: impl Store) -> Result<Relane> {
        self.build(async { Ok(Arc::new(store) as Arc<dyn Store>) }).await
    }

    /// The store is opened last, so that a bad set-up creates nothing.
    async fn build(self, store: impl Future<Output = Result<Arc<dyn Store>>>) -> Result<Relane> {
        let Self {
            mut rules,
            tools,
            models,
            mut agents,
            adjustments,
            hooks,
            toolsets,
            secrets,
            max_processes,
            node_mode,
        } = self;
        let adjusted = |mut spec: ToolSpec| {
            if let Some(adjust) = adjustments.get(&spec.name) {
                adjust(&mut spec);
            }
            KnownTool::new(spec)
        };
        for (what, limit) in [("concurrency", rules.lane_concurrency), ("max_processes", max_processes)] {
            if !(1..=limits::CALLS_IN_BATCH).contains(&limit) {
                return Err(Rejection::Invalid(format!(
                    "{what} must be from 1 to {}",
                    limits::CALLS_IN_BATCH
                ))
                .into());
            }
        }
        (rules.batch_weight, rules.lane_weight) = (strict_json::most_weight(), memory::for_one());
        rules.has_before_hook = !hooks.before.is_empty();
        rules.has_context = hooks.context.is_some();
        rules.has_approver = hooks.approver.is_some();
        let mut implementations = BTreeMap::new();
        for (spec, tool) in tools.into_values() {
            implementations.insert(spec.name.clone(), tool);
            rules.tools.insert(spec.name.clone(), adjusted(spec)?);
        }
        let secrets: Arc<[_]> =
            models.values().filter_map(|model| model.secret_variable()).chain(secrets).collect();
        let opening = Opening { hidden_env: secrets.clone() };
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
        let journal = Journal::open(store.await?).await?;
        rules.has_other_nodes = journal.cluster().is_some();
        if !agents.is_empty() {
            let tool = read_result(journal.clone());
            rules.tools.insert(READ_RESULT.into(), KnownTool::new(tool.spec())?);
            implementations.insert(READ_RESULT.into(), Arc::new(tool));
        }

        let relane = Relane::new(Shared {
            journal,
            toolsets,
            secrets,
            models,
            agents,
            rules: Arc::new(rules),
            tools: implementations,
            hooks,
            processes: Arc::new(Semaphore::new(max_processes)),
            quarantine: Arc::new(Semaphore::new(1)),
            feed: Default::default(),
            node_mode,
            serving: Default::default(),
            mailboxes: Default::default(),
            parked: Default::default(),
            phase: watch::Sender::new(Phase::Open),
        });
        let _ = subagents.shared.set(Arc::downgrade(relane.shared()));
        if relane.journal().cluster().is_some() {
            tokio::spawn(relane.shared().clone().keep_answering());
        }
        Ok(relane)
    }
}

type Adjustment = Box<dyn Fn(&mut ToolSpec) + Send + Sync>;
