//! What every request starts with: the system prompt, and the tools on offer.

use std::sync::Arc;

use super::signature::signature;
use crate::machine::Machine;
use crate::model::tokens::tokens_in;
use crate::policy::{Hidden, LUA, READ_RESULT, ToolSpec, is_among};
use crate::record::json::{self, Fingerprint};
use crate::record::{EventKind, OfferedTool, RunId};

#[derive(Debug, Default)]
pub(in crate::machine) struct Preamble {
    /// The cache key: the run, the sizes of the added tools, withheld tools and instructions, and whether any result
    /// was cut.
    made_for: Option<(RunId, [usize; 3], bool)>,
    pub(super) system: Arc<str>,
    pub(super) tools: Arc<[OfferedTool]>,
    pub(super) digest: String,
    pub(super) tokens: u64,
}

impl Preamble {
    pub(in crate::machine) fn mark_stale(&mut self) {
        self.made_for = None;
    }

    pub(super) fn event(&self, run: RunId) -> EventKind {
        EventKind::ContextSet {
            run,
            digest: self.digest.clone(),
            system: self.system.clone(),
            tools: self.tools.clone(),
        }
    }
}

impl Machine {
    pub(super) fn refresh_preamble(&mut self) {
        let Some(context) = self.context() else { return };
        let (added, withheld, has_cuts) =
            (&self.state.added_tools, &context.turns.withheld, context.transcript.has_cut_results());
        let instructions = context.turns.instructions.0.as_deref();
        let sizes = [added.len(), withheld.len(), instructions.map_or(0, str::len)];
        let made_for = Some((context.run.id, sizes, has_cuts));
        if self.preamble.made_for == made_for {
            return;
        }
        let offer = |tool: &ToolSpec| OfferedTool {
            name: tool.name.clone(),
            description: tool.description.clone(),
            parameters: tool.parameters.clone(),
        };
        let usable =
            (self.rules.offered(context.run.capability, added, Some(context.agent))).filter(|tool| {
                !withheld.contains(&tool.name)
                    && (has_cuts || tool.name != READ_RESULT)
                    && context.run.inherits(&tool.name)
            });
        let (hidden, shown): (Vec<_>, Vec<_>) = usable.partition(|tool| match &context.agent.hidden {
            _ if [LUA, READ_RESULT].contains(&tool.name.as_str()) => false,
            Hidden::Nothing => false,
            Hidden::Ungated => !self.rules.needs_approval(tool),
            Hidden::Named(tools) => is_among(tools, &tool.name),
        });
        let mut tools: Vec<OfferedTool> = shown.into_iter().map(offer).collect();
        if let Some(lua) = tools.iter_mut().find(|tool| tool.name == LUA && !hidden.is_empty()) {
            lua.description += "\n\nThese tools can be called only from a script:";
            lua.description.extend(hidden.into_iter().map(|tool| format!("\n- {}", signature(tool))));
        }
        let tools: Arc<[OfferedTool]> = tools.into();
        let system: Arc<str> = match instructions {
            Some(text) => format!("{}\n\n{text}", context.agent.system).trim_start().into(),
            None => context.agent.system.clone(),
        };
        let (mut digest, mut bytes) = (Fingerprint::default(), system.len());
        digest.text(&system);
        for OfferedTool { name, description, parameters } in tools.iter() {
            digest.text(name).text(description).value(parameters);
            bytes += name.len() + description.len() + json::size(parameters).unwrap_or(0);
        }
        self.preamble =
            Preamble { made_for, system, tools, digest: digest.finish(), tokens: tokens_in(bytes) };
    }
}
