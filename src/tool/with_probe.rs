//! A tool with a probe that the settings have added.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Invocation, Tool, ToolError};
use crate::machine::Finding;
use crate::policy::ToolSpec;
use crate::record::Output;

pub(crate) struct WithProbe {
    pub(crate) tool: Arc<dyn Tool>,
    /// Only its probe is used.
    pub(crate) prober: Arc<dyn Tool>,
}

#[async_trait::async_trait]
impl Tool for WithProbe {
    fn spec(&self) -> ToolSpec {
        self.tool.spec()
    }

    async fn call(&self, call: Invocation) -> Result<Output, ToolError> {
        self.tool.call(call).await
    }

    async fn attach(&self, call: Invocation, handle: &str) -> Result<Output, ToolError> {
        self.tool.attach(call, handle).await
    }

    async fn probe(&self, call: Invocation) -> Finding {
        if self.tool.spec().has_probe
            && let happened @ Finding::Happened(_) = self.tool.probe(call.clone()).await
        {
            return happened;
        }
        self.prober.probe(call).await
    }

    async fn reach(&self) -> Result<(), String> {
        self.tool.reach().await
    }

    fn why_away(&self) -> Option<String> {
        self.tool.why_away()
    }

    fn timeout_for(&self, args: &Value) -> Option<Duration> {
        self.tool.timeout_for(args)
    }
}

/// Reads the answer of a probe that is a program or a URL.
pub(super) fn finding_in(answer: &Output) -> Finding {
    #[derive(serde::Deserialize)]
    struct Answer {
        happened: bool,
        output: Option<Value>,
    }
    let text = answer.to_text();
    match serde_json::from_str(&text).ok().filter(|_| !answer.is_error) {
        Some(Answer { happened: false, .. }) => Finding::DidNotHappen,
        Some(Answer { output: Some(Value::String(text)), .. }) => Finding::Happened(Output::reported(text)),
        Some(Answer { output: Some(value), .. }) => Finding::Happened(Output::json(value)),
        Some(Answer { output: None, .. }) => Finding::Happened(Output::text(
            "This call was interrupted, and its probe confirms that it took effect.",
        )),
        None if answer.is_error => Finding::Failed(text),
        None => Finding::Failed(format!("it printed {text:?}")),
    }
}
