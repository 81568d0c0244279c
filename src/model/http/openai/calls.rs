//! Tool calls from their fragments. Servers disagree on `index` and `id`, so neither is trusted alone.

use serde_json::{Map, Value};

use crate::limits;
use crate::model::http::assembly::{self, Context, text_of};
use crate::model::http::failure::Failure;
use crate::model::http::fragments;
use crate::model::{Finish, Opaque, ToolCall};

#[derive(Default)]
pub(super) struct Calls(Vec<Draft>);

#[derive(Default)]
struct Draft {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Map<String, Value>,
    /// The position of an earlier call with the same index and id, of which this one may turn out to be a repeat.
    follows: Option<usize>,
}

impl Calls {
    /// Adds a call that is known to be whole.
    pub(super) fn push(&mut self, call: &Value) -> Result<bool, Failure> {
        self.start(call, None)
    }

    /// Adds a fragment, and says whether it held anything.
    pub(super) fn merge(&mut self, fragment: &Value) -> Result<bool, Failure> {
        let (index, id) = (fragment["index"].as_u64(), text_of(&fragment["id"]));
        let named = !text_of(&fragment["function"]["name"]).is_empty();
        let fits = |draft: &Draft| {
            let same_id = id.is_empty() || draft.id == id || draft.id.is_empty() && !named;
            same_id && (index.is_none() || draft.index.is_none() || draft.index == index)
        };
        // Some servers make up a new id for each fragment.
        let only_arguments = !named && !text_of(&fragment["function"]["arguments"]).is_empty();
        let by_index =
            || self.0.iter().rposition(|draft| only_arguments && index.is_some() && draft.index == index);
        match self.0.iter().rposition(fits).or_else(by_index) {
            Some(place)
                if named && self.0[place].is_whole() && !self.0[place].is_only_opened_for(fragment) =>
            {
                self.start(fragment, Some(place))
            }
            Some(place) => Ok(self.0[place].absorb(fragment)),
            None => self.start(fragment, None),
        }
    }

    fn start(&mut self, fragment: &Value, follows: Option<usize>) -> Result<bool, Failure> {
        if self.0.len() >= limits::CALLS_IN_BATCH {
            return Err(Failure::terminal(format!("the response has over {} calls", limits::CALLS_IN_BATCH)));
        }
        let mut draft = Draft { index: fragment["index"].as_u64(), follows, ..Draft::default() };
        let grew = draft.absorb(fragment);
        if grew || !draft.id.is_empty() {
            self.0.push(draft);
        }
        Ok(grew)
    }

    pub(super) fn finish(self, finish: Finish, context: &Context) -> Result<Vec<ToolCall>, Failure> {
        let is_echo = |draft: &Draft| draft.follows.is_some_and(|place| draft.echoes(&self.0[place]));
        let mut calls = Vec::new();
        for draft in self.0.iter().filter(|draft| !is_echo(draft)) {
            if draft.name.is_empty() {
                if finish == Finish::Complete {
                    return Err(assembly::promised_calls());
                }
                continue;
            }
            let args = assembly::arguments(draft.arguments.clone(), finish);
            let mut call = ToolCall::new(context.names.ours(&draft.name), args).with_id(&draft.id);
            // Set even if it is empty, since it records which model issued the call's id.
            call.extra = Some(Opaque::new(context.provider, draft.extra.clone().into()));
            calls.push(call);
        }
        Ok(calls)
    }
}

impl Draft {
    fn is_whole(&self) -> bool {
        !self.name.is_empty() && fragments::is_whole(&self.arguments)
    }

    /// Whether its `{}` only stands in for the arguments that `fragment` begins.
    fn is_only_opened_for(&self, fragment: &Value) -> bool {
        !self.id.is_empty() && self.arguments.trim() == "{}" && fragment["function"]["name"] == *self.name
    }

    /// Whether this is only a repeated header or closing summary of `first`. Taking it for a call would run the tool
    /// twice.
    fn echoes(&self, first: &Self) -> bool {
        let repeats = !self.id.is_empty() && (self.arguments == first.arguments || self.arguments == "{}");
        self.name == first.name && (self.arguments.is_empty() || repeats)
    }

    fn absorb(&mut self, fragment: &Value) -> bool {
        let (function, before) = (&fragment["function"], self.name.len() + self.arguments.len());
        if self.id.is_empty() {
            self.id = text_of(&fragment["id"]).into();
        }
        // Some servers repeat the name in every fragment, and some split it.
        if self.name != text_of(&function["name"]) {
            self.name.push_str(text_of(&function["name"]));
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(piece) => fragments::join_arguments(&mut self.arguments, piece),
            parsed => fragments::join_arguments(&mut self.arguments, &parsed.to_string()),
        }
        for (field, value) in unknown(fragment, &["index", "id", "type", "function"]) {
            fragments::join(&mut self.extra, &field, &value);
        }
        for (field, value) in unknown(function, &["name", "arguments"]) {
            self.extra.entry("function").or_insert(Value::Null)[field] = value;
        }
        self.name.len() + self.arguments.len() > before
    }
}

fn unknown(object: &Value, known: &[&str]) -> impl Iterator<Item = (String, Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(field, value)| !known.contains(&field.as_str()) && !value.is_null())
        .map(|(field, value)| (field.clone(), value.clone()))
}
