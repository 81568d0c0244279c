//! What the embedder has declared: the tools' properties, and the rules that apply to all of them.

mod agent;
mod call_rules;
mod function;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::agent::{
    AGENT, AgentRules, BASH, BASH_INCIDENTAL_ARG, Hidden, JOB, LUA, ModelRules, READ_RESULT, is_among,
    matches,
};
pub use self::agent::{Cut, Trigger};
pub(crate) use self::call_rules::CallRules;
pub(crate) use self::function::{label_in, labelled};
pub use self::spec::{Access, Retry, ToolSpec};
use crate::error::{Rejection, check_name, suggestion};
use crate::limits;
use crate::record::{Capability, Price, display_as_json_name, json};

/// Which calls wait for approval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approval {
    /// None.
    Never,
    /// Those of [destructive](ToolSpec::destructive) tools.
    #[default]
    Destructive,
    /// All.
    Always,
}

/// What becomes of an interrupted call that can be neither replayed nor settled by a probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnUnknown {
    /// Its outcome is `unknown`, and the batch goes on.
    #[default]
    Continue,
    /// It waits for a person to say what happened.
    Hold,
}

/// What becomes of a call with the tool and arguments of an unresolved unknown one in its lane.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnRepeat {
    /// It waits for a person, whatever the approval policy says.
    #[default]
    Ask,
    /// It does not run.
    Refuse,
    /// It is treated like any other call.
    Allow,
}

display_as_json_name!(Approval, OnUnknown, OnRepeat);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Tracing {
    /// Whether spans have prompts, arguments and results.
    pub(crate) with_content: bool,
}

/// All that the machine knows of the world beyond its lane.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) approval: Approval,
    pub(crate) approval_timeout: Option<Duration>,
    pub(crate) call_rules: Option<std::sync::Arc<dyn CallRules>>,
    /// For each tool, the arguments that are not to be shown. They count even while the tool is away.
    pub(crate) redactions: BTreeMap<String, Vec<String>>,
    /// By the names of the models.
    pub(crate) prices: BTreeMap<String, Price>,
    /// By the same, the name of the provider and the one that it has for the model.
    pub(crate) model_names: BTreeMap<String, (&'static str, String)>,
    /// None unless spans are exported.
    pub(crate) tracing: Option<Tracing>,
    pub(crate) on_unknown: OnUnknown,
    pub(crate) on_repeat: OnRepeat,
    pub(crate) capability: Capability,
    pub(crate) lane_concurrency: usize,
    /// Where these rules come from. It is stored with each run.
    pub(crate) origin: Option<String>,
    pub(crate) tokens_per_credit: u64,
    /// Which notices to store.
    pub(crate) notify_on: Vec<NoticeKind>,
    pub(crate) has_before_hook: bool,
    pub(crate) has_context: bool,
    pub(crate) has_approver: bool,
    /// Whether the store is shared, so that a lane may have had an owner that is still alive.
    pub(crate) has_other_nodes: bool,
    /// [`limits::BATCH_WEIGHT`], or less in a process with little memory.
    pub(crate) batch_weight: usize,
    /// The most that a lane's unfinished runs may weigh when one more is accepted.
    pub(crate) lane_weight: usize,
    /// How long a call waits for a tool that is away. None if it does not.
    pub(crate) wait_for_tool: Option<Duration>,
    /// The servers that were down when their tools were listed: what those tools' names start with, and why.
    pub(crate) away: BTreeMap<String, String>,
    pub(crate) tools: BTreeMap<String, KnownTool>,
    pub(crate) agents: BTreeMap<String, AgentRules>,
}

/// What a notice tells of: a call that needs one of the first two, or a run that has ended in one of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoticeKind {
    Approval,
    Resolution,
    Failed,
    Bounded,
    Completed,
}

impl NoticeKind {
    pub(crate) const USUAL: [Self; 2] = [Self::Approval, Self::Resolution];
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            approval: Approval::default(),
            approval_timeout: None,
            call_rules: None,
            redactions: BTreeMap::new(),
            prices: BTreeMap::new(),
            model_names: BTreeMap::new(),
            tracing: None,
            on_unknown: OnUnknown::default(),
            on_repeat: OnRepeat::default(),
            capability: Capability::default(),
            lane_concurrency: 32,
            origin: None,
            tokens_per_credit: 1000,
            notify_on: Vec::new(),
            has_before_hook: false,
            has_context: false,
            has_approver: false,
            has_other_nodes: false,
            batch_weight: limits::BATCH_WEIGHT,
            lane_weight: usize::MAX,
            wait_for_tool: None,
            away: BTreeMap::new(),
            tools: BTreeMap::new(),
            agents: BTreeMap::new(),
        }
    }
}

