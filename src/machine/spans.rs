//! The spans of runs, model requests and calls, under OpenTelemetry's conventions for generative AI.
//!
//! A span is made when it ends. Its ids follow from what is stored, so a run stays one trace across a crash.

use serde_json::{Value, json};

use super::Machine;
use super::moves::CallContext;
use super::state::Run;
use crate::record::{CallId, Ending, Event, EventKind, Outcome, Timestamp, TraceParent, Usage};

#[derive(Debug)]
pub(crate) struct Span {
    pub(crate) id: TraceParent,
    pub(crate) parent: Option<TraceParent>,
    pub(crate) name: String,
    pub(crate) is_request: bool,
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    /// Those that are null are left out.
    pub(crate) attributes: Vec<(&'static str, Value)>,
    /// The kind of failure.
    pub(crate) error: Option<String>,
}

impl Run {
    /// The place in its trace of the span that has these bytes for a name.
    fn span(&self, name: &[u8]) -> TraceParent {
        let (hash, parent) = (blake3::hash(name), self.traceparent.0);
        TraceParent {
            trace: parent.map_or(self.id.to_bytes(), |parent| parent.trace),
            span: std::array::from_fn(|index| hash.as_bytes()[index]),
            is_sampled: parent.is_none_or(|parent| parent.is_sampled),
        }
    }

    fn own_span(&self) -> TraceParent {
        self.span(&self.id.to_bytes())
    }

    fn span_of_call(&self, call: CallId) -> TraceParent {
        self.span(&call.to_bytes())
    }
}

/// For the call's tool. Without spans of our own, it is the caller's.
pub(super) fn traceparent_of(context: &CallContext) -> Option<TraceParent> {
    context.rules.tracing.map(|_| context.run.span_of_call(context.id)).or(context.run.traceparent.0)
}

fn spent(usage: Usage) -> [(&'static str, Value); 6] {
    let if_any = |count: u64| json!(Some(count).filter(|&count| count > 0));
    [
        ("gen_ai.usage.input_tokens", usage.input_tokens.into()),
        ("gen_ai.usage.output_tokens", usage.output_tokens.into()),
        ("gen_ai.usage.cache_read.input_tokens", if_any(usage.cache_read_tokens)),
        ("gen_ai.usage.cache_creation.input_tokens", if_any(usage.cache_write_tokens)),
        ("gen_ai.usage.reasoning.output_tokens", if_any(usage.reasoning_tokens)),
        ("relane.cost_nanos", if_any(usage.cost_nanos)),
    ]
}

impl Machine {
    /// The span that this event, which is not yet applied, ends.
    pub(super) fn span_of(&mut self, event: &Event) -> Option<Span> {
        let with_content = self.rules.tracing?.with_content;
        let mut span = match &event.kind {
            EventKind::SampleStarted { .. } => {
                self.sampling_since = Some(event.at);
                return None;
            }
            EventKind::ResponseStored { usage, finish, .. } => {
                let mut span = self.span_of_request(event)?;
                span.attributes.extend(spent(*usage));
                span.attributes.push(("gen_ai.response.finish_reasons", json!([finish])));
                span
            }
            EventKind::SampleDiscarded { why, .. } => {
                Span { error: Some(why.to_string()), ..self.span_of_request(event)? }
            }
            EventKind::CallFinished { call: id, outcome, reason, output, .. } => {
                let (run, call) = self.state.call(*id)?;
                let attributes = vec![
                    ("gen_ai.operation.name", "execute_tool".into()),
                    ("gen_ai.tool.name", json!(call.tool)),
                    ("gen_ai.tool.call.id", json!(call.caller_id.clone().unwrap_or(id.to_string()))),
                    (
                        "gen_ai.tool.call.arguments",
                        json!(with_content.then(|| call.shown_args().to_string())),
                    ),
                    ("gen_ai.tool.call.result", json!(with_content.then(|| output.to_text()))),
                    ("relane.call", json!(id)),
                    ("relane.outcome", json!(outcome)),
                    ("relane.reason", json!(reason)),
                    ("relane.attempts", json!(call.attempts)),
                ];
                Span {
                    id: run.span_of_call(*id),
                    parent: Some(call.parent.map_or(run.own_span(), |(parent, _)| run.span_of_call(parent))),
                    name: format!("execute_tool {}", call.tool),
                    is_request: false,
                    start: id.minted_at(),
                    end: event.at,
                    attributes,
                    error: (*outcome != Outcome::Ok).then(|| outcome.to_string()),
                }
            }
            EventKind::RunEnded { run, ending, .. } => {
                span_of_run(self.state.run(*run)?, ending, event.at, with_content)
            }
            _ => return None,
        };
        span.start = span.start.min(span.end);
        Some(span).filter(|span| span.id.is_sampled)
    }

    fn span_of_request(&mut self, event: &Event) -> Option<Span> {
        let run = self.state.current()?;
        let ours = &self.rules.agents.get(run.agent()?)?.model(run.turns.as_ref()?.model).name;
        let (provider, model) =
            self.rules.model_names.get(ours).map_or(("relane", ours), |(provider, name)| (*provider, name));
        Some(Span {
            id: run.span(&[&run.id.to_bytes()[..], &event.seq.to_be_bytes()].concat()),
            parent: Some(run.own_span()),
            name: format!("chat {model}"),
            is_request: true,
            // The start of one that a crash has cut short is not at hand.
            start: self.sampling_since.take().unwrap_or(self.state.updated_at),
            end: event.at,
            attributes: vec![
                ("gen_ai.operation.name", "chat".into()),
                ("gen_ai.provider.name", provider.into()),
                ("gen_ai.request.model", json!(model)),
            ],
            error: None,
        })
    }
}

fn span_of_run(run: &Run, ending: &Ending, end: Timestamp, with_content: bool) -> Span {
    let status = json!(ending)["status"].take();
    let operation = if run.turns.is_some() { "invoke_agent" } else { "invoke_workflow" };
    let prompt = run.turns.as_ref().filter(|_| with_content).map(|turns| {
        json!([{"role": "user", "parts": [{"type": "text", "content": turns.task.prompt}]}]).to_string()
    });
    let mut attributes = vec![
        ("gen_ai.operation.name", operation.into()),
        ("gen_ai.agent.name", json!(run.agent())),
        ("gen_ai.input.messages", json!(prompt)),
        ("relane.run", json!(run.id)),
        ("relane.status", status.clone()),
    ];
    attributes.extend(run.turns.iter().flat_map(|_| spent(run.usage)));
    Span {
        id: run.own_span(),
        parent: run.traceparent.0,
        name: format!("{operation} {}", run.agent().unwrap_or("batch")),
        is_request: false,
        start: run.id.minted_at(),
        end,
        attributes,
        error: status
            .as_str()
            .filter(|_| !matches!(ending, Ending::Completed | Ending::Stopped))
            .map(String::from),
    }
}
