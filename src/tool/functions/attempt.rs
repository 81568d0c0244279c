//! An attempt or a probe of a function, through any loss of its program's connection.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::identity::Presence;
use super::{Answer, AttemptName, Attendance, Identity, Order, Program, Programs};
use crate::machine::Finding;
use crate::machine::state::Handle;
use crate::policy::{ToolSpec, label_in};
use crate::record::{Output, Reason};
use crate::tool::{Invocation, Tool, ToolError};

/// How long a program may take to connect again.
pub(crate) const GRACE: Duration = Duration::from_secs(30);
/// A process closes its connections a moment before it is gone.
const LOOK_AT_PROCESS_EVERY: Duration = Duration::from_millis(20);
const AWAY: &str = "no program that has this function is connected";

pub(crate) struct FunctionTool {
    pub(crate) programs: Arc<Programs>,
    pub(crate) spec: ToolSpec,
}

fn name_of(call: &Invocation, probe: bool) -> AttemptName {
    AttemptName { call: call.id(), attempt: call.attempt(), probe }
}

fn caller_id(call: &Invocation) -> Option<&str> {
    call.target.function.as_ref()?.1.as_deref()
}

fn order(call: &Invocation, probe: bool, attendance: Option<&Attendance>) -> Order {
    Order::Run {
        of: name_of(call, probe),
        request: attendance.map(|attendance| attendance.request),
        function: call.tool().into(),
        label: attendance.and_then(|attendance| attendance.attendant.label.as_deref()).map(Into::into),
        idempotency_key: caller_id(call).and_then(|id| label_in(id).1).unwrap_or(call.id()),
        args: call.target.args.clone(),
        traceparent: call.traceparent(),
    }
}

impl FunctionTool {
    /// Gives whether the program has the attempt now.
    fn hand_to(&self, program: &Arc<Program>, call: &Invocation) -> bool {
        if program.holding.contains(&name_of(call, false)) {
            return true;
        }
        let Some(id) = caller_id(call) else { return program.orders.send(order(call, false, None)).is_ok() };
        let attendances = self.programs.attendances_in(&call.lane);
        let own = attendances.iter().find(|attendance| {
            Arc::ptr_eq(&attendance.program, program)
                && attendance.attendant.label.as_deref() == Some(label_in(id).0)
        });
        own.is_some_and(|own| {
            own.has_run.store(true, Ordering::Relaxed);
            program.orders.send(order(call, false, Some(own))).is_ok()
        })
    }

    /// Whatever this concludes is known: the function has ended, or never began.
    async fn follow(
        &self,
        call: &Invocation,
        handle: &str,
        mut may_have_begun: bool,
    ) -> Result<Output, ToolError> {
        let (mut answered, _expected) = self.programs.expect(name_of(call, false), handle.into(), call);
        let (mut given_to, mut last_seen, mut has_told_to_stop) =
            (None::<Arc<Program>>, Instant::now(), false);
        let not_begun = || Err(ToolError::undelivered("Its program did not begin it.", None));
        let result = loop {
            let changed = self.programs.changed.notified();
            let program = self.programs.connected.lock().get(handle).cloned();
            match &program {
                // It may have answered, and then left.
                _ if !answered.is_empty() => {}
                Some(program) if given_to.as_ref().is_some_and(|given| Arc::ptr_eq(given, program)) => {}
                Some(program) if self.hand_to(program, call) => {
                    (given_to, may_have_begun, has_told_to_stop) = (Some(program.clone()), true, false)
                }
                Some(_) => break not_begun(),
                None if !may_have_begun => break not_begun(),
                None => match Identity::presence_of(handle) {
                    Presence::Gone => {
                        break Err(ToolError::cut_short(Reason::Crash, "its program has ended"));
                    }
                    // A process that lives may have become another program, by `exec`.
                    Presence::Alive | Presence::Unseen if last_seen.elapsed() > GRACE => {
                        return Err(ToolError::lost_connection("its program has not connected again"));
                    }
                    Presence::Alive | Presence::Unseen => {}
                },
            }
            tokio::select! {
                biased;
                Ok(answer) = &mut answered => break match answer {
                    Answer::NotRun => not_begun(),
                    Answer::Raised { text } => Err(ToolError::cut_short(Reason::Exception, text)),
                    result => Ok(result.to_output().unwrap_or_default()),
                },
                () = changed => {}
                () = sleep(LOOK_AT_PROCESS_EVERY), if program.is_none() => {}
                () = call.cancelled(), if !has_told_to_stop => {
                    has_told_to_stop = true;
                    program.iter().for_each(|program| _ = program.orders.send(Order::Stop { of: name_of(call, false) }));
                }
            }
            if program.is_some() {
                last_seen = Instant::now();
            }
        };
        call.conclude();
        result
    }

    /// Its own attendant if it has one, and otherwise any program that has the function and waits.
    fn prober_of(&self, call: &Invocation) -> Option<(Arc<Program>, Option<Arc<Attendance>>)> {
        let Some(id) = caller_id(call) else { return Some((self.programs.server_of(call.tool())?, None)) };
        let attendances = self.programs.attendances_in(call.attended_in.as_ref().unwrap_or(&call.lane));
        let own = attendances.iter().find(|it| it.attendant.label.as_deref() == Some(label_in(id).0));
        own.or(attendances.last()).map(|attendance| (attendance.program.clone(), Some(attendance.clone())))
    }
}

#[async_trait::async_trait]
impl Tool for FunctionTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        if let Some(Handle::Tool(handle)) = &call.target.handle {
            return self.follow(&call, handle, false).await;
        }
        let program =
            self.programs.server_of(call.tool()).ok_or_else(|| ToolError::undelivered(AWAY, None))?;
        call.detach(&*program.handle)
            .await
            .map_err(|error| ToolError::undelivered(error.to_string(), None))?;
        self.follow(&call, &program.handle, false).await
    }

    async fn attach(&self, call: Invocation, handle: &str) -> Result<Output, ToolError> {
        self.follow(&call, handle, true).await
    }

    async fn probe(&self, call: Invocation) -> Finding {
        let Some((program, attendance)) = self.prober_of(&call) else { return Finding::Failed(AWAY.into()) };
        let (answered, _expected) = self.programs.expect(name_of(&call, true), program.handle.clone(), &call);
        let _ = program.orders.send(order(&call, true, attendance.as_deref()));
        tokio::select! {
            biased;
            Ok(answer) = answered => match answer {
                Answer::NotRun => Finding::DidNotHappen,
                Answer::Raised { text } if text.is_empty() => Finding::CannotTell,
                Answer::Raised { text } => Finding::Failed(text),
                result => Finding::Happened(result.to_output().unwrap_or_default()),
            },
            () = program.orders.closed() => Finding::Failed("its program has left".into()),
        }
    }

    async fn reach(&self) -> Result<(), String> {
        self.why_away().map_or(Ok(()), Err)
    }

    fn why_away(&self) -> Option<String> {
        self.programs.server_of(&self.spec.name).is_none().then(|| AWAY.into())
    }
}