/// Offering and dispatching a tool both go through `available` and `permits`, so they cannot disagree.
impl Rules {
    /// The named tool, if a lane with these added tools has it for this agent, or for a batch.
    pub(crate) fn available(
        &self,
        name: &str,
        added: &BTreeSet<String>,
        agent: Option<&AgentRules>,
    ) -> Option<&KnownTool> {
        self.tools.get(name).filter(|tool| match agent {
            Some(_) if tool.spec.only_for_gateway => false,
            // An agent that could start a job may look after it.
            Some(_) if name == READ_RESULT || (name == JOB && added.contains(JOB)) => true,
            _ => {
                (!tool.spec.on_demand || added.contains(name))
                    && agent.is_none_or(|agent| agent.may_use(name))
            }
        })
    }

    /// Why there is no such tool, if that is because its server is down.
    pub(crate) fn why_away(&self, tool: &str) -> Option<&str> {
        let server = self.away.iter().find(|(prefix, _)| tool.starts_with(*prefix));
        server.filter(|_| !self.tools.contains_key(tool)).map(|(_, why)| why.as_str())
    }

    pub(crate) fn permits(&self, run: Capability, tool: &ToolSpec) -> bool {
        self.capability.min(run).allows(tool.access)
    }

    pub(crate) fn offered(
        &self,
        run: Capability,
        added: &BTreeSet<String>,
        agent: Option<&AgentRules>,
    ) -> impl Iterator<Item = &ToolSpec> {
        let available = self.tools.keys().filter_map(move |name| self.available(name, added, agent));
        available.map(|tool| &tool.spec).filter(move |tool| !tool.only_for_gateway && self.permits(run, tool))
    }

    pub(crate) fn needs_approval(&self, tool: &ToolSpec) -> bool {
        match self.approval {
            _ if let Some(needs) = tool.approval => needs,
            Approval::Never => false,
            Approval::Destructive => tool.destructive,
            Approval::Always => true,
        }
    }

    /// Our name for a tool, and its own. They differ for a tool of a wrapped MCP server.
    pub(crate) fn names_of<'a>(&self, tool: &'a str) -> [&'a str; 2] {
        let is_wrapped = self.tools.get(tool).is_some_and(|tool| tool.spec.only_for_gateway);
        [tool, tool.split_once("__").filter(|_| is_wrapped).map_or(tool, |(_, own)| own)]
    }

    /// The first of the agent's models that has no price.
    pub(crate) fn unpriced_model<'a>(&self, agent: &'a AgentRules) -> Option<&'a str> {
        agent.models.iter().map(|model| model.name.as_str()).find(|&model| !self.prices.contains_key(model))
    }

    /// The named agent, if this process can run it.
    pub(crate) fn usable_agent(&self, name: &str) -> Result<&AgentRules, Rejection> {
        match self.agents.get(name) {
            Some(AgentRules { unusable: Some(why), .. }) => Err(Rejection::Invalid(why.clone())),
            Some(agent) => Ok(agent),
            None if self.agents.is_empty() => Err(Rejection::NoModel),
            None => {
                let hint = suggestion(name, self.agents.keys().map(String::as_str));
                Err(Rejection::Invalid(format!("there is no agent {name:?}{hint}")))
            }
        }
    }
}

/// A tool whose name and schema are valid.
#[derive(Debug)]
pub(crate) struct KnownTool {
    pub(crate) spec: ToolSpec,
    validator: jsonschema::Validator,
}

impl KnownTool {
    pub(crate) fn new(spec: ToolSpec) -> Result<Self, Rejection> {
        check_name("a tool's name", &spec.name)?;
        json::size(&spec.parameters).ok_or_else(|| {
            Rejection::Invalid(format!("the parameters of tool {:?} have {}", spec.name, json::flaw()))
        })?;
        let validator = jsonschema::validator_for(&spec.parameters).map_err(|error| {
            Rejection::Invalid(format!(
                "the parameters of tool {:?} are not a JSON Schema: {error}",
                spec.name
            ))
        })?;
        Ok(Self { spec, validator })
    }

    /// What is wrong with `args`, if anything.
    pub(crate) fn complaint(&self, args: &Value) -> Option<String> {
        if args.is_object() {
            let complaint = complaint(&self.validator, args, "the arguments")?;
            let known = self.spec.parameters["properties"].as_object();
            Some(match known.filter(|known| !known.is_empty() && complaint.contains("unexpected")) {
                Some(known) => {
                    format!("{complaint}; it takes {}", Vec::from_iter(known.keys().cloned()).join(", "))
                }
                None => complaint,
            })
        } else {
            Some("they are not a JSON object".into())
        }
    }
}

/// How `value`, which a message calls `whole`, fails to fit a schema.
pub(crate) fn complaint(schema: &jsonschema::Validator, value: &Value, whole: &str) -> Option<String> {
    const COMPLAINTS: usize = 5;
    const COMPLAINT_CHARS: usize = 300;
    if schema.is_valid(value) {
        return None;
    }
    let complaints = schema.iter_errors(value).take(COMPLAINTS).map(|error| {
        // Masked, since the offending value may be megabytes long.
        let place = error.instance_path().to_string();
        let placeholder = if place.is_empty() { whole.to_owned() } else { format!("the value at {place}") };
        error.masked_with(placeholder).to_string().chars().take(COMPLAINT_CHARS).collect::<String>()
    });
    Some(complaints.collect::<Vec<_>>().join("; "))
}
