import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing

from dbos import DBOS, SetWorkflowID
from work import Message, Span, ask_model, result, run_tool, timed, timed_tasks

ask, act = DBOS.step()(ask_model), DBOS.step()(run_tool)


@DBOS.step()
def step(number: int) -> str:
    return result()


@DBOS.step()
async def async_step(task: int, number: int) -> str:
    return result()


@DBOS.workflow()
def row(calls: int) -> None:
    for number in range(calls):
        step(number)


@DBOS.workflow()
async def async_row(task: int, calls: int) -> None:
    for number in range(calls):
        await async_step(task, number)


@DBOS.workflow()
def converse(url: str, order: str) -> None:
    messages: list[Message] = [{"role": "user", "content": order}]
    while (reply := ask(url, messages)).get("tool_calls"):
        messages += [reply, act(reply)]


def launch() -> None:
    with closing(sqlite3.connect("dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    url = "sqlite:///dbos.sqlite"
    DBOS(config={"name": "peer", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()


def time_calls(tasks: int, calls: int) -> Span:
    async def together() -> Span:
        launch()
        return await timed_tasks(tasks, lambda task: async_row(task, calls))

    try:
        if tasks > 1:
            return asyncio.run(together())
        launch()
        return timed(lambda: row(calls))
    finally:
        DBOS.destroy()


def prepare_refunds(url: str, _: None) -> Callable[[str], object]:
    def handle(order: str) -> None:
        # `launch` has restarted an unfinished workflow already.
        if DBOS.get_workflow_status(order):
            DBOS.retrieve_workflow(order).get_result(polling_interval_sec=0.02)
            return
        with SetWorkflowID(order):
            converse(url, order)

    launch()
    return handle
