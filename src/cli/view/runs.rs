//! A run for people: a table of its calls, their output, and what to do next.

use std::collections::BTreeMap;

use serde_json::Value;

use super::tables::table;
use super::{shell_word, text};
use crate::record::money;
use crate::{CallReport, Need, Outcome, RunReport, RunStatus, Usage, Wait};

const ARGS_WIDTH: usize = 100;

pub(in crate::cli) fn run(run: &RunReport) -> String {
    let row = |(depth, call): (usize, &CallReport)| {
        // No duration after a crash, since most of it may be the time that relane was down.
        let took = call
            .started_at
            .zip(call.finished_at)
            .filter(|_| call.reason != Some(crate::Reason::Crash))
            .map(|(start, end)| text::duration(end.since(start)));
        let id = call.id.clone().unwrap_or_else(|| "-".into());
        [
            call.call.to_string(),
            id,
            format!("{}{}", "└ ".repeat(depth), call.tool),
            status_text(call),
            call.attempts.to_string(),
            took.unwrap_or_else(|| "-".into()),
        ]
    };
    let calls = table(
        ["CALL", "ID", "TOOL", "OUTCOME", "ATTEMPTS", "TIME"],
        tree(&run.results, 0).into_iter().map(row),
    );
    let outputs: String = run.results.iter().map(output).collect();
    let quote = |who: &str, said: Option<&str>| {
        said.map(|said| format!("{who}{}\n\n", text::indented(said))).unwrap_or_default()
    };
    let (prompt, answer) = (quote("prompt", run.prompt.as_deref()), quote("answer", run.answer.as_deref()));
    let calls = if run.results.is_empty() { String::new() } else { format!("\n{calls}") };
    let steering: String = run.steering.iter().map(|text| quote("steering", Some(text))).collect();
    format!("{prompt}{steering}{outputs}{answer}{}{calls}", heading(run))
}

/// Each call with its depth, parents first.
pub(super) fn tree(calls: &[CallReport], depth: usize) -> Vec<(usize, &CallReport)> {
    calls.iter().flat_map(|call| [(depth, call)].into_iter().chain(tree(&call.nested, depth + 1))).collect()
}

/// Where the run stands, and why.
pub(in crate::cli) fn heading(run: &RunReport) -> String {
    let why = match (&run.bound, &run.failure, run.retry_at) {
        (Some(bound), ..) => format!(" by its {bound}"),
        (_, Some(failure), _) => format!(
            " ({}, {}): {}",
            failure.kind,
            failure.cause,
            text::one_line(&failure.message, usize::MAX)
        ),
        (.., Some(at)) => format!(", and asks its model again at {at}"),
        _ => String::new(),
    };
    format!("Run {} in lane {}: {}{why}{}", run.run, run.lane, run.status, cost(run.usage))
}

/// To follow a clause.
pub(super) fn cost(usage: Usage) -> String {
    if usage.cost_nanos == 0 { String::new() } else { format!(", at a cost of {}", money(usage.cost_nanos)) }
}

pub(super) fn use_of_tool(call: &CallReport) -> String {
    text::one_line(&format!("{} {}", call.tool, call.args), ARGS_WIDTH)
}

/// A call's outcome and its reason, or else where it stands.
pub(in crate::cli) fn status_text(call: &CallReport) -> String {
    let status = match (call.outcome, call.needs) {
        (Some(outcome), _) if call.background => match &call.job_ending {
            Some(ending) => format!("{outcome}, and its job {ending}"),
            None => format!("{outcome}, and its job is running"),
        },
        (Some(outcome), _) => outcome.to_string(),
        (None, _) if let Some(wait) = &call.waits_for => {
            return format!("waits for {}", text::one_line(&wait.to_string(), ARGS_WIDTH));
        }
        (None, _) if call.deferred => "deferred".into(),
        (None, _) if call.detached => format!("{}, detached", call.state),
        (None, Some(Need::Resolution)) => "held".into(),
        (None, _) if call.subagent_waits => "its subagent waits".into(),
        (None, _) => call.state.to_string(),
    };
    match (call.settled_by, call.reason) {
        (_, None) if let Some(holder) = call.holder => format!("{status} (from call {holder})"),
        (_, Some(reason)) if let Some(holder) = call.holder => {
            format!("{status} ({reason} of call {holder})")
        }
        (Some(by), _) => format!("{status} (by {by})"),
        (None, _) if call.outcome == Some(Outcome::Unknown) && !call.is_unresolved() => {
            format!("{status} (resolved as {})", if call.has_failed() { "failed" } else { "succeeded" })
        }
        (None, Some(reason)) => format!("{status} ({reason})"),
        (None, None) => status,
    }
}

