//! An `[agents.NAME]` table.

use serde::Deserialize;

use super::file::{Money, Schema, Span};
use crate::agent::{KeepMessages, KeepTokens, PruneResults, Summarize};
use crate::{Agent, Bounds, Capability, Mode};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [agents.default]")]
pub(super) struct AgentTable {
    model: Option<String>,
    fallbacks: Vec<String>,
    system: String,
    pub(super) instructions: Vec<String>,
    tools: Option<Vec<String>>,
    capability: Capability,
    mode: Mode,
    code_mode: bool,
    code_tools: Option<Vec<String>>,
    description: String,
    max_steps: Option<u64>,
    max_tool_calls: Option<u64>,
    max_tokens: Option<u64>,
    pub(super) max_cost: Option<Money>,
    deadline: Option<Span>,
    retries: Option<u32>,
    loop_limit: Option<u32>,
    output_schema: Option<Schema>,
    must_call: Vec<String>,
    gate_retries: Option<u32>,
    compaction: Option<CompactionTable>,
    on_overflow: OnOverflow,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CompactionTable {
    KeepMessages(usize),
    KeepTokens(u64),
    PruneResults(u64),
    Summarize(u64),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OnOverflow {
    #[default]
    Fail,
    Continue,
}

impl AgentTable {
    pub(super) fn agent(&self, name: &str) -> Agent {
        fn with<T>(
            agent: Agent,
            given: impl IntoIterator<Item = T>,
            set: impl FnMut(Agent, T) -> Agent,
        ) -> Agent {
            given.into_iter().fold(agent, set)
        }
        let bounds = Bounds {
            steps: self.max_steps,
            tool_calls: self.max_tool_calls,
            tokens: self.max_tokens,
            cost_nanos: self.max_cost.map(|cost| cost.0),
            deadline_ms: None,
        };
        let mut agent = Agent::new(name)
            .with_system(self.system.as_str())
            .with_capability(self.capability)
            .with_mode(self.mode)
            .with_description(&self.description)
            .with_bounds(self.deadline.map_or(bounds, |span| bounds.with_deadline(span.0)));
        agent = with(agent, &self.model, Agent::with_model);
        agent = with(agent, &self.fallbacks, Agent::with_fallback);
        agent = with(agent, &self.tools, Agent::with_tools);
        agent = match (self.code_mode, &self.code_tools) {
            (false, _) => agent,
            (true, None) => agent.in_code_mode(),
            (true, Some(tools)) => agent.in_code_mode_for(tools),
        };
        agent = with(agent, self.retries, Agent::with_retries);
        agent = with(agent, self.loop_limit, Agent::with_loop_limit);
        agent = with(agent, self.gate_retries, Agent::with_gate_retries);
        agent = with(agent, &self.output_schema, |agent, schema| agent.with_output_schema(schema.0.clone()));
        agent = with(agent, &self.must_call, |agent, tool| {
            agent.requiring_call(
                tool,
                format!("[You must call {tool}, and it must succeed, before you answer.]"),
            )
        });
        agent = with(agent, self.compaction, |agent, strategy| match strategy {
            CompactionTable::KeepMessages(messages) => agent.with_compaction(KeepMessages::new(messages)),
            CompactionTable::KeepTokens(tokens) => agent.with_compaction(KeepTokens::new(tokens)),
            CompactionTable::PruneResults(tokens) => agent.with_compaction(PruneResults::new(tokens)),
            CompactionTable::Summarize(tokens) => agent.with_compaction(Summarize::new(tokens)),
        });
        if self.on_overflow == OnOverflow::Continue { agent.continuing_on_overflow() } else { agent }
    }
}
