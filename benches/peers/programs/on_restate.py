import asyncio
import json
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import restate
from hypercorn.asyncio import serve
from hypercorn.config import Config
from work import Message, Span, ask_model, result, run_tool, timed

INGRESS, ADMIN, WORKER = (f"127.0.0.1:{port}" for port in (18080, 19070, 19080))
# By default it would back off for longer with each kill.
soon = restate.InvocationRetryPolicy(max_interval=timedelta(seconds=0.2), max_attempts=100_000)
service = restate.Service("agent", invocation_retry_policy=soon)


async def step() -> str:
    return result()


@service.handler()
async def row(context: Any, calls: int) -> None:
    for _ in range(calls):
        await context.run_typed("step", step)


@service.handler()
async def converse(context: Any, job: list[str]) -> None:
    url, order = job
    messages: list[Message] = [{"role": "user", "content": order}]
    while "tool_calls" in (reply := await context.run_typed("ask", ask_model, url=url, messages=messages)):
        messages += [reply, await context.run_typed("act", run_tool, reply=reply)]


def post(path: str, body: object, **headers: str) -> None:
    headers["content-type"] = "application/json"
    for _ in range(600):
        try:
            urllib.request.urlopen(
                urllib.request.Request(f"http://{path}", json.dumps(body).encode(), headers)
            )
            return
        except OSError:
            time.sleep(0.05)
    raise RuntimeError(f"no answer from {path}")


def launch() -> None:
    config = Config.from_mapping(bind=[WORKER], loglevel="ERROR")
    serving = serve(restate.app([service]), config, shutdown_trigger=asyncio.Event().wait)
    threading.Thread(target=asyncio.run, args=(serving,), daemon=True).start()
    post(f"{ADMIN}/deployments", {"uri": f"http://{WORKER}"})
    post(f"{INGRESS}/agent/row", 0)


def time_calls(tasks: int, calls: int) -> Span:
    launch()
    with ThreadPoolExecutor(tasks) as pool:
        return timed(lambda: list(pool.map(lambda _: post(f"{INGRESS}/agent/row", calls), range(tasks))))


def prepare_refunds(url: str, _: None) -> Callable[[str], object]:
    launch()
    return lambda order: post(f"{INGRESS}/agent/converse", [url, order], **{"idempotency-key": order})
