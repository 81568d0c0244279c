//! Agents: a model, its instructions and its tools, and the rules that its runs keep to.
//!
//! ```
//! use relane::model::Scripted;
//! use relane::{Agent, Prompt, Relane};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> relane::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! let relane = Relane::builder()
//!     .model("default", Scripted::default())
//!     .agent(Agent::new("default").with_system("You are concise."))
//!     .open(folder.path())
//!     .await?;
//! let report = relane.lane("main")?.ask(Prompt::new("ping")).await?;
//! assert_eq!(report.answer.as_deref(), Some("I received: ping"));
//! # Ok(()) }
//! ```

mod compaction;
mod prompt;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

pub use self::compaction::{Compaction, History, KeepMessages, KeepTokens, PruneResults, Summarize};
pub use self::prompt::Prompt;
pub(crate) use self::prompt::SentPrompt;
use crate::error::{Rejection, check_name, suggestion};
use crate::model::{Message, Model};
use crate::policy::{AgentRules, Hidden, LUA, ModelRules, matches};
pub use crate::policy::{Cut, Trigger};
use crate::record::{Bounds, Capability, Mode, RunId};

/// The agent that a prompt goes to, and the model that an agent asks, unless they name another.
pub(crate) const DEFAULT: &str = "default";

type Gate = Box<dyn Fn(Answer) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
type Instructions = Arc<dyn Fn() -> io::Result<String> + Send + Sync>;

/// A named way to run prompts. Add it with [`Builder::agent`](crate::Builder::agent).
#[must_use]
pub struct Agent {
    pub(crate) name: String,
    pub(crate) description: String,
    models: Vec<String>,
    output_schema: Option<Value>,
    rules: AgentRules,
    pub(crate) instructions: Option<Instructions>,
    pub(crate) gates: Vec<Gate>,
    pub(crate) compaction: Option<Box<dyn Compaction>>,
}

/// An answer that would end its run, as a [stop gate](Agent::with_gate) sees it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Answer {
    /// The run's lane.
    pub lane: String,
    /// The run.
    pub run: RunId,
    /// What the model said.
    pub text: String,
    /// The conversation since the last compaction.
    pub messages: Arc<Vec<Message>>,
}

impl Agent {
    /// An agent that asks the model named `default`, and may use every tool.
    pub fn new(name: impl Into<String>) -> Self {
        let rules = AgentRules {
            system: "".into(),
            tools: None,
            hidden: Hidden::Nothing,
            models: Vec::new(),
            unusable: None,
            capability: Capability::Full,
            mode: Mode::Parallel,
            bounds: Bounds::default(),
            retries: 5,
            loop_limit: 16,
            output: None,
            must_call: Vec::new(),
            has_gates: false,
            has_instructions: false,
            gate_retries: 3,
            trigger: Trigger::Overflow,
            continue_on_overflow: false,
        };
        Self {
            name: name.into(),
            description: String::new(),
            models: vec![DEFAULT.into()],
            output_schema: None,
            rules,
            instructions: None,
            gates: Vec::new(),
            compaction: None,
        }
    }

    /// Sets which of the executor's [models](crate::Builder::model) it asks.
    pub fn with_model(mut self, model: impl Into<String>) -> Self {
        self.models[0] = model.into();
        self
    }

    /// Adds a model that takes over, for the rest of a run, when those before it have failed.
    pub fn with_fallback(mut self, model: impl Into<String>) -> Self {
        self.models.push(model.into());
        self
    }

    /// Sets the system prompt.
    pub fn with_system(mut self, system: impl Into<Arc<str>>) -> Self {
        self.rules.system = system.into();
        self
    }

    /// Adds what `read` gives to the system prompt. It is called when a run starts, on a thread that may block, and its
    /// text is stored with that run. An error fails the run.
    pub fn with_instructions(
        mut self,
        read: impl Fn() -> io::Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.instructions = Some(Arc::new(read));
        self.rules.has_instructions = true;
        self
    }

    /// Limits it to these tools. A name that ends in `*` stands for all that start with it.
    pub fn with_tools(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rules.tools = Some(tools.into_iter().map(Into::into).collect());
        self
    }

    /// Sets what other agents are told of it, for choosing a subagent.
    pub fn with_description(mut self, description: impl Into<String>) -> Self {
        self.description = description.into();
        self
    }

    /// Takes the tools that need no approval off the model's list, and describes them in the `lua` tool instead.
    pub fn in_code_mode(mut self) -> Self {
        self.rules.hidden = Hidden::Ungated;
        self
    }