pub(super) fn title(call: &CallReport) -> String {
    let id = call.id.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
    text::one_line(&format!("{id}{} {}", call.tool, call.args), ARGS_WIDTH)
}

pub(super) fn decisions(call: &CallReport) -> String {
    let decisions = call.decisions.iter().map(|record| {
        let note =
            record.decision.note.as_ref().map(|note| format!(": {}", text::one_line(note, ARGS_WIDTH)));
        format!(
            "\n  {} by {} at {}{}",
            record.decision.verdict,
            record.decision.by,
            record.at,
            note.unwrap_or_default()
        )
    });
    let freed = call.key_freed.iter().map(|freed| {
        format!(
            "\n  key freed by {} at {}: {}",
            freed.by,
            freed.at,
            text::one_line(&freed.reason, ARGS_WIDTH)
        )
    });
    let rule = call.rule.iter().map(|rule| format!("\n  {}", text::one_line(&rule.to_string(), usize::MAX)));
    rule.chain(decisions).chain(freed).collect()
}

fn output(call: &CallReport) -> String {
    format!("{}{}{}{}\n\n", title(call), text::indented(&call.text), memos(&call.memos), decisions(call))
}

pub(super) fn memos(memos: &BTreeMap<String, Value>) -> String {
    memos
        .iter()
        .map(|(name, value)| format!("\n  memo {name} = {}", text::one_line(&value.to_string(), 500)))
        .collect()
}

/// The commands that would settle what the run has left open.
pub(in crate::cli) fn next_steps(run: &RunReport, relane: &str) -> Vec<String> {
    const MAX_CALLS: usize = 10;
    let step = |call: &CallReport| {
        let (id, tool, attempt) = (call.call, &call.tool, call.attempts);
        Some(match (call.needs, call.repeats) {
            (Some(Need::Approval), Some(earlier)) => {
                format!(
                    "{tool} repeats call {earlier}, which may already have taken effect:\n  {relane} approve {id}   (or deny)"
                )
            }
            (Some(Need::Approval), None) => {
                format!("{tool} needs approval:\n  {relane} approve {id}   (or deny)")
            }
            (Some(Need::Resolution), _) => {
                format!(
                    "{tool} is held. Work that it began elsewhere may still be under way. Find out whether it took effect, \
                     then:\n  {relane} resolve {id} --attempt {attempt} --as VERDICT   (succeeded, failed or retry)"
                )
            }
            (None, _) if let Some(Wait::Key { holder, .. }) = call.waits_for => {
                format!("{tool} waits for an earlier call with its key:\n  {relane} show {holder}")
            }
            (None, _) if call.subagent_waits => {
                format!("A subagent waits for a person, or for a deferred result:\n  {relane} pending")
            }
            (None, _) if call.deferred => {
                let until = call.deadline.map(|deadline| format!(" until {deadline}")).unwrap_or_default();
                format!(
                    "{tool} waits for its result{until}. A daemon takes it at the callback URL, or you can give it:\n  \
                     {relane} complete {id} --output TEXT   (or --error)"
                )
            }
            (None, _) if call.is_unresolved() => {
                format!(
                    "{tool} may or may not have taken effect. Once you know:\n  {relane} resolve {id} --attempt {attempt} --as VERDICT   (succeeded or failed)"
                )
            }
            (None, _) => return None,
        })
    };
    let mut steps: Vec<String> =
        run.results.iter().flat_map(CallReport::with_nested).filter_map(step).collect();
    if steps.len() > MAX_CALLS {
        let more = steps.drain(MAX_CALLS..).len();
        steps.push(format!("There are {more} more like these."));
    }
    if run.held {
        steps.push(format!("The lane is held: its work may have run elsewhere. Once you know that it has not:\n  {relane} release {}   (or cancel)", shell_word(&run.lane)));
    } else if run.status == RunStatus::Queued {
        steps.push(format!(
            "An earlier run of this lane waits for a person, or for a deferred result:\n  {relane} pending   (or show {})",
            shell_word(&run.lane)
        ));
    }
    if !run.status.has_ended() {
        steps.push(format!("Then go on with:\n  {relane} resume {}", shell_word(&run.lane)));
    }
    steps
}
