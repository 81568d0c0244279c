//! Whether a response without calls may end the run.

use serde_json::Value;

use super::{TurnContext, TurnStep};
use crate::limits;
use crate::machine::results::brief;
use crate::policy::complaint;
use crate::record::FailureKind::{Degraded, Terminal};
use crate::record::weight;
use crate::record::{Ending, FailureCause, Finish, Source, json};

pub(super) fn judge(context: &TurnContext, finish: Finish) -> TurnStep {
    let TurnContext { agent, turns, model_state, .. } = *context;
    match finish {
        Finish::Complete => {}
        Finish::Truncated => {
            return TurnStep::fail(
                Degraded,
                FailureCause::Truncated,
                "the answer reached a token limit, and is incomplete",
            );
        }
        Finish::Refused => {
            return TurnStep::fail(Terminal, FailureCause::Refusal, "the model declined to answer");
        }
    }
    if context.transcript.newest_text().trim().is_empty() {
        return if turns.output_reminders < limits::OUTPUT_RETRIES {
            TurnStep::Add(
                Source::OutputReminder,
                "[Your reply was empty. Go on, or give your answer.]".into(),
            )
        } else {
            let message =
                format!("after {} reminders, the model's reply is still empty", limits::OUTPUT_RETRIES);
            TurnStep::fail(Degraded, FailureCause::Output, message)
        };
    }
    let output = match agent
        .output
        .as_ref()
        .map(|schema| structured(schema, context.transcript.newest_text()))
        .transpose()
    {
        Ok(output) => output,
        Err(why) if turns.output_reminders < limits::OUTPUT_RETRIES => {
            let reminder = format!(
                "[That answer cannot be used: {why}. Answer again, with only JSON that fits the schema.]"
            );
            return TurnStep::Add(Source::OutputReminder, reminder.into());
        }
        Err(why) => {
            let message =
                format!("after {} reminders, the answer still cannot be used: {why}", limits::OUTPUT_RETRIES);
            return TurnStep::fail(Degraded, FailureCause::Output, message);
        }
    };
    let uncalled = agent.must_call.iter().find(|(tool, _)| !turns.succeeded_tools.contains(tool));
    let reminder = match (uncalled, &model_state.review) {
        (Some((_, reminder)), _) | (None, Some(Err(reminder))) => reminder,
        (None, None) if agent.has_gates => return TurnStep::Review,
        (None, _) => return TurnStep::End(Ending::Completed, output),
    };
    let reminder = Some(brief(reminder))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "The task is not finished.".into());
    if turns.gate_reminders < agent.gate_retries {
        TurnStep::Add(Source::GateReminder, reminder.into())
    } else {
        TurnStep::fail(
            Degraded,
            FailureCause::Gate,
            format!("a stop gate still refuses the answer: {reminder}"),
        )
    }
}

fn structured(schema: &jsonschema::Validator, answer: &str) -> Result<Value, String> {
    // Many models wrap JSON in a code fence, whatever they are told.
    let answer = answer.trim();
    let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let bare = fenced.map_or(answer, |inner| inner.strip_prefix("json").unwrap_or(inner));
    if weight::text_is_over(bare.as_bytes(), limits::MESSAGE_WEIGHT) {
        return Err(format!("it {}", weight::too_heavy(limits::MESSAGE_WEIGHT)));
    }
    let value = serde_json::from_str(bare).map_err(|error| format!("it is not JSON ({error})"))?;
    json::size(&value).ok_or_else(|| format!("it has {}", json::flaw()))?;
    complaint(schema, &value, "it").map_or(Ok(value), Err)
}
