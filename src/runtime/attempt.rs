//! Running a tool or its probe, and reporting how it ended. The machine decides what that ending means.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::hooks::{self, catch_panic};
use super::jobs::JobContext;
use crate::machine::{AttemptEnd, Finding};
use crate::record::{Output, Reason};
use crate::tool::{Invocation, ToolError};

/// How long a tool that listens for the signal to stop may take to say how it ended.
const GRACE: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// Why an attempt has no result: no reason if it was aborted, and perhaps some detail.
type Cut = (Option<Reason>, Option<String>);

pub(super) async fn execute(job: &JobContext) -> AttemptEnd {
    let call = job.invocation();
    let ending = tokio::select! {
        biased;
        ending = catch_panic(supervise(job, &call)) => ending,
        never = call.keep_saving_checkpoints() => match never {},
    };
    let partial = call.end();
    match ending.unwrap_or_else(|panic| Err((Some(Reason::Panic), Some(panic)))) {
        Ok(output) => AttemptEnd::Returned(review(job, &call, output).await),
        Err((reason, detail)) => {
            AttemptEnd::CutShort { reason, detail, partial: partial.map(Arc::unwrap_or_clone) }
        }
    }
}

async fn supervise(job: &JobContext, call: &Invocation) -> Result<Output, Cut> {
    if job.abort.is_cancelled() {
        return Err((None, None));
    }
    let tool = job.tool();
    let limit = job.shared.rules.tools[call.tool()].spec.timeout_of_call(tool.timeout_for(call.args()));
    let mut running = pin!(tool.call(call.clone()));
    let cut = tokio::select! {
        biased;
        result = &mut running => return match result {
            Ok(output) => Ok(output),
            Err(ToolError { message, cut_short: None, .. }) => Ok(Output::error(message)),
            Err(ToolError { message, cut_short, .. }) => Err((cut_short, Some(message))),
        },
        () = job.abort.cancelled() => (None, None),
        () = call.timed_out(limit.unwrap_or_default()), if limit.is_some() => {
            (Some(Reason::Timeout), limit.map(|limit| format!("after {}", humantime::format_duration(limit))))
        }
    };
    // After the stop signal, an error may only mean that the tool gave up halfway, so only `Ok` is trusted.
    if call.tell_to_stop()
        && let Ok(Ok(output)) = timeout(GRACE, running).await
    {
        return Ok(output);
    }
    Err(cut)
}

/// Runs the `after_tool` hooks, once all of the call's progress is delivered and stored.
async fn review(job: &JobContext, call: &Invocation, mut output: Output) -> Output {
    if !job.shared.hooks.reviews_results() {
        return output;
    }
    call.save_checkpoint().await;
    // A model must read nothing that the hooks have not seen.
    output.for_model.clear();
    let withheld = hooks::withheld(&output);
    tokio::select! {
        biased;
        reviewed = catch_panic(job.shared.hooks.review(&job.call, output)) => reviewed.unwrap_or(withheld),
        () = async { job.abort.cancelled().await; sleep(GRACE).await } => withheld,
    }
}

pub(super) async fn probe(job: &JobContext) -> Finding {
    let mut permits = Vec::new();
    if let Err(no_context) =
        job.admit(job.shared.rules.tools[job.call.tool()].spec.spawns, false, &mut permits).await
    {
        return Finding::Failed(no_context);
    }
    let call = job.invocation();
    let finding = timeout(PROBE_TIMEOUT, catch_panic(async { job.tool().probe(call.clone()).await })).await;
    call.end();
    match finding {
        Ok(Ok(Finding::Happened(output))) => Finding::Happened(review(job, &call, output).await),
        Ok(Ok(finding)) => finding,
        Ok(Err(panic)) => Finding::Failed(format!("it panicked: {panic}")),
        Err(_) => Finding::Failed("it timed out".into()),
    }
}
