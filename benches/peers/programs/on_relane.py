import asyncio
from collections.abc import Callable

import relane
from work import Span, agent, result, timed, timed_tasks


def time_calls(tasks: int, calls: int) -> Span:
    app = relane.App()

    @app.tool
    def step(number: int) -> str:
        return result()

    @app.tool
    async def async_step(task: int, number: int) -> str:
        return result()

    async def run_task(task: int) -> None:
        async with app.run(f"task-{task}"):
            for number in range(calls):
                await async_step(task, number)

    if tasks > 1:
        return asyncio.run(timed_tasks(tasks, run_task))
    with app.run("row"):
        return timed(lambda: [step(number) for number in range(calls)])


def prepare_refunds(url: str, framework: str) -> Callable[[str], object]:
    handle: Callable[[str], object] = agent().prepare(framework, url)
    return handle
