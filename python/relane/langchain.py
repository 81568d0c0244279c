"""Makes a LangChain agent durable: `create_agent(…, middleware=[Durable(app)])`, run inside `app.run(id)`.

In a LangGraph graph of your own, give `ToolNode` its `wrap_tool_call`, and ask the model through `invoke`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest

from ._app import App
from ._call import Job
from ._errors import Error
from ._frameworks import Step, for_model, is_decorated, timeless
from ._run import current_run
from ._values import decode, encode

__all__ = ["Durable"]

SIGNALS = (GraphBubbleUp, ToolException)


class Durable(AgentMiddleware[Any, Any, Any]):
    """Stores each of the model's replies before its tools start, and runs every tool through relane."""

    def __init__(self, app: App) -> None:
        super().__init__()
        self._app = app

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        if not current_run():
            return handler(request)
        step, job = self._model_step(request, handler)
        return step.run(self._app, job)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        if not current_run():
            return await handler(request)
        step, job = self._model_step(request, handler)
        return await step.run_async(self._app, job)

    def invoke(self, model: Runnable[Any, Any], messages: Sequence[Any]) -> Any:
        """`model.invoke(messages)`, with its reply stored."""
        step = Step(lambda: model.invoke(messages), dump_message, load_message)
        return step.run(self._app, step.model_job(self._app, gist(messages)))

    async def ainvoke(self, model: Runnable[Any, Any], messages: Sequence[Any]) -> Any:
        """`model.ainvoke(messages)`, with its reply stored."""
        step = Step(lambda: model.ainvoke(messages), dump_message, load_message)
        return await step.run_async(self._app, step.model_job(self._app, gist(messages)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        def run_tool() -> Any:
            try:
                return handler(request)
            except Error as error:
                return refusal(request, error)

        try:
            step, job = self._tool_step(request, run_tool)
            return step.run(self._app, job) if job else run_tool()
        except Error as error:
            return refusal(request, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        async def run_tool() -> Any:
            try:
                return await handler(request)
            except Error as error:
                return refusal(request, error)

        try:
            step, job = self._tool_step(request, run_tool)
            return await (step.run_async(self._app, job) if job else run_tool())
        except Error as error:
            return refusal(request, error)

    def _model_step(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> tuple[Step, Job]:
        def dump(reply: ModelResponse[Any]) -> Any:
            return {
                "messages": messages_to_dict(reply.result),
                "structured": encode(reply.structured_response),
            }

        def load(stored: Any) -> ModelResponse[Any]:
            kind, data = getattr(request.response_format, "schema", Any), stored["structured"]
            return ModelResponse(
                messages_from_dict(stored["messages"]), None if data is None else decode(kind, data)
            )

        step = Step(lambda: handler(request), dump, load)
        return step, step.model_job(
            self._app, gist([*filter(None, [request.system_message]), *request.messages])
        )

    def _tool_step(self, request: ToolCallRequest, run_tool: Callable[[], Any]) -> tuple[Step, Job | None]:
        """The job is None if the tool is decorated, and so makes its own call."""
        call, tool = request.tool_call, request.tool

        def load(stored: Any) -> ToolMessage:
            is_message = isinstance(stored, dict) and set(stored) == {"content", "status", "artifact"}
            return ToolMessage(
                **(stored if is_message else {"content": str(stored)}),
                tool_call_id=call["id"],
                name=call["name"],
            )

        step = Step(
            run_tool,
            lambda it: encode({"content": it.content, "status": it.status, "artifact": it.artifact}),
            load,
        )
        if not tool or is_decorated(
            self._app, call["name"], getattr(tool, "func", None), getattr(tool, "coroutine", None)
        ):
            return step, None
        return step, step.tool_job(self._app, call["name"], call["args"], SIGNALS)


def refusal(request: ToolCallRequest, error: Error) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(for_model(error), tool_call_id=call["id"], name=call["name"], status="error")


def gist(messages: Sequence[Any]) -> Any:
    """A result changes once its unknown is resolved, so those are left out."""

    def of(message: BaseMessage) -> Any:
        if message.type == "system":
            return timeless(message.text)
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        return [
            message.text if calls or message.type == "ai" else message.content,
            [(it["name"], it["args"]) for it in calls],
        ]

    # The path of the graph's node, without the ids that each start makes up.
    place = ensure_config()["metadata"].get("langgraph_checkpoint_ns", "")
    nodes = [node.partition(":")[0] for node in place.split("|")]
    return [nodes, *(of(message) for message in convert_to_messages(messages) if message.type != "tool")]


def dump_message(message: BaseMessage) -> Any:
    return messages_to_dict([message])


def load_message(stored: Any) -> BaseMessage:
    return messages_from_dict(stored)[0]
