//! Each method of the protocol.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CompleteRequestParams, CompleteResult,
    ErrorCode, GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ServerConfig, SubscriptionFilter, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Backend, Gateway, typed};
use crate::service::operations::gateway::{DescribeServer, Description, Relay};

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Answer<T> = Result<T, ErrorData>;

impl<B: Backend> Gateway<B> {
    /// With the digest of a `known` list, it waits until the list is another.
    pub(super) async fn describe(&self, known: Option<String>) -> Answer<Description> {
        self.backend.call(DescribeServer { wrapped: self.wrapped.clone(), known }).await
    }

    /// Calls `announce` whenever the tools change, until the client has gone.
    async fn follow_tools<F: Future>(&self, announce: impl Fn() -> F) -> Answer<()> {
        let following = async {
            let mut known = self.describe(None).await?.digest;
            loop {
                known = self.describe(Some(known)).await?.digest;
                announce().await;
            }
        };
        self.input_closed.run_until_cancelled(following).await.unwrap_or(Ok(()))
    }

    async fn relay<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Answer<T> {
        let request = Some(json!({"method": method, "params": params}));
        match self.backend.call(Relay { wrapped: self.wrapped.clone(), request }).await? {
            Some(Ok(result)) => typed(result),
            Some(Err(error)) => Err(typed(error)?),
            None => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, method.to_owned(), None)),
        }
    }
}

impl<B: Backend> ServerHandler for Gateway<B> {
    fn get_info(&self) -> ServerConfig {
        (*self.info).clone()
    }

    async fn list_tools(&self, _: Page, _: Context) -> Answer<ListToolsResult> {
        typed(json!({"tools": self.describe(None).await?.tools}))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Answer<CallToolResponse> {
        self.answer_call(request, &context).await
    }

    async fn get_task(&self, request: GetTaskParams, context: Context) -> Answer<GetTaskResult> {
        self.look_at_task(&request.task_id, Some(&context)).await
    }

    /// No task of ours asks for input, so there is nothing to take.
    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Answer<()> {
        self.look_at_task(&request.task_id, None).await.map(drop)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Answer<()> {
        self.cancel_task_run(&request.task_id).await
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let gateway = self.clone();
        tokio::spawn(async move { gateway.follow_tools(|| context.peer.notify_tool_list_changed()).await });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Answer<()> {
        tokio::select! {
            ended = self.follow_tools(|| subscription.sink().notify_tool_list_changed()) => ended,
            () = subscription.cancelled() => Ok(()),
        }
    }

    async fn list_resources(&self, page: Page, _: Context) -> Answer<ListResourcesResult> {
        self.relay("resources/list", page.unwrap_or_default()).await
    }

    async fn list_resource_templates(&self, page: Page, _: Context) -> Answer<ListResourceTemplatesResult> {
        self.relay("resources/templates/list", page.unwrap_or_default()).await
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Answer<ReadResourceResponse> {
        self.relay("resources/read", request).await.map(ReadResourceResponse::Complete)
    }

    async fn list_prompts(&self, page: Page, _: Context) -> Answer<ListPromptsResult> {
        self.relay("prompts/list", page.unwrap_or_default()).await
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, _: Context) -> Answer<GetPromptResponse> {
        self.relay("prompts/get", request).await.map(GetPromptResponse::Complete)
    }

    async fn complete(&self, request: CompleteRequestParams, _: Context) -> Answer<CompleteResult> {
        self.relay("completion/complete", request).await
    }
}
