//! The `job` tool, which reads, waits for and kills the background jobs of its lane.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::LocalSupervisors;
use super::file::{End, Frame, Reader, Record};
use super::follow::{self, Follower};
use crate::policy::{JOB, ToolSpec};
use crate::record::{CallId, JobEnding, Output, Replay};
use crate::tool::builtin::Timeout;
use crate::tool::function::schema_of;
use crate::tool::program::Printed;
use crate::tool::{Invocation, Tool, ToolError};

const USUAL_WAIT: Duration = Duration::from_secs(600);
/// Where in the job's file this call began to read, so that its replay gives the same output.
const FROM_MEMO: &str = "from";

pub(crate) struct JobTool(pub(crate) Arc<LocalSupervisors>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// The id that `bash` gave.
    id: String,
    action: Action,
    /// For "wait": how long at most, in seconds or as text such as "2m". By default 600. The job goes on afterwards.
    #[serde(default)]
    #[schemars(schema_with = "Timeout::schema")]
    timeout: Option<Timeout>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Output,
    Wait,
    Kill,
}

/// The part of a job's file that one call reads.
struct Reading {
    follower: Follower,
    printed: Printed,
    /// The end of the last output.
    read_to: u64,
    ending: Option<JobEnding>,
}

impl Reading {
    /// Takes the next frame, or `None` if the supervisor is gone.
    fn take(&mut self, frame: Option<Frame>) {
        match frame {
            Some(Frame::Record(Record::Ended(end, _))) => self.ending = Some(End::of_job(Some(&end))),
            Some(frame) => {
                follow::keep(&mut self.printed, frame);
                self.read_to = self.follower.reader.offset();
            }
            None => self.ending = Some(End::of_job(None)),
        }
    }

    async fn until_now(&mut self) -> io::Result<()> {
        let is_alive = self.follower.reader.has_writer()?;
        while self.ending.is_none() {
            tokio::task::coop::consume_budget().await;
            match self.follower.reader.next()? {
                None if is_alive => break,
                frame => self.take(frame),
            }
        }
        Ok(())
    }

    async fn until_end(&mut self, call: &Invocation) -> io::Result<()> {
        while self.ending.is_none() {
            tokio::select! {
                frame = self.follower.next() => self.take(frame?),
                () = self.printed.report_to(call) => {}
            }
        }
        Ok(())
    }
}

impl JobTool {
    /// The job's file, just past its claim. None unless the lane has that job on this machine.
    fn open(&self, job: CallId, lane: &str) -> io::Result<Option<Follower>> {
        let supervisors = &self.0;
        let running = supervisors.names()?.into_iter().filter(|(_, call)| *call == job);
        // The archive comes last, since the file may be moved there meanwhile.
        let archived = std::iter::once_with(|| {
            Reader::open(&supervisors.archive_of(job)).map(|reader| Follower::new(reader, Default::default()))
        });
        for opened in running.map(|(name, _)| supervisors.follower(&name)).chain(archived) {
            let mut follower = match opened {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if follower.reader.claim()?.is_some_and(|claim| claim.background && claim.lane == lane) {
                return Ok(Some(follower));
            }
        }
        Ok(None)
    }
}

#[async_trait::async_trait]
impl Tool for JobTool {
    fn spec(&self) -> ToolSpec {
        let description = "Read the new output of a background job, wait for its end, or kill it.";
        ToolSpec {
            parameters: schema_of::<Args>(),
            replay: Replay::Safe,
            destructive: false,
            only_waits: true,
            ..ToolSpec::new(JOB, description)
        }
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        let Args { id, action, timeout: limit } = call.parse_args()?;
        let limit = limit.as_ref().map_or(Ok(USUAL_WAIT), Timeout::duration)?;
        let job: CallId = id.trim().parse()?;
        let missing = || {
            ToolError::new(format!(
                "this lane has no job {job}. It may be another lane's, or on another machine"
            ))
        };
        let mut follower = self.open(job, call.lane())?.ok_or_else(missing)?;

        // This file is not synced: if it is lost, some output is only given again.
        let position = self.0.output_folder.join(format!("{job}.read"));
        let from = match call.memo(FROM_MEMO).await? {
            Some(from) => from,
            None => fs::read_to_string(&position).ok().and_then(|text| text.parse().ok()).unwrap_or(0),
        };
        call.set_memo(FROM_MEMO, from).await?;
        let read_to = follower.reader.offset().max(from);
        follower.reader.skip_to(read_to)?;

        let overflow = self.0.output_folder.join(call.id().to_string());
        let mut reading = Reading { follower, printed: Printed::new(Some(&overflow)), read_to, ending: None };
        match action {
            Action::Output => reading.until_now().await?,
            Action::Kill => {
                reading.follower.stop();
                reading.until_end(&call).await?
            }
            Action::Wait => {
                // So that a shutdown does not wait along.
                call.detach(id).await?;
                timeout(limit, reading.until_end(&call)).await.unwrap_or(Ok(()))?
            }
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0.output_folder)?;
        fs::write(position, reading.read_to.to_string())?;

        let mut output = reading.printed.so_far();
        // For a script, which gets the details in place of the text.
        let printed = output.to_text();
        let state = reading.ending.as_ref().map_or("is still running".into(), JobEnding::to_string);
        output.push_text(format!("[The job {state}.]"));
        Ok(output
            .with_details(json!({"job": job, "output": printed, "running": reading.ending.is_none(), "ending": reading.ending})))
    }

    async fn attach(&self, call: Invocation, _: &str) -> Result<Output, ToolError> {
        self.call(call).await
    }
}
