//! Setting up an executor: its tools, models, agents, hooks and store.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use relane_storage::admin::embedded;
use relane_storage::{Store, StoreError};
use tokio::sync::{Semaphore, watch};

use super::hooks::Hooks;
use super::registry::{Checked, Declared};
use super::shared::{Phase, Shared};
use super::{Approver, BeforeTool, Lifecycle, NodeMode, Relane, RunInfo};
use crate::agent::Agent;
use crate::error::{Rejection, Result};
use crate::journal::Journal;
use crate::model::Model;
use crate::policy::{Approval, OnRepeat, OnUnknown, Rules, ToolSpec};
use crate::record::{Capability, Output};
use crate::tool::functions::{FunctionTool, Programs};
use crate::tool::{CallInfo, Context, Supervisors, Tool, ToolError, Toolset};
use crate::{limits, memory, strict_json};

/// Sets up a [`Relane`].
#[must_use]
pub struct Builder {
    declared: Declared,
    hooks: Hooks,
    supervisors: Option<Arc<dyn Supervisors>>,
    programs: Arc<Programs>,
    max_processes: usize,
    node_mode: NodeMode,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            declared: Declared::default(),
            hooks: Hooks::default(),
            supervisors: None,
            programs: Arc::default(),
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
            self.declared.tools.insert(spec.name.clone(), (spec, tool));
        }
        self
    }

    /// Adds tools that are found when the executor opens. They never replace a tool that was added directly.
    pub fn toolset(mut self, toolset: impl Toolset) -> Self {
        self.declared.toolsets.push(Box::new(toolset));
        self
    }

    /// Overrides what the named tool declares, whether it is added or comes with the agents.
    pub(crate) fn adjusting(
        mut self,
        tool: &str,
        adjust: impl Fn(&mut ToolSpec) + Send + Sync + 'static,
    ) -> Self {
        self.declared.adjustments.insert(tool.into(), Box::new(adjust));
        self
    }

    /// Adds a model under a name that agents use. A model named `default` also creates an agent of that name, unless
    /// one was added.
    pub fn model(mut self, name: impl Into<String>, model: impl Model) -> Self {
        self.declared.models.insert(name.into(), Arc::new(model));
        self
    }

    /// Adds an agent, in place of any earlier one of its name.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.declared.agents.insert(agent.name.clone(), agent);
        self
    }

    /// Adds hooks for the start and end of every run.
    pub fn lifecycle(mut self, hooks: impl Lifecycle) -> Self {
        self.hooks.lifecycles.push(Box::new(hooks));
        self
    }

    /// Which calls wait for approval. By default, those of destructive tools.
    pub fn approval(mut self, approval: Approval) -> Self {
        self.declared.rules.approval = approval;
        self
    }

    /// Who is asked for approval first.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.hooks.approver = Some(Arc::new(approver));
        self
    }

    /// What becomes of an interrupted call that nothing else settles. By default it is `unknown`.
    pub fn on_unknown(mut self, on_unknown: OnUnknown) -> Self {
        self.declared.rules.on_unknown = on_unknown;
        self
    }

    /// What becomes of a repeat of an unknown call. By default it waits for a person.
    pub fn on_repeat(mut self, on_repeat: OnRepeat) -> Self {
        self.declared.rules.on_repeat = on_repeat;
        self
    }

    /// The most that any run may do. By default, everything.
    pub fn capability(mut self, capability: Capability) -> Self {
        self.declared.rules.capability = capability;
        self
    }

    /// How many calls of one lane may run at once. By default 32.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.declared.rules.lane_concurrency = calls;
        self
    }

    /// How many calls that start processes may run at once, over all lanes. By default 128.
    pub fn max_processes(mut self, calls: usize) -> Self {
        self.max_processes = calls;
        self
    }

    pub(crate) fn metering(mut self, tokens_per_credit: std::num::NonZeroU64) -> Self {
        self.declared.rules.tokens_per_credit = tokens_per_credit.get();
        self
    }

    /// For the rules that only the settings have.
    pub(crate) fn setting(mut self, set: impl FnOnce(&mut Rules)) -> Self {
        set(&mut self.declared.rules);
        self
    }

    /// Keeps these environment variables from tools' processes, whatever their names look like.
    pub fn hiding_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.declared.secrets.extend(names.into_iter().map(Into::into));
        self
    }

    /// How long a call waits for a tool whose MCP server is down. By default it fails at once.
    pub fn wait_for_tool(mut self, longest: std::time::Duration) -> Self {
        self.declared.rules.wait_for_tool = Some(longest).filter(|longest| !longest.is_zero());
        self
    }

    /// Gives the named tool the probe of `prober`, which is asked if the tool's own settles nothing.
    pub(crate) fn probing(mut self, tool: &str, prober: Arc<dyn Tool>) -> Self {
        self.declared.probers.insert(tool.into(), prober);
        self
    }

    pub(crate) fn supervisors(mut self, supervisors: Arc<dyn Supervisors>) -> Self {
        self.supervisors = Some(supervisors);
        self
    }

    pub(crate) fn programs(self, programs: Arc<Programs>) -> Self {
        Self { programs, ..self }
    }

    pub(crate) fn exporting_spans(mut self, sink: Option<&'static dyn super::SpanSink>) -> Self {
        self.hooks.spans = sink;
        self
    }

    pub(crate) fn node_mode(mut self, node_mode: NodeMode) -> Self {
        self.node_mode = node_mode;
        self
    }

    pub(crate) fn origin(mut self, origin: String) -> Self {
        self.declared.rules.origin = Some(origin);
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
    async fn build(mut self, store: impl Future<Output = Result<Arc<dyn Store>>>) -> Result<Relane> {
        let checked = self.check().await?;
        let journal = Journal::open(store.await?).await?;
        let (registry, link_subagents) = checked.on(&journal)?;
        let relane = Relane::new(Shared {
            journal,
            registry: watch::Sender::new(registry),
            hooks: self.hooks,
            supervisors: self.supervisors,
            functions: FunctionTool { programs: self.programs, spec: ToolSpec::new("", "") },
            key_changed: Default::default(),
            callback_secret: Default::default(),
            max_processes: self.max_processes,
            processes: Arc::new(Semaphore::new(self.max_processes)),
            quarantine: Arc::new(Semaphore::new(1)),
            feed: Default::default(),
            node_mode: self.node_mode,
            serving: Default::default(),
            mailboxes: Default::default(),
            parked: Default::default(),
            phase: watch::Sender::new(Phase::Open),
        });
        link_subagents(Arc::downgrade(relane.shared()));
        if relane.journal().cluster().is_some() {
            tokio::spawn(relane.shared().clone().keep_answering());
        }
        Ok(relane)
    }

    /// Gives an open executor these rules, tools, models and agents. It keeps its hooks and its limit on processes.
    pub(crate) async fn apply_to(mut self, relane: &Relane) -> Result<()> {
        self.hooks.spans = relane.shared().hooks.spans;
        let (registry, link_subagents) = self.check().await?.on(relane.journal())?;
        link_subagents(Arc::downgrade(relane.shared()));
        relane.shared().registry.send_replace(registry);
        Ok(())
    }

    async fn check(&mut self) -> Result<Checked> {
        let mut declared = std::mem::take(&mut self.declared);
        let rules = &mut declared.rules;
        for (what, limit) in [("concurrency", rules.lane_concurrency), ("max_processes", self.max_processes)]
        {
            if !(1..=limits::CALLS_IN_BATCH).contains(&limit) {
                let why = format!("{what} must be from 1 to {}", limits::CALLS_IN_BATCH);
                return Err(Rejection::Invalid(why).into());
            }
        }
        (rules.batch_weight, rules.lane_weight) = (strict_json::most_weight(), memory::for_one());
        rules.has_before_hook = !self.hooks.before.is_empty();
        rules.tracing = self.hooks.spans.map(|sink| sink.tracing());
        rules.has_context = self.hooks.context.is_some();
        rules.has_approver = self.hooks.approver.is_some();
        declared.check().await
    }
}
