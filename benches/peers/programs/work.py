"""What the programs do, whatever makes them durable."""

import asyncio
import importlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Span = tuple[float, float]


def result() -> str:
    return os.urandom(512).hex()


def timed(work: Callable[[], object]) -> Span:
    began = time.perf_counter()
    work()
    return began, time.perf_counter()


async def timed_tasks(tasks: int, work: Callable[[int], Awaitable[object]]) -> Span:
    began = time.perf_counter()
    await asyncio.gather(*map(work, range(tasks)))
    return began, time.perf_counter()


def agent() -> Any:
    """The tests' agent, which has the tools and asks the model."""
    return importlib.import_module("refund_agent")


def ask_model(url: str, messages: list[Message]) -> Message:
    return dict(agent().ask_model(url, messages))


def run_tool(reply: Message) -> Message:
    call = reply["tool_calls"][0]["function"]
    return {"role": "tool", "content": getattr(agent(), call["name"])(**json.loads(call["arguments"]))}
