//! Running a tool or its probe, and reporting how it ended. The machine decides what that ending means.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::hooks::{self, catch_panic};
use super::job_context::JobContext;
use crate::machine::state::Handle;
use crate::machine::{Attaching, AttemptEnd, Finding};
use crate::record::{Output, Reason, Timestamp};
use crate::tool::{Attached, Invocation, ToolError};

/// How long a tool that listens for the signal to stop may take to say how it ended.
const GRACE: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn execute(job: &JobContext) -> AttemptEnd {
    if job.call.target.attaching.is_some() {
        // The attempt goes on whether or not there is a tool context.
        let _ = job.abort.run_until_cancelled(Box::pin(job.admit(false, false, &mut Vec::new()))).await;
    }
    let call = match job.invocation().await {
        Ok(call) => call,
        Err(error) => return ended(Err(ToolError::lost_connection(error.to_string()))),
    };
    let end = tokio::select! {
        biased;
        end = catch_panic(run_until_stopped(job, &call)) => {
            end.unwrap_or_else(|panic| cut_short(Some(Reason::Panic), Some(panic)))
        }
        () = job.leave.cancelled() => AttemptEnd::Left,
        never = call.keep_saving_checkpoints() => match never {},
    };
    let partial = call.end().map(Arc::unwrap_or_clone);
    match end {
        AttemptEnd::Returned(output) if call.has_concluded() => {
            AttemptEnd::Concluded(review(job, &call, call.without_secrets(output)).await)
        }
        AttemptEnd::Returned(output) => {
            AttemptEnd::Returned(review(job, &call, call.without_secrets(output)).await)
        }
        AttemptEnd::Undelivered { why, pause } => {
            AttemptEnd::Undelivered { why: call.without_token(why), pause }
        }
        AttemptEnd::CutShort { reason, detail, .. } if job.is_function() && !call.has_concluded() => {
            AttemptEnd::OutOfReach { reason, detail, partial }
        }
        AttemptEnd::CutShort { reason, detail, .. } => {
            AttemptEnd::CutShort { reason, detail: call.without_token(detail), partial }
        }
        other => other,
    }
}

fn ended(result: Result<Output, ToolError>) -> AttemptEnd {
    match result {
        Ok(output) => AttemptEnd::Returned(output),
        Err(ToolError { message, undelivered: Some(pause), .. }) => {
            AttemptEnd::Undelivered { why: message, pause }
        }
        Err(ToolError { message, cut_short: None, .. }) => AttemptEnd::Returned(Output::error(message)),
        Err(ToolError { message, cut_short: reason, .. }) => cut_short(reason, Some(message)),
    }
}

/// Without a `reason`, the machine has aborted the attempt.
fn cut_short(reason: Option<Reason>, detail: Option<String>) -> AttemptEnd {
    AttemptEnd::CutShort { reason, detail, partial: None }
}

async fn run_until_stopped(job: &JobContext, call: &Invocation) -> AttemptEnd {
    let (attaching, is_supervised) = (call.target.attaching, call.supervisor().is_some());
    if job.abort.is_cancelled() && attaching.is_none() {
        call.conclude();
        return cut_short(None, None);
    }
    // A supervisor enforces the timeout itself.
    let limit = call.timeout().filter(|_| !is_supervised);
    let time_left = limit.map(|limit| match attaching {
        // However late it is, there is time to fetch a result that was ready.
        Some(Attaching { since, .. }) => limit.saturating_sub(Timestamp::now().since(since)).max(GRACE),
        None => limit,
    });
    let mut running = pin!(async {
        match (attaching, job.tool()) {
            (Some(attaching), _) => Box::pin(attach(job, call, attaching)).await,
            (None, Some((tool, _))) => Ok(tool.call(call.clone()).await),
            (None, None) => Err(AttemptEnd::Withdrawn),
        }
    });
    let stopped = tokio::select! {
        biased;
        result = &mut running => return result.map_or_else(|end| end, ended),
        () = job.abort.cancelled() => cut_short(None, None),
        () = call.timed_out(time_left.unwrap_or_default()), if limit.is_some() => {
            cut_short(Some(Reason::Timeout), limit.map(|limit| format!("after {}", humantime::format_duration(limit))))
        }
    };
    if !(call.tell_to_stop() || is_supervised || attaching.is_some()) {
        return stopped;
    }
    match timeout(GRACE, running).await {
        Ok(Ok(Ok(output))) => AttemptEnd::Returned(output),
        Ok(Ok(Err(error))) if error.undelivered.is_some() => ended(Err(error)),
        Ok(Err(end)) => end,
        // After the stop signal, an error may only mean that the tool gave up halfway.
        Ok(Ok(Err(_))) | Err(_) => stopped,
    }
}

