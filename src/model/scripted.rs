//! A model that plays a script, for tests, demos and reproducing a run offline.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Message, Model, ModelError, Part, Request, Response, TextStream, ToolCall};
use crate::record::{Finish, Usage, is_default};

/// A model that plays the first scenario whose marker is in the run's prompt, a turn for each request.
/// Without one, or past its last turn, it says `I received: ` and the newest message.
///
/// It counts words as tokens: those that came since its last response, and those that it says. Read one with
/// any serde format:
///
/// ```toml
/// [[scenario]]
/// marker = "[[time]]"
///
/// [[scenario.turns]]
/// events = [{ type = "text", text = "Let me look." }, { type = "tool_use", name = "clock.now", input = {} }]
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scripted {
    #[serde(default, rename = "scenario")]
    pub(crate) scenarios: Vec<Scenario>,
    #[serde(skip)]
    pub(crate) window: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) marker: String,
    #[serde(default)]
    pub(crate) turns: Vec<Turn>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Turn {
    pub(crate) events: Vec<Line>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) finish: Finish,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Line {
    Text {
        text: String,
    },
    ToolUse {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input: Option<Value>,
        /// For arguments that TOML cannot hold, such as a null, or that are not JSON at all.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input_json: Option<String>,
    },
}

impl Line {
    fn to_part(&self) -> Part {
        match self {
            Self::Text { text } => Part::text(text),
            Self::ToolUse { name, input, input_json } => {
                let parsed = input_json
                    .as_ref()
                    .map(|text| serde_json::from_str(text).unwrap_or_else(|_| json!(text)));
                Part::Call(ToolCall::new(name, parsed.or(input.clone()).unwrap_or(json!({}))))
            }
        }
    }
}

#[async_trait::async_trait]
impl Model for Scripted {
    async fn sample(&self, request: Request, _: TextStream) -> Result<Response, ModelError> {
        let news = request.messages.iter().rev().map_while(|message| match message {
            Message::User { text } => Some(text.to_string()),
            Message::Tool { results } => {
                Some(Vec::from_iter(results.iter().map(|result| result.output.to_text())).join("\n"))
            }
            Message::Assistant { .. } => None,
        });
        let news: Vec<String> = news.collect();
        let scenario = self.scenarios.iter().find(|scenario| request.prompt.contains(&scenario.marker));
        let response = match scenario.and_then(|scenario| scenario.turns.get(request.step as usize)) {
            Some(turn) => Response::new(turn.events.iter().map(Line::to_part)).with_finish(turn.finish),
            None => Response::new([Part::text(format!(
                "I received: {}",
                news.first().map_or("", String::as_str)
            ))]),
        };
        let words = |text: &str| text.split_whitespace().count() as u64;
        let usage = Usage::new(news.iter().map(|text| words(text)).sum(), words(&response.text()));
        Ok(response.with_usage(usage))
    }

    fn context_window(&self) -> Option<u64> {
        self.window
    }
}
