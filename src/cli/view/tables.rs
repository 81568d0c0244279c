//! Tables of lanes, tools, spending and forecasts, and the list of waiting calls.

use std::collections::HashMap;

use comfy_table::{Table, presets};

use super::text;
use crate::machine::Forecast;
use crate::service::operations::schedules::ListedSchedule;
use crate::service::operations::tools::ListedTool;
use crate::service::operations::usage::Spending;
use crate::{CallId, LaneSummary, Need, Pending, Replay};

const CELL_WIDTH: usize = 130;

/// Columns without borders, so that `grep` and `awk` work on them too.
pub(in crate::cli) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::one_line(&cell, CELL_WIDTH))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(in crate::cli) fn lanes(lanes: &[LaneSummary]) -> String {
    if lanes.is_empty() {
        return "There are no lanes yet.".into();
    }
    let mut lanes = Vec::from_iter(lanes);
    lanes.sort_by_cached_key(|lane| lane.urgency());
    let trouble = if lanes.iter().any(|lane| lane.trouble().is_some()) { "TROUBLE" } else { "" };
    let row = |summary: &LaneSummary| {
        let LaneSummary { lane, status, runs, waiting, unknown, seq, updated_at, .. } = summary;
        [
            lane.clone(),
            status.to_string(),
            runs.to_string(),
            waiting.to_string(),
            unknown.to_string(),
            seq.to_string(),
            updated_at.to_string(),
            summary.trouble().unwrap_or_default(),
        ]
    };
    table(
        ["LANE", "STATUS", "RUNS", "WAITING", "UNKNOWN", "EVENTS", "UPDATED", trouble],
        lanes.into_iter().map(row),
    )
}

/// Each job comes with its lane.
pub(in crate::cli) fn jobs<'a>(
    jobs: impl ExactSizeIterator<Item = (&'a str, &'a crate::RunningJob)>,
) -> String {
    if jobs.len() == 0 {
        return "No background job is running.".into();
    }
    let rows =
        jobs.map(|(lane, job)| [job.id.to_string(), lane.into(), job.since.to_string(), job.command.clone()]);
    table(["JOB", "LANE", "SINCE", "COMMAND"], rows)
}

pub(in crate::cli) fn schedules(schedules: &[ListedSchedule]) -> String {
    if schedules.is_empty() {
        return "The settings have no schedule.".into();
    }
    let row =
        |ListedSchedule { name, lane, timing, next, last_run, last_status, trouble, skipped }: &ListedSchedule| {
            let mut status = last_status.map_or("-".into(), |status| status.to_string());
            status.extend(trouble.iter().map(|trouble| format!(": {trouble}")));
            [
                name.clone(),
                lane.clone(),
                timing.clone(),
                next.map_or("never".into(), |next| next.to_string()),
                last_run.map_or("-".into(), |run| run.to_string()),
                skipped
                    .as_ref()
                    .map_or(status.clone(), |why| format!("{status} (a tick was skipped: {why})")),
            ]
        };
    table(["SCHEDULE", "LANE", "WHEN", "NEXT", "LAST RUN", "STATUS"], schedules.iter().map(row))
}

pub(in crate::cli) fn tools(tools: &[ListedTool]) -> String {
    let row = |tool: &ListedTool| {
        let after_a_crash = match (tool.replay == Replay::Safe, tool.probe) {
            (true, _) => "replayed",
            (_, true) => "probed",
            _ => "not rerun",
        };
        let destructive = if tool.destructive { "yes" } else { "no" };
        [&tool.name, &tool.access.to_string(), destructive, after_a_crash, &tool.description]
            .map(String::from)
    };
    table(["TOOL", "ACCESS", "DESTRUCTIVE", "AFTER A CRASH", "DESCRIPTION"], tools.iter().map(row))
}

