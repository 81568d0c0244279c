"""DBOS Transact: one workflow per lane, one step per model step and per tool call, on SQLite."""

import asyncio
import itertools
import sqlite3
from contextlib import closing
from importlib.metadata import version

from dbos import DBOS, SetWorkflowID
from workload import Call, Summary, emit, execute, job, plan, summary

path = f"{job['data']}/dbos.sqlite"
if not job["defaults"]:
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")  # stays with the file; DBOS sets no journal mode
DBOS(
    config={
        "name": "peer",
        "system_database_url": f"sqlite:///{path}",
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)


@DBOS.step()
async def model(turn: int) -> list[Call]:
    return plan(turn)


@DBOS.step()
async def tool(call: Call) -> str:
    return await execute(call["name"])


@DBOS.workflow()
async def conversation() -> Summary:
    results: list[str] = []
    for turn in itertools.count():
        calls = await model(turn)
        if not calls:
            return summary(results)
        results += await asyncio.gather(*map(tool, calls))
    raise AssertionError("the count has no end")


async def run_lane(lane: int) -> object:
    if job["resume"]:  # launch() has already restarted it
        handle = await DBOS.retrieve_workflow_async(f"lane-{lane}")
        return await handle.get_result(polling_interval_sec=0.05)
    with SetWorkflowID(f"lane-{lane}"):
        return await conversation()


async def main() -> None:
    DBOS.launch()
    journal = "rollback journal" if job["defaults"] else "WAL"
    emit("start", version=version("dbos"), fsync=f"per commit (SQLite {journal}, synchronous=FULL)")
    emit("done", summaries=await asyncio.gather(*map(run_lane, range(job["lanes"]))))


asyncio.run(main())
DBOS.destroy()
