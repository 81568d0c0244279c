//! A running tool's handle on its call: its identity, progress, checkpoints and cancellation.

use std::any::Any;
use std::ffi::OsStr;
use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{CallbackToken, Message, Supervisors, ToolError};
use crate::machine::state::Handle;
use crate::machine::{MemoRequest, Target};
use crate::record::{CallId, LaneName, Output, RunId, Secrets, json};
use crate::sync::Lock;
use crate::{limits, process};

pub(crate) type Context = Arc<dyn Any + Send + Sync>;

/// Which call this is, as hooks, approvers and tools see it.
#[derive(Debug, Clone)]
pub struct CallInfo {
    pub(crate) lane: LaneName,
    /// For the probe of a client's function on behalf of another call, that call's lane.
    pub(crate) attended_in: Option<LaneName>,
    pub(crate) target: Target,
}

// Programs may rely on these. A function's validator keeps the compiler from seeing that nothing in it changes.
impl std::panic::UnwindSafe for CallInfo {}
impl std::panic::RefUnwindSafe for CallInfo {}

impl CallInfo {
    /// Its lane's name.
    pub fn lane(&self) -> &str {
        self.lane.as_str()
    }

    /// Its run.
    pub fn run(&self) -> RunId {
        self.target.run
    }

    /// Its id.
    pub fn id(&self) -> CallId {
        self.target.ticket.call
    }

    /// Its id as text, which is the same on every attempt and for the probe. Send it with a request, and
    /// the other side can tell a repeat from a new one.
    pub fn idempotency_key(&self) -> String {
        self.id().to_string()
    }

    /// Its tool's name.
    pub fn tool(&self) -> &str {
        &self.target.tool
    }

    /// Its arguments, after any hook that has run.
    pub fn args(&self) -> &Value {
        &self.target.args
    }

    /// Its arguments as a type of the caller's.
    pub fn parse_args<A: DeserializeOwned>(&self) -> Result<A, ToolError> {
        A::deserialize(self.args())
            .or_else(|_| A::deserialize(json::with_whole_numbers(self.args())))
            .map_err(|error| ToolError::new(format!("invalid arguments: {error}")))
    }

    /// Its place in a W3C trace, to pass on. None unless its run is traced.
    pub(crate) fn traceparent(&self) -> Option<String> {
        self.target.traceparent.map(String::from)
    }

    /// How many attempts have started, a running one included.
    pub fn attempt(&self) -> u32 {
        self.target.attempt
    }
}

/// A running tool's handle on its call. Clones stand for the same attempt, and end with it.
#[derive(Clone)]
pub struct Invocation(pub(super) Arc<Attempt>);

/// Those who watch calls' progress.
pub(crate) trait Subscribers: Send + Sync {
    fn show(&self, call: &CallInfo, output: Arc<Output>);
}

/// The channels between an attempt and its lane.
pub(crate) struct Link {
    pub(crate) memos: mpsc::Sender<Message>,
    pub(crate) subscribers: Arc<dyn Subscribers>,
    pub(crate) secrets: Arc<[String]>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) callback: Option<Box<CallbackToken>>,
    pub(crate) supervisors: Option<Arc<dyn Supervisors>>,
    /// Set if the attempt has a supervisor.
    pub(crate) store_tag: Option<String>,
}

pub(super) struct Attempt {
    info: CallInfo,
    context: Option<Context>,
    /// The values of its redacted arguments.
    pub(super) redacted: Option<Box<Secrets>>,
    pub(super) link: Link,
    /// Made on demand, since most attempts end without it.
    stop: LazyLock<CancellationToken>,
    progress: Lock<Progress>,
    checkpoint_waiting: Notify,
    /// How many requests for nested calls it has made.
    pub(super) requests: AtomicU32,
    /// When its timeout began to run.
    pub(super) timed_from: Lock<Instant>,
}

#[derive(Default)]
struct Progress {
    latest: Option<Arc<Output>>,
    unsaved_checkpoint: Option<Arc<Output>>,
    listens_for_stop: bool,
    has_concluded: bool,
    ended: bool,
}

impl Deref for Invocation {
    type Target = CallInfo;

    fn deref(&self) -> &CallInfo {
        &self.0.info
    }
}

impl Invocation {
    /// The batch's [tool context](crate::Builder::context), if there is one of this type.
    pub fn context<T: Any>(&self) -> Option<&T> {
        self.0.context.as_deref()?.downcast_ref()
    }

    /// Shows subscribers the output so far. It is not stored.
    pub fn progress(&self, output: Output) {
        self.update(output, false);
    }

    /// Shows the output so far, and stores it in the background. If the process dies, the `unknown` result
    /// starts with the last one stored. Of several that wait, only the newest is written.
    pub fn checkpoint(&self, output: Output) {
        self.update(output, true);
    }