pub(in crate::cli) fn spending(rows: &[Spending]) -> String {
    if rows.is_empty() {
        return "No run has spent tokens yet.".into();
    }
    let has_costs = rows.iter().any(|row| row.spent.usage.cost_nanos > 0);
    let row = |Spending { account, lane, spent, balance }: &Spending| {
        [
            account.clone(),
            lane.clone().unwrap_or("(all)".into()),
            spent.run.map_or(format!("({})", super::count(spent.runs, "run")), |run| run.to_string()),
            spent.usage.input_tokens.to_string(),
            spent.usage.output_tokens.to_string(),
            spent.credits.to_string(),
            balance.map(|balance| balance.to_string()).unwrap_or_default(),
            if has_costs { crate::record::money(spent.usage.cost_nanos) } else { String::new() },
        ]
    };
    let cost = if has_costs { "COST" } else { "" };
    table(
        ["ACCOUNT", "LANE", "RUN", "TOKENS IN", "TOKENS OUT", "CREDITS", "BALANCE", cost],
        rows.iter().map(row),
    )
}

pub(in crate::cli) fn forecasts(forecasts: &[Forecast]) -> String {
    if forecasts.is_empty() {
        return "No call is interrupted.".into();
    }
    let row = |Forecast { lane, call, tool, reason, action, why, .. }: &Forecast| {
        [lane.clone(), call.to_string(), tool.clone(), reason.to_string(), action.to_string(), why.clone()]
    };
    table(["LANE", "CALL", "TOOL", "INTERRUPTED BY", "ACTION", "WHY"], forecasts.iter().map(row))
}

/// Lists the waiting calls. It is not a table, because whoever decides must see the arguments in full.
pub(in crate::cli) fn pending(pending: &[Pending], relane: &str) -> String {
    let mut copies = HashMap::<CallId, usize>::new();
    pending.iter().for_each(|call| *copies.entry(call.call).or_default() += 1);
    let entry = |call: &Pending| {
        let id = if copies[&call.call] > 1 {
            format!("{} --lane {}", call.call, super::shell_word(&call.lane))
        } else {
            call.call.to_string()
        };
        let commands = match call.needs {
            Need::Approval => format!("{relane} approve {id}\n  {relane} deny {id}"),
            Need::Resolution => {
                let verdicts =
                    ["succeeded", "failed"].into_iter().chain(call.outcome.is_none().then_some("retry"));
                let attempt = call.attempt.map(|attempt| format!(" --attempt {attempt}")).unwrap_or_default();
                Vec::from_iter(
                    verdicts.map(|verdict| format!("{relane} resolve {id} --as {verdict}{attempt}")),
                )
                .join("\n  ")
            }
        };
        format!("{}\n  {commands}", waiting_call(call))
    };
    if pending.is_empty() {
        "No call waits for a person.".into()
    } else {
        Vec::from_iter(pending.iter().map(entry)).join("\n\n")
    }
}

pub(super) fn waiting_call(call: &Pending) -> String {
    let mut lines = format!("{} in lane {} needs {} (call {})", call.tool, call.lane, call.needs, call.call);
    for (name, value) in call.args.as_object().into_iter().flatten() {
        let name = text::one_line(name, usize::MAX);
        lines += &match value.as_str() {
            Some(text) if text.contains('\n') => format!("\n  {name}:{}", text::indented(text)),
            _ => format!("\n  {name}: {value}"),
        };
    }
    if let Some(rule) = call.rule.as_ref().filter(|rule| rule.then == crate::Permission::Ask) {
        lines += &format!("\n  The settings' {}.", text::one_line(&rule.to_string(), usize::MAX));
    }
    if let Some(deadline) = call.deadline {
        lines += &format!("\n  Without an answer it is denied at {deadline}.");
    }
    if let Some(earlier) = call.repeats {
        lines += &format!("\n  It repeats call {earlier}, which may already have taken effect.");
    }
    if let Some(reason) = call.reason {
        // The time of a crash is not known: it lies between the call's planning and the restart.
        let when = if reason == crate::Reason::Crash {
            format!("between {} and", call.call.minted_at())
        } else {
            "at".into()
        };
        lines +=
            &format!("\n  It was interrupted ({reason}) {when} {}, and may have taken effect.", call.since);
        if call.outcome.is_none() {
            // A call that has ended as `unknown` already says this in its text.
            lines += " Work that it began elsewhere may still be under way.";
        }
        lines += &text::indented(call.text.as_deref().unwrap_or_default());
    }
    lines + &super::runs::memos(&call.memos)
}
