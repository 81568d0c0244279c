"""Makes an agent of the OpenAI Agents SDK durable: `agent = durable(app, agent)`, run inside `app.run(id)`."""

import asyncio
import copy
import dataclasses
import json
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, Model, ModelBehaviorError, ModelResponse, MultiProvider, Tool
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.usage import deserialize_usage, serialize_usage
from openai.types import responses

from ._app import App
from ._errors import Error
from ._frameworks import Step, for_model, is_decorated, timeless
from ._run import current_run
from ._values import encode

__all__ = ["durable"]

A = TypeVar("A", bound=Agent[Any])


def durable(app: App, agent: A) -> A:
    """A copy of the agent, and of those that it hands off to, whose replies are stored and whose tools relane runs."""
    return make_durable(app, agent, {})


def make_durable(app: App, agent: A, made: dict[int, Any]) -> A:
    if id(agent) in made:
        return made[id(agent)]  # type: ignore[no-any-return]

    async def get_all_tools(self: A, *args: Any, **kwargs: Any) -> list[Tool]:
        tools = await type(agent).get_all_tools(self, *args, **kwargs)
        return [covered(app, tool) if isinstance(tool, FunctionTool) else tool for tool in tools]

    def handed_to(target: Any) -> Any:
        async def invoke(*args: Any) -> Any:
            return make_durable(app, await target.on_invoke_handoff(*args), made)

        if isinstance(target, Handoff):
            return dataclasses.replace(target, on_invoke_handoff=invoke)
        return make_durable(app, target, made)

    copied = made[id(agent)] = copy.copy(agent)
    # In a subclass, so that it covers the tools of MCP servers too, and survives `clone`.
    # `_original` keeps the agent alive, and so its id unique.
    copied.__class__ = type(
        type(agent).__name__, (type(agent),), {"get_all_tools": get_all_tools, "_original": agent}
    )
    copied.model = StoredModel(app, agent.name, agent.model)
    copied.handoffs = [handed_to(target) for target in agent.handoffs]
    return copied


def covered(app: App, tool: FunctionTool) -> FunctionTool:
    # The SDK would turn any exception into a sentence that tells the model to try again.
    bare = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def run_tool(context: ToolContext[Any], text: str) -> Any:
        try:
            return await bare.on_invoke_tool(context, text)
        except Error as error:
            return for_model(error)

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        try:
            if is_decorated(app, tool.name, getattr(tool, "__wrapped__", None)):
                return await run_tool(context, text)
            step = Step(lambda: run_tool(context, text), dump_result, lambda stored: stored)
            return await step.run_async(
                app, step.tool_job(app, tool.name, parsed(text), (ModelBehaviorError,))
            )
        except Error as error:
            return for_model(error)
        except Exception as error:
            said = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if said is None:
                raise
            return said

    outer = copy.copy(tool)
    outer.on_invoke_tool = invoke
    return outer


def parsed(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def dump_result(result: Any) -> Any:
    """The SDK sends a model the `str` of a result, unless that is a picture or a file."""
    parts = result if isinstance(result, list) and result else [result]
    is_media = all(type(part).__name__.startswith("ToolOutput") for part in parts)
    return encode(result) if is_media or isinstance(result, dict | list) else str(result)


class StoredModel(Model):
    def __init__(self, app: App, agent: str, model: str | Model | None) -> None:
        self.app, self.agent, self.given = app, agent, model

    @property
    def inner(self) -> Model:
        if not isinstance(self.given, Model):
            self.given = MultiProvider().get_model(self.given)
        return self.given

    def conversation(self, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A result changes once its unknown is resolved, so those are left out."""
        instructions = kwargs["system_instructions"] if "system_instructions" in kwargs else args[0]
        items = kwargs["input"] if "input" in kwargs else args[1]
        fields = ("role", "content", "name", "arguments")
        gist = items if isinstance(items, str) else [[item.get(field) for field in fields] for item in items]
        return [kind, self.agent, timeless(instructions), kwargs.get("previous_response_id"), gist]

    def get_retry_advice(self, request: Any) -> Any:
        return self.inner.get_retry_advice(request)

    async def close(self) -> None:
        await self.inner.close()

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if not current_run():
            return await self.inner.get_response(*args, **kwargs)
        step = Step(lambda: self.inner.get_response(*args, **kwargs), dump_reply, load_reply)
        reply: ModelResponse = await step.run_async(
            self.app, step.model_job(self.app, self.conversation("whole", args, kwargs))
        )
        return reply

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if not current_run():
            async for event in self.inner.stream_response(*args, **kwargs):
                yield event
            return
        live: asyncio.Queue[Any] = asyncio.Queue()

        async def record() -> list[Any]:
            events, is_live = [], True
            async for event in self.inner.stream_response(*args, **kwargs):
                events.append(event)
                # From here on the SDK could start a tool, so the rest waits until the reply is stored.
                is_live = (
                    is_live
                    and event.type not in ("response.output_item.done", "response.completed")
                    or (is_live and is_text(event))
                )
                if is_live:
                    live.put_nowait(event)
            return events

        step = Step(
            record,
            lambda events: [dump_event(it) for it in events],
            lambda stored: [load_event(*it) for it in stored],
        )
        job = step.model_job(self.app, self.conversation("stream", args, kwargs))
        storing, given = asyncio.ensure_future(step.run_async(self.app, job)), 0
        storing.add_done_callback(lambda _: live.put_nowait(None))
        try:
            while (event := await live.get()) is not None:
                given += 1
                yield event
            for event in (await storing)[given:]:
                yield event
        finally:
            storing.cancel()


def is_text(event: Any) -> bool:
    return getattr(getattr(event, "item", None), "type", None) in ("message", "reasoning")


def as_json(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def dump_reply(reply: ModelResponse) -> Any:
    ids = {"response_id": reply.response_id, "request_id": reply.request_id}
    return {
        "output": [as_json(item) for item in reply.output],
        "usage": serialize_usage(reply.usage),
        "ids": ids,
    }


def load_reply(stored: Any) -> ModelResponse:
    output = responses.Response.model_construct(output=stored["output"]).output
    return ModelResponse(output, deserialize_usage(stored["usage"]), **stored["ids"])


def dump_event(event: Any) -> Any:
    name = next(
        kind.__name__ for kind in type(event).__mro__ if getattr(responses, kind.__name__, None) is kind
    )
    return [name, as_json(event)]


def load_event(name: str, fields: Any) -> Any:
    return getattr(responses, name).model_construct(**fields)