    /// Completes when the attempt is told to stop: by a cancel, a timeout or a shutdown.
    ///
    /// A tool that has awaited this gets two more seconds; any other is dropped at once. An `Ok` that it returns in
    /// that time is taken as the call's result. An `Err` does not.
    pub async fn cancelled(&self) {
        self.0.progress.lock().listens_for_stop = true;
        self.0.stop.cancelled().await;
    }

    /// A command for a tool that [spawns](crate::ToolSpec::spawns). Its processes and their descendants are
    /// ended if the attempt is interrupted, even after a crash. They get a session of their own, no standard
    /// input, and no inherited variable that looks like a secret.
    pub fn command(&self, program: impl AsRef<OsStr>) -> tokio::process::Command {
        let mut command = process::command(program.as_ref(), self.id(), self.attempt());
        self.0.link.secrets.iter().for_each(|name| _ = command.env_remove(name));
        command
    }

    /// For a [deferred](crate::ToolSpec::deferred) tool: what [`Relane::call_back`](crate::Relane::call_back) needs to
    /// deliver this attempt's result. It is a secret, and is taken out of the attempt's output and memos.
    pub fn callback_token(&self) -> Option<String> {
        self.0.link.callback.as_ref().map(|token| token.to_string())
    }

    /// Declares that the attempt's work goes on without this process, and returns once that is stored. A shutdown
    /// then does not wait for it, and the next process gives `handle` to [`Tool::attach`](crate::Tool::attach).
    pub async fn detach(&self, handle: impl Into<String>) -> crate::Result<()> {
        self.request(MemoRequest::Detach(handle.into())).await.map(drop)
    }

    /// The supervisor that the attempt's program must run under, if it has one.
    pub(crate) fn supervisor(&self) -> Option<(&dyn Supervisors, &str)> {
        let Some(Handle::Supervisor(name)) = &self.target.handle else { return None };
        Some((self.0.link.supervisors.as_deref()?, name))
    }

    pub(crate) fn store_tag(&self) -> Option<String> {
        self.0.link.store_tag.clone()
    }

    /// Declares that what the tool now returns is the call's result, although the tool is deferred or has `retry`.
    pub(crate) fn conclude(&self) {
        self.0.progress.lock().has_concluded = true;
    }

    pub(crate) fn has_concluded(&self) -> bool {
        self.0.progress.lock().has_concluded
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.0.link.timeout
    }

    pub(crate) fn without_token<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        match &self.0.link.callback {
            Some(token) => token.hide_in(value),
            None => value,
        }
    }

    pub(crate) fn without_secrets(&self, output: Output) -> Output {
        let mut output = self.without_token(output);
        self.0.redacted.iter().for_each(|secrets| secrets.hide_in_output(&mut output));
        output
    }

    fn update(&self, output: Output, store: bool) {
        let output = Arc::new(self.without_secrets(output).bounded(limits::CHECKPOINT_BYTES));
        // Published under the lock, so that no progress follows the call's outcome.
        let mut progress = self.0.progress.lock();
        if progress.ended {
            return;
        }
        if store {
            progress.unsaved_checkpoint = Some(output.clone());
            self.0.checkpoint_waiting.notify_one();
        }
        progress.latest = Some(output.clone());
        self.0.link.subscribers.show(self, output);
    }
}

/// The runtime's side of an attempt.
impl Invocation {
    pub(crate) fn new(info: CallInfo, context: Option<Context>, link: Link) -> Self {
        Self(Arc::new(Attempt {
            redacted: Secrets::of(info.args(), &info.target.redact).map(Box::new),
            info,
            context,
            link,
            stop: LazyLock::default(),
            progress: Lock::default(),
            checkpoint_waiting: Notify::new(),
            requests: AtomicU32::new(0),
            timed_from: Instant::now().into(),
        }))
    }

    /// Tells the tool to stop, and gives whether it is listening.
    pub(crate) fn tell_to_stop(&self) -> bool {
        self.0.stop.cancel();
        self.0.progress.lock().listens_for_stop
    }

    pub(crate) fn is_told_to_stop(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Ends the attempt for every clone, and returns the last output that the tool showed.
    pub(crate) fn end(&self) -> Option<Arc<Output>> {
        let mut progress = self.0.progress.lock();
        progress.ended = true;
        progress.latest.take()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.progress.lock().ended
    }

    pub(crate) async fn keep_saving_checkpoints(&self) -> std::convert::Infallible {
        loop {
            self.0.checkpoint_waiting.notified().await;
            self.save_checkpoint().await;
        }
    }

    /// Returns once the newest checkpoint is on stable storage, or cannot be.
    pub(crate) async fn save_checkpoint(&self) {
        let Some(output) = self.0.progress.lock().unsaved_checkpoint.clone() else { return };
        if self.send(MemoRequest::Checkpoint(Output::clone(&output))).await.is_ok() {
            self.0.progress.lock().unsaved_checkpoint.take_if(|unsaved| Arc::ptr_eq(unsaved, &output));
        }
    }
}