/// Goes on with an attempt that another process began. The outer error is an end that no tool gave.
async fn attach(
    job: &JobContext,
    call: &Invocation,
    Attaching { may_start, .. }: Attaching,
) -> Result<Result<Output, ToolError>, AttemptEnd> {
    let mut permits = Vec::new();
    let result = match (&call.target.handle, job.tool()) {
        (Some(Handle::Tool(handle)), Some((tool, _))) => tool.attach(call.clone(), handle).await,
        (Some(Handle::Tool(_)), None) => Err(ToolError::lost_connection("its tool is not available")),
        (_, tool) => {
            let (supervisors, name) = call.supervisor().ok_or(AttemptEnd::NotFound)?;
            // The program counts against the limit on processes, but it is running already, and cannot wait.
            let attached = tokio::select! {
                attached = supervisors.attach(name, call, may_start) => attached,
                never = job.shared.count_a_process() => match never {},
            };
            match (attached, tool) {
                (Attached::Ended(result), _) => result,
                (Attached::NotFound, _) => return Err(AttemptEnd::NotFound),
                (Attached::Unstarted, Some((tool, _))) => {
                    let admitted = job.abort.run_until_cancelled(job.admit(true, false, &mut permits)).await;
                    if let Some(Ok(())) = admitted {
                        return Ok(tool.call(call.clone()).await);
                    }
                    // Withdrawn under the file's lock, the attempt is known never to have started.
                    match supervisors.attach(name, call, false).await {
                        Attached::Ended(result) => result,
                        Attached::NotFound => return Err(AttemptEnd::NotFound),
                        Attached::Unstarted | Attached::Withdrawn => return Err(AttemptEnd::Withdrawn),
                    }
                }
                (Attached::Unstarted | Attached::Withdrawn, _) => return Err(AttemptEnd::Withdrawn),
            }
        }
    };
    // The attempt is gone, so the restart has cost it after all.
    Ok(result.map_err(|error| match error.cut_short {
        Some(Reason::LostConnection) if !job.is_function() => {
            ToolError::cut_short(Reason::Crash, format!("relane restarted, and then: {error}"))
        }
        _ => error,
    }))
}

/// Runs the `after_tool` hooks, once all of the call's progress is delivered and stored.
async fn review(job: &JobContext, call: &Invocation, mut output: Output) -> Output {
    if !job.shared.hooks.reviews_results() {
        return output;
    }
    call.save_checkpoint().await;
    // A model must read nothing that the hooks have not seen.
    (output.for_model, output.mcp_result) = Default::default();
    let withheld = hooks::withheld(&output);
    tokio::select! {
        biased;
        reviewed = catch_panic(job.shared.hooks.review(&job.call, output)) => reviewed.unwrap_or(withheld),
        () = async { job.abort.cancelled().await; sleep(GRACE).await } => withheld,
    }
}

pub(super) async fn probe(job: &JobContext) -> Finding {
    let mut permits = Vec::new();
    let Some((tool, spec)) = job.tool() else { return Finding::CannotTell };
    if let Err(no_context) = job.admit(spec.spawns, false, &mut permits).await {
        return Finding::Failed(no_context);
    }
    let call = match job.invocation().await {
        Ok(call) => call,
        Err(error) => return Finding::Failed(error.to_string()),
    };
    let finding = timeout(PROBE_TIMEOUT, catch_panic(async { tool.probe(call.clone()).await })).await;
    call.end();
    match finding {
        Ok(Ok(Finding::Happened(output))) => {
            Finding::Happened(review(job, &call, call.without_secrets(output)).await)
        }
        Ok(Ok(Finding::Failed(error))) => {
            Finding::Failed(call.without_secrets(Output::text(error)).to_text())
        }
        Ok(Ok(finding)) => finding,
        Ok(Err(panic)) => Finding::Failed(format!("it panicked: {panic}")),
        Err(_) => Finding::Failed("it timed out".into()),
    }
}
