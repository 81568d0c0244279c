"""Running what relane has ordered, a function or its probe, in the present thread or task."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ._attempt import CURRENT, Attempt, Happened, NotHappened
from ._connection import Connection, Held, Message
from ._results import Results
from ._run import RUN, Run, random_label


class Stopped(TimeoutError):
    """relane has cancelled the function. That rules no effect out, whatever `fails` names."""


class Execution:
    """Once it has run, `answer` is for relane, and `value` or `error` for the function's caller."""

    def __init__(self, connection: Connection, held: Held, results: Results, work: Callable[[], Any]) -> None:
        self.connection, self.held, self.results, self.work = connection, held, results, work
        self.is_probe: bool = held.order["of"]["probe"]
        self.answer: Message | None = None
        self.value: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        with self.entered():
            value = self.work()
            self.give(finish_elsewhere(value) if inspect.isawaitable(value) else value)

    async def run_async(self) -> None:
        task, loop, was_stopped = asyncio.current_task(), asyncio.get_running_loop(), False

        def stop() -> None:
            nonlocal was_stopped
            was_stopped = bool(self.answer is None and task and task.cancel())

        with self.entered():
            self.held.on_stop = lambda: loop.call_soon_threadsafe(stop)
            try:
                value = self.work()
                self.give(await value if inspect.isawaitable(value) else value)
            except asyncio.CancelledError as error:
                # Python 3.10 cannot tell whether the task's owner has cancelled it too.
                if not was_stopped or getattr(task, "uncancel", lambda: 0)() > 0:
                    raise
                raise Stopped("relane stopped it, at its timeout or for a cancel") from error
            finally:
                self.held.on_stop = None

    @contextmanager
    def entered(self) -> Iterator[None]:
        attempt = Attempt(self.connection, self.held)
        # Its own calls belong to it, since the run's counts would shift once it is answered from the store.
        # A probe's are new each time, since it must see the present.
        run = Run(random_label() if self.is_probe else attempt.idempotency_key)
        tokens = CURRENT.set(attempt), RUN.set(run)
        self.held.was_entered = True
        try:
            yield
        except BaseException as error:
            self.error, self.answer = error, self.results.raised(error)
            if self.is_probe or isinstance(error, Stopped):
                self.answer = {"how": "raised", "text": self.answer["text"]}
            if not isinstance(error, Exception):
                raise
        finally:
            CURRENT.reset(tokens[0])
            RUN.reset(tokens[1])

    def give(self, value: Any) -> None:
        name = self.held.order["function"]
        if not self.is_probe:
            self.answer, self.value = self.results.returned(value, name)
        elif isinstance(value, Happened):
            self.answer, self.value = self.results.returned(value.value, name)
        elif isinstance(value, NotHappened):
            self.answer = {"how": "not_run"}
        elif value is None:
            self.answer = {"how": "raised", "text": ""}
        else:
            raise TypeError("a probe must return relane.Happened(…), relane.NotHappened() or None")


def finish_elsewhere(work: Awaitable[Any]) -> Any:
    """For an `async def` in a thread that cannot await, and may have an event loop that it is blocking."""

    async def finish() -> Any:
        return await work

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, finish()).result()
