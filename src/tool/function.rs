//! Tools made from closures.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Invocation, Tool, ToolError};
use crate::machine::Finding;
use crate::policy::{Access, ToolSpec};
use crate::record::{Output, Replay};

type Handler<T> = Box<dyn Fn(Invocation) -> BoxFuture<'static, T> + Send + Sync>;

/// Makes a tool from a closure, with the schema of its argument type.
///
/// ```
/// use relane::{Invocation, Output, tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Add {
///     a: i64,
///     b: i64,
/// }
///
/// let add = tool("add", "Add two numbers", |args: Add, _: Invocation| async move {
///     Ok(Output::text((args.a + args.b).to_string()))
/// })
/// .read_only();
/// ```
pub fn tool<A, F>(
    name: impl Into<String>,
    description: impl Into<String>,
    run: impl Fn(A, Invocation) -> F + Send + Sync + 'static,
) -> FnTool
where
    A: DeserializeOwned + JsonSchema,
    F: Future<Output = Result<Output, ToolError>> + Send + 'static,
{
    let run: Handler<_> = Box::new(move |call| match call.parse_args() {
        Ok(args) => run(args, call).boxed(),
        Err(error) => ready(Err(error)).boxed(),
    });
    FnTool {
        spec: ToolSpec { parameters: schema_of::<A>(), ..ToolSpec::new(name, description) },
        run,
        probe: None,
    }
}

/// The JSON Schema of `A`, without references or a title, which some providers refuse and no model needs.
pub(super) fn schema_of<A: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    schema.ensure_object().entry("type").or_insert("object".into());
    schema.to_value()
}

/// A tool made by [`tool`]. Until it declares otherwise, it is unsafe to replay and destructive.
pub struct FnTool {
    spec: ToolSpec,
    run: Handler<Result<Output, ToolError>>,
    probe: Option<Handler<Finding>>,
}

impl FnTool {
    /// Declares that an interrupted call may simply run again.
    pub fn replay_safe(self) -> Self {
        self.with_spec(|spec| spec.replay = Replay::Safe)
    }

    /// Declares that it changes nothing: it is replay-safe, not destructive, and allowed in every mode.
    pub fn read_only(self) -> Self {
        self.replay_safe().with_spec(|spec| (spec.access, spec.destructive) = (Access::Read, false))
    }

    /// Declares that it is [deferred](ToolSpec::deferred).
    ///
    /// ```
    /// use relane::{Batch, Call, Invocation, Output, Relane, RunStatus, tool};
    /// use serde_json::{Value, json};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> relane::Result<()> {
    /// # let store = relane::storage::MemoryStore::new();
    /// let (queue, tokens) = std::sync::mpsc::channel();
    /// let render = tool("render", "", move |_: Value, call: Invocation| {
    ///     let queued = queue.send(call.callback_token());
    ///     async { Ok(queued.map(|()| Output::text("queued"))?) }
    /// });
    /// let relane = Relane::builder().tool(render.deferred()).open_store(store).await?;
    /// let waiting = relane.lane("main")?.run(Batch::parallel([Call::new("render", json!({}))]).preapproved()).await?;
    /// assert_eq!(waiting.status, RunStatus::Waiting);
    ///
    /// let token = tokens.recv().unwrap().unwrap();
    /// let lane = relane.call_back(&token, Output::text("film.mp4")).await?;
    /// assert_eq!(lane.wait(waiting.run).await?.results[0].text, "film.mp4");
    /// # Ok(()) }
    /// ```
    pub fn deferred(self) -> Self {
        self.with_spec(|spec| spec.deferred = true)
    }

    /// Names the arguments that make its [effect key](ToolSpec::key).
    ///
    /// ```
    /// use relane::{Batch, Call, Invocation, Output, Relane, tool};
    /// use serde_json::{Value, json};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> relane::Result<()> {
    /// # let store = relane::storage::MemoryStore::new();
    /// let refund = tool("refund", "", |_: Value, _: Invocation| async { Ok(Output::text("refunded")) });
    /// let relane = Relane::builder().tool(refund.with_key(["order"])).open_store(store).await?;
    /// let batch = || Batch::parallel([Call::new("refund", json!({"order": "A1"}))]).preapproved();
    ///
    /// let first = relane.lane("monday")?.run(batch()).await?.results.remove(0);
    /// let second = relane.lane("tuesday")?.run(batch()).await?.results.remove(0);
    /// assert_eq!((second.attempts, second.holder, second.text), (0, Some(first.call), first.text));
    /// # Ok(()) }
    /// ```
    pub fn with_key(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_spec(|spec| spec.key = arguments.into_iter().map(Into::into).collect())
    }

    /// Limits how long one attempt may take.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.with_spec(|spec| spec.timeout = Some(timeout))
    }

    /// Gives it a [probe](Tool::probe).
    pub fn with_probe<F>(mut self, probe: impl Fn(Invocation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Finding> + Send + 'static,
    {
        self.probe = Some(Box::new(move |call| probe(call).boxed()));
        self.with_spec(|spec| spec.has_probe = true)
    }

    /// Retries the tool during a resource shortage. Only for our own tools, whose shortages come before any effect.
    pub(crate) fn waiting_out_shortage(self) -> Self {
        let run = Arc::new(self.run);
        let waiting = move |call: Invocation| {
            let run = run.clone();
            async move { call.wait_out_shortage(|| run(call.clone())).await }.boxed()
        };
        Self { run: Box::new(waiting), ..self }
    }

    /// Changes any other field of the tool's spec.
    pub fn with_spec(mut self, declare: impl FnOnce(&mut ToolSpec)) -> Self {
        declare(&mut self.spec);
        self
    }
}

#[async_trait::async_trait]
impl Tool for FnTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        (self.run)(call).await
    }

    async fn probe(&self, call: Invocation) -> Finding {
        match &self.probe {
            Some(probe) => probe(call).await,
            None => Finding::CannotTell,
        }
    }
}
