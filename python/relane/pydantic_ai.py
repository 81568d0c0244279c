"""Makes a pydantic-ai agent durable: `Agent(…, capabilities=[Durable(app)])`, run inside `app.run(id)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapToolExecuteHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolRetryError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from ._app import App
from ._errors import Error
from ._frameworks import Step, for_model, is_decorated, timeless
from ._run import current_run

__all__ = ["Durable"]

SIGNALS = (ModelRetry, ToolRetryError, ApprovalRequired, CallDeferred)
RETURNS, PARTS = TypeAdapter(ToolReturn), TypeAdapter(ToolReturnPart)


@dataclass
class Durable(AbstractCapability[Any]):
    """Stores each of the model's replies before its tools start, and runs every tool through relane."""

    app: App

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        if not current_run():
            return await handler(request_context)
        step = Step(
            lambda: handler(request_context),
            lambda reply: ModelMessagesTypeAdapter.dump_python([reply], mode="json"),
            lambda stored: ModelMessagesTypeAdapter.validate_python(stored)[0],
        )
        conversation = [ctx.agent and ctx.agent.name, *gist(request_context.messages, ctx.run_id)]
        reply: ModelResponse = await step.run_async(self.app, step.model_job(self.app, conversation))
        return reply

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        async def run_tool() -> Any:
            try:
                return await handler(args)
            except Error as error:
                return for_model(error)

        if is_decorated(self.app, call.tool_name):
            return await run_tool()
        step = Step(run_tool, dump_result, load_result)
        try:
            return await step.run_async(
                self.app, step.tool_job(self.app, call.tool_name, call.args_as_dict(), SIGNALS)
            )
        except Error as error:
            return for_model(error)


def gist(messages: Sequence[ModelMessage], run_id: str | None) -> Iterator[Any]:
    """The replies, and the prompts before this run's first one. The rest may be otherwise after a restart.

    A result changes once its unknown is resolved, and a finished tool enqueues nothing.
    """
    has_replied = False
    for message in messages:
        if isinstance(message, ModelResponse):
            has_replied = has_replied or message.run_id == run_id
            yield [message.text, [(call.tool_name, call.args_as_json_str()) for call in message.tool_calls]]
        elif not has_replied:
            yield timeless(message.instructions)
            yield [timeless(part.content) for part in message.parts if isinstance(part, SystemPromptPart)]
            for prompt in (part.content for part in message.parts if isinstance(part, UserPromptPart)):
                yield prompt if isinstance(prompt, str) else [getattr(it, "identifier", it) for it in prompt]


def dump_result(result: Any) -> Any:
    if isinstance(result, ToolReturn):
        return {"tool_return": RETURNS.dump_python(result, mode="json")}
    return {"content": PARTS.dump_python(ToolReturnPart("", result, ""), mode="json")["content"]}


def load_result(stored: Any) -> Any:
    if not isinstance(stored, dict) or set(stored) not in ({"tool_return"}, {"content"}):
        # A person has given it.
        return stored
    if "tool_return" in stored:
        return RETURNS.validate_python(stored["tool_return"])
    return PARTS.validate_python({"tool_name": "", **stored}).content