    /// Like [`in_code_mode`](Self::in_code_mode), but for these tools.
    pub fn in_code_mode_for(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rules.hidden = Hidden::Named(tools.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the most that its runs may do.
    pub fn with_capability(mut self, capability: Capability) -> Self {
        self.rules.capability = capability;
        self
    }

    /// Sets how the calls of one response run. By default, side by side.
    pub fn with_mode(mut self, mode: Mode) -> Self {
        self.rules.mode = mode;
        self
    }

    /// Sets what a run may spend, where its prompt does not say.
    pub fn with_bounds(mut self, bounds: Bounds) -> Self {
        self.rules.bounds = bounds;
        self
    }

    /// Sets how often a failed request is made again to one model. By default 5.
    pub fn with_retries(mut self, retries: u32) -> Self {
        self.rules.retries = retries;
        self
    }

    /// Sets after how many turns of the same calls a run ends. The model is reminded halfway. By default 16,
    /// and 0 allows any loop.
    pub fn with_loop_limit(mut self, turns: u32) -> Self {
        self.rules.loop_limit = turns;
        self
    }

    /// Requires the answer to be JSON that fits this schema. It becomes the run's
    /// [`output`](crate::RunReport::output). The model gets three reminders.
    pub fn with_output_schema(mut self, schema: Value) -> Self {
        self.output_schema = Some(schema);
        self
    }

    /// Adds a stop gate that refuses any answer until a call of `tool` has succeeded in the run.
    pub fn requiring_call(mut self, tool: impl Into<String>, reminder: impl Into<String>) -> Self {
        self.rules.must_call.push((tool.into(), reminder.into()));
        self
    }

    /// Adds a stop gate. Its error is a reminder, with which the model tries again. After a crash it may be
    /// asked about the same answer again, so it must have no effect.
    pub fn with_gate<F>(mut self, gate: impl Fn(Answer) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        self.gates.push(Box::new(move |answer| gate(answer).boxed()));
        self
    }

    /// Sets how many reminders the stop gates may give in one run. By default 3.
    pub fn with_gate_retries(mut self, retries: u32) -> Self {
        self.rules.gate_retries = retries;
        self
    }

    /// Sets how its context is kept small. Without one, the oldest messages go when a request would not fit.
    pub fn with_compaction(mut self, strategy: impl Compaction) -> Self {
        self.compaction = Some(Box::new(strategy));
        self
    }

    /// Sends a request that seems too long even after compaction, where the run would otherwise fail.
    pub fn continuing_on_overflow(mut self) -> Self {
        self.rules.continue_on_overflow = true;
        self
    }

    /// The agent's rules for the machine. Fails if it names an unknown model or tool. In `tools`, `NAME*` stands for
    /// any tool that starts with NAME.
    pub(crate) fn rules(
        &self,
        models: &BTreeMap<String, Arc<dyn Model>>,
        tools: &BTreeSet<&str>,
    ) -> Result<AgentRules, Rejection> {
        check_name("an agent's name", &self.name)?;
        let invalid = |why: String| Rejection::Invalid(format!("agent {:?}: {why}", self.name));
        let mut rules = self.rules.clone();
        for name in &self.models {
            let hint = || suggestion(name, models.keys().map(String::as_str));
            let model =
                models.get(name).ok_or_else(|| invalid(format!("there is no model {name:?}{}", hint())))?;
            rules.models.push(ModelRules { name: name.clone(), window: model.context_window() });
            rules.unusable =
                rules.unusable.or_else(|| Some(format!("model {name:?}: {}", model.unusable()?)));
        }
        if !matches!(rules.hidden, Hidden::Nothing) && !tools.contains(LUA) {
            return Err(invalid("code mode needs the `lua` tool".into()));
        }
        let hidden = if let Hidden::Named(hidden) = &rules.hidden { Some(hidden) } else { None };
        let required = rules.must_call.iter().map(|(tool, _)| tool);
        if let Some(tool) = rules
            .tools
            .iter()
            .chain(hidden)
            .flatten()
            .chain(required.clone())
            .find(|tool| !tools.iter().any(|known| matches(known, tool) || matches(tool, known)))
        {
            return Err(invalid(format!(
                "there is no tool {tool:?}{}",
                suggestion(tool, tools.iter().copied())
            )));
        }
        if let Some(tool) = required.clone().find(|tool| !rules.may_use(tool)) {
            return Err(invalid(format!("it must call {tool:?}, which is not among its tools")));
        }
        check_bounds(rules.bounds).map_err(invalid)?;
        if rules.loop_limit == 1 {
            return Err(invalid("a loop takes at least 2 turns; 0 turns the guard off".into()));
        }
        if let Some(schema) = &self.output_schema {
            let validator = jsonschema::validator_for(schema)
                .map_err(|error| invalid(format!("its output schema is not a JSON Schema: {error}")))?;
            rules.output = Some(Arc::new(validator));
            let system = format!(
                "{}\n\nYour final answer must be JSON alone, and fit this JSON Schema:\n{schema}",
                rules.system
            );
            rules.system = system.trim_start().into();
        }
        rules.has_gates = !self.gates.is_empty();
        rules.trigger = self.compaction.as_ref().map(|strategy| strategy.trigger()).unwrap_or_default();
        Ok(rules)
    }
}

fn check_bounds(bounds: Bounds) -> Result<(), String> {
    if bounds.steps == Some(0) { Err("a run needs at least 1 step".into()) } else { Ok(()) }
}
