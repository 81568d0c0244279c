//! The embedder's code around a call: hooks, the tool context, and the approver.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Lifecycle;
use crate::machine::Preparation;
use crate::record::{Decision, LaneName, Output, RunId};
use crate::tool::{CallInfo, Context, ToolError};

/// What a [`before_tool`](crate::Builder::before_tool) hook wants done with a call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum BeforeTool {
    /// Leave it as it is.
    Proceed,
    /// Use these arguments. They are validated again, and they are what an approval is asked for.
    Rewrite(Value),
    /// Do not run it. The model is told this reason.
    Block(String),
}

/// Answers requests for approval in the embedder's own way, such as a rule or a chat message.
///
/// ```
/// use relane::{Approver, CallInfo, Decision, Verdict};
///
/// struct SmallCharges;
///
/// #[relane::async_trait]
/// impl Approver for SmallCharges {
///     async fn review(&self, call: &CallInfo) -> Option<Decision> {
///         let is_small = call.tool() == "charge" && call.args()["cents"].as_u64()? < 1000;
///         is_small.then(|| Decision::new(Verdict::Approve, "the rule for small charges"))
///     }
/// }
///
/// let builder = relane::Relane::builder().approver(SmallCharges);
/// ```
#[async_trait::async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Approves or denies a call, or gives `None` to leave it to [`Relane::decide`](crate::Relane::decide).
    ///
    /// The request is stored first, so it is put again after a restart. A call that repeats an unknown one
    /// is never put here: only `decide` can let that through.
    async fn review(&self, call: &CallInfo) -> Option<Decision>;
}

/// Which run this is, as hooks see it.
#[derive(Debug, Clone)]
pub struct RunInfo {
    pub(super) lane: LaneName,
    pub(super) id: RunId,
}

impl RunInfo {
    /// Its lane's name.
    pub fn lane(&self) -> &str {
        self.lane.as_str()
    }

    /// Its id.
    pub fn id(&self) -> RunId {
        self.id
    }
}

pub(super) type Hook<A, R> = Box<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>;

#[derive(Default)]
pub(super) struct Hooks {
    pub(super) before: Vec<Hook<CallInfo, BeforeTool>>,
    pub(super) after: Vec<Hook<(CallInfo, Output), Output>>,
    pub(super) context: Option<Hook<RunInfo, Result<Context, ToolError>>>,
    pub(super) approver: Option<Arc<dyn Approver>>,
    pub(super) lifecycles: Vec<Box<dyn Lifecycle>>,
    pub(super) spans: Option<&'static dyn super::SpanSink>,
}

impl Hooks {
    pub(super) async fn prepare(&self, mut call: CallInfo) -> Preparation {
        for hook in &self.before {
            match catch_panic(async { hook(call.clone()).await }).await {
                Ok(BeforeTool::Proceed) => {}
                Ok(BeforeTool::Rewrite(args)) => call.target.args = Arc::new(args),
                Ok(BeforeTool::Block(reason)) => return Preparation::Block(reason),
                Err(panic) => return Preparation::Block(format!("a before_tool hook panicked ({panic})")),
            }
        }
        Preparation::Proceed(call.target.args)
    }

    pub(super) fn reviews_results(&self) -> bool {
        !self.after.is_empty()
    }

    pub(super) async fn review(&self, call: &CallInfo, mut output: Output) -> Output {
        for hook in &self.after {
            output = hook((call.clone(), output)).await;
        }
        output
    }

    pub(super) async fn resolve_context(&self, call: &CallInfo) -> Result<Option<Context>, String> {
        let Some(resolve) = &self.context else { return Ok(None) };
        let run = RunInfo { lane: call.lane.clone(), id: call.run() };
        let resolved = catch_panic(async { resolve(run).await }).await?;
        resolved.map(Some).map_err(|error| error.message)
    }

    pub(super) async fn consult(&self, call: &CallInfo) -> Option<Decision> {
        catch_panic(async { self.approver.as_ref()?.review(call).await }).await.ok()?
    }
}

/// Stands in for a result whose hook failed. The outcome stays true, but the hook may have been there to
/// remove secrets from the content.
pub(super) fn withheld(output: &Output) -> Output {
    let ended = if output.is_error { "failed" } else { "succeeded" };
    let text =
        format!("[The call {ended}. Its output is withheld, because an after_tool hook did not finish.]");
    Output { is_error: output.is_error, usage: output.usage, ..Output::text(text) }
}

/// The error is the panic's message.
pub(super) async fn catch_panic<T>(foreign_code: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(foreign_code).catch_unwind().await.map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message").to_owned()
    })
}
