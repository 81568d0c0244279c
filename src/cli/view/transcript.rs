//! A lane's transcript for people, with each batch as a tree.

use super::{runs, text};
use crate::inspect::TranscriptItem;
use crate::{CallReport, Ending, RunStatus, Usage};

/// In a lane, an output shows only its last lines. `show CALL` has all of it.
const LINES: usize = 8;
const WIDTH: usize = 200;

pub(in crate::cli) fn item(depth: usize, item: &TranscriptItem) -> String {
    let said = match item {
        TranscriptItem::Started { run, at } => format!("Run {run} started at {at}"),
        TranscriptItem::Message { source, text } => format!("{source}{}", text::indented(text)),
        TranscriptItem::Response { text, usage } => {
            format!("model{}{}", tokens(*usage), text::indented(text))
        }
        TranscriptItem::Aside(aside) => format!("[{}]", text::one_line(aside, usize::MAX)),
        TranscriptItem::Batch { run, calls, is_open } => {
            let heading = if *is_open { format!("unfinished batch of run {run}") } else { "batch".into() };
            heading + &branches(calls, "", false)
        }
        TranscriptItem::Ended { run, ending } => {
            let why = match ending {
                Ending::Bounded(bound) => format!(" by its {bound}"),
                Ending::Failed(failure) => format!(": {}", text::one_line(&failure.message, usize::MAX)),
                _ => String::new(),
            };
            format!("Run {run} {}{why}\n", RunStatus::from(ending))
        }
    };
    let margin = "    ".repeat(depth);
    Vec::from_iter(said.split('\n').map(|line| format!("{margin}{line}").trim_end().to_owned())).join("\n")
}

pub(in crate::cli) fn call_in_a_line(lane: &str, call: &CallReport) -> String {
    let (planned_at, status) = (call.call.minted_at(), runs::status_text(call));
    format!(
        "{}  {planned_at}  {}  {status}  {}",
        call.call,
        text::one_line(lane, WIDTH),
        runs::use_of_tool(call)
    )
}

pub(in crate::cli) fn call_in_full(lane: &str, call: &CallReport) -> String {
    let started = call.started_at.map(|at| format!(", first started at {at}")).unwrap_or_default();
    format!("In lane {lane}{started}:{}", branches(std::slice::from_ref(call), "", true))
}

fn tokens(usage: Usage) -> String {
    if usage.total() == 0 {
        String::new()
    } else {
        format!(
            " ({} tokens in, {} out{})",
            usage.input_tokens,
            usage.output_tokens,
            super::runs::cost(usage)
        )
    }
}

fn branches(calls: &[CallReport], margin: &str, in_full: bool) -> String {
    let branch = |(index, call): (usize, &CallReport)| {
        let (fork, stem) = if index + 1 == calls.len() { ("└─", "   ") } else { ("├─", "│  ") };
        let inside = format!("{margin}{stem}");
        let details: String = details(call, in_full)
            .lines()
            .skip(1)
            .map(|line| format!("\n{inside}{}", line.trim_start_matches(' ')))
            .collect();
        format!("\n{margin}{fork} {}{details}{}", heading(call), branches(&call.nested, &inside, false))
    };
    calls.iter().enumerate().map(branch).collect()
}

fn heading(call: &CallReport) -> String {
    let id = call.id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
    let attempts = if call.attempts > 1 { format!(", {} attempts", call.attempts) } else { String::new() };
    let took = call
        .started_at
        .zip(call.finished_at)
        .filter(|_| call.reason != Some(crate::Reason::Crash))
        .map(|(start, end)| format!(", {}", text::duration(end.since(start))));
    let name = text::one_line(&format!("{}{id}", call.tool), WIDTH);
    format!(
        "{} {name}: {}{attempts}{}{}",
        call.call,
        runs::status_text(call),
        took.unwrap_or_default(),
        tokens(call.usage)
    )
}

/// The call's arguments, output, memos and decisions. Each line starts with a line feed.
fn details(call: &CallReport, in_full: bool) -> String {
    let width = if in_full { usize::MAX } else { WIDTH };
    let skipped = if in_full { 0 } else { call.text.lines().count().saturating_sub(LINES) };
    let mut details = format!("\nargs {}", text::one_line(&call.args.to_string(), width));
    if let Some(issued) = &call.issued_args {
        details += &format!("\nedited from {}", text::one_line(&issued.to_string(), width));
    }
    if !call.text.is_empty() && call.outcome.is_none() {
        details += "\ncheckpoint";
    }
    if skipped > 0 {
        details += &format!("\n… {skipped} lines");
    }
    details.extend(
        call.text
            .lines()
            .skip(skipped)
            .map(|line| format!("\n│ {}", text::one_line(line, width.saturating_mul(2)))),
    );
    details.extend(call.details.iter().filter(|_| in_full).map(|json| format!("\ndetails {json}")));
    details + &runs::memos(&call.memos) + &runs::decisions(call)
}
