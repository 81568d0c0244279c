import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from work import Message, ask_model, run_tool

# This is how the server notices a dead worker.
TIMEOUT = timedelta(seconds=1)


@activity.defn
async def ask(url: str, messages: Any) -> Any:
    return ask_model(url, messages)


@activity.defn
async def act(reply: Any) -> Any:
    return run_tool(reply)


@workflow.defn
class Converse:
    @workflow.run
    async def run(self, url: str, order: str) -> None:
        async def do(step: object, *args: object) -> Any:
            return await workflow.execute_activity(step, args=args, start_to_close_timeout=TIMEOUT)

        messages: list[Message] = [{"role": "user", "content": order}]
        while "tool_calls" in (reply := await do(ask, url, messages)):
            messages += [reply, await do(act, reply)]


def prepare_refunds(url: str, _: None) -> Callable[[str], object]:
    async def launch() -> Any:
        client = await Client.connect("127.0.0.1:18080")
        worker = Worker(
            client,
            task_queue="peer",
            workflows=[Converse],
            activities=[ask, act],
            workflow_runner=UnsandboxedWorkflowRunner(),
            sticky_queue_schedule_to_start_timeout=TIMEOUT,
        )
        return client, asyncio.create_task(worker.run())

    async def handle(order: str) -> None:
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        try:
            await running[0].execute_workflow(
                Converse.run,
                args=[url, order],
                id=order,
                task_queue="peer",
                task_timeout=TIMEOUT,
                id_reuse_policy=once,
            )
        except WorkflowAlreadyStartedError:
            await running[0].get_workflow_handle(order).result()

    runner = asyncio.Runner()
    running = runner.run(launch())
    return lambda order: runner.run(handle(order))
