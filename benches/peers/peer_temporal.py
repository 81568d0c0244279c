"""Temporal: one workflow per lane, one activity per model step and per tool call. `run` starts the server."""

import asyncio
import itertools
from datetime import timedelta
from importlib.metadata import version

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from workload import Call, emit, execute, job, plan, summary

TIMEOUT = timedelta(seconds=10)  # has no default, and is how the server notices a dead worker


# Temporal converts payloads by their annotations, so bare containers give it the least to do.
@activity.defn
async def model(turn: int) -> list:  # type: ignore[type-arg]
    return plan(turn)


@activity.defn
async def tool(call: dict) -> str:  # type: ignore[type-arg]
    return await execute(call["name"])


async def call_tool(call: Call) -> str:
    once = RetryPolicy(maximum_attempts=1) if job["at_most_once"] and call["name"] == "charge" else None
    try:
        text: str = await workflow.execute_activity(
            tool, call, start_to_close_timeout=TIMEOUT, retry_policy=once
        )
        return text
    except ActivityError as error:
        return f"{call['name']}: {error.cause}"


@workflow.defn
class Conversation:
    @workflow.run
    async def run(self) -> dict:  # type: ignore[type-arg]
        results: list[str] = []
        for turn in itertools.count():
            calls = await workflow.execute_activity(model, turn, start_to_close_timeout=TIMEOUT)
            if not calls:
                return summary(results)
            results += await asyncio.gather(*map(call_tool, calls))
        raise AssertionError("the count has no end")


async def run_lane(client: Client, lane: int) -> object:
    if job["resume"]:
        return await client.get_workflow_handle(f"lane-{lane}").result()
    return await client.execute_workflow(Conversation.run, id=f"lane-{lane}", task_queue="peer")


async def main() -> None:
    client = await Client.connect(f"127.0.0.1:{job['ports'][0]}")
    async with Worker(
        client,
        task_queue="peer",
        workflows=[Conversation],
        activities=[model, tool],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        fsync = (
            "per commit (SQLite, no pragmas)"
            if job["defaults"]
            else "per commit (SQLite WAL, synchronous=FULL)"
        )
        emit("start", version=f"cli 1.7.0 (sdk {version('temporalio')})", fsync=fsync)
        emit("done", summaries=await asyncio.gather(*(run_lane(client, n) for n in range(job["lanes"]))))


asyncio.run(main())
