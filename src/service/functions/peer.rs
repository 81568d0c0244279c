//! A connected program, and what it may have stored: the ends of its attempts, their memos, and its functions.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ToProgram;
use crate::config::served;
use crate::machine::Sender;
use crate::machine::state::Stage;
use crate::policy::KnownTool;
use crate::service::{LaneView, Service, Writer};
use crate::tool::functions::{Answer, AttemptName, Program, Programs};
use crate::{Error, Rejection, Result, ToolSpec};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Peer {
    pub(super) service: Arc<Service>,
    pub(super) writer: Writer,
    pub(super) may_serve: bool,
    pub(super) programs: Arc<Programs>,
    pub(super) program: Arc<Program>,
    pub(super) replies: mpsc::Sender<ToProgram>,
    /// Set if the program is to connect again, to whichever process has the store by then.
    pub(super) hang_up: CancellationToken,
}

impl Peer {
    pub(super) fn reply(&self, reply: ToProgram) {
        if self.replies.try_send(reply).is_err() {
            self.hang_up.cancel();
        }
    }

    /// The lane in which the attempt is still running, brought back to work if relane has restarted.
    async fn lane_running(&self, of: AttemptName) -> Result<Option<LaneView>> {
        for lane in self.writer.lanes_with(of.call).await? {
            let handle = self.writer.control(&lane);
            let state = handle.state().await?;
            let call = state.call(of.call).map(|(_, call)| call).filter(|call| call.attempts == of.attempt);
            if !of.probe
                && !state.held
                && call.is_some_and(|call| matches!(call.stage, Stage::Running { .. }))
            {
                if state.has_functions {
                    handle.resume_here().await?
                } else {
                    drop(handle.resume().await?)
                }
                return Ok(Some(lane));
            }
        }
        Ok(None)
    }

    /// Returns once the store has taken the answer, or has no use for it.
    pub(super) async fn store_end(&self, of: AttemptName, answer: &Answer) -> Result<()> {
        while self.lane_running(of).await?.is_some() {
            self.programs.answer(&self.program, of, answer);
            sleep(POLL_INTERVAL).await;
        }
        let lanes = self.writer.lanes_with(of.call).await?;
        let Some((lane, output)) = lanes.first().zip(answer.to_output()).filter(|_| !of.probe) else {
            return Ok(());
        };
        match self.writer.control(lane).deliver(of.call, of.attempt, Sender::Program, output).await {
            // It came in time, or a person or a later attempt came first.
            Err(Error::Rejected(Rejection::Conflict(_))) => Ok(()),
            delivered => delivered,
        }
    }

    pub(super) async fn use_memo(
        &self,
        of: AttemptName,
        name: &str,
        value: Option<Value>,
    ) -> Result<Option<Value>> {
        let call = loop {
            match self.programs.invocation(&self.program, of) {
                Some(call) => break call,
                None if self.lane_running(of).await?.is_some() => sleep(POLL_INTERVAL).await,
                None => return Err(Rejection::AttemptEnded.into()),
            }
        };
        let used = match value {
            Some(value) => call.set_memo(name, value).await.map(|()| None),
            None => call.memo(name).await,
        };
        // A relane that shuts down leaves the attempt running, for the next one.
        used.map_err(|error| if self.service.relane.is_closing() { Error::ShuttingDown } else { error })
    }

    pub(super) async fn serve(&self, functions: Vec<Value>) -> Result<()> {
        let service = &self.service;
        let context = service.context.as_ref().filter(|_| self.may_serve).ok_or_else(|| {
            Rejection::Forbidden(
                "every account can call a served function, so this needs the default one".into(),
            )
        })?;
        let _only_reload = service.reload_lock.lock().await;
        let (rules, earlier) = (service.relane.rules(), served::read(&context.store_folder)?);
        let mut declarations = earlier.clone();
        let mut names = Vec::new();
        for declaration in functions {
            let name = KnownTool::new(ToolSpec::of_function(&declaration, true)?)?.spec.name;
            if rules.tools.get(&name).is_some_and(|tool| !tool.spec.is_function) {
                return Err(Rejection::Conflict(format!("relane has a tool named {name:?} already")).into());
            }
            names.push(name.clone());
            declarations.insert(name, declaration);
        }
        if declarations != earlier {
            served::write(&context.store_folder, &declarations)?;
        }
        if declarations != earlier || names.iter().any(|name| !rules.tools.contains_key(name)) {
            service.list_tools_again().await?;
        }
        names.into_iter().for_each(|name| self.programs.serve(&self.program, name));
        Ok(())
    }
}
