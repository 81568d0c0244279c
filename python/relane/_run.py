"""A run: the scope in which a call that is made again, after a crash, is the same call."""

import hashlib
import heapq
import itertools
import os
import re
import sys
import threading
import warnings
from contextvars import ContextVar, Token
from typing import Protocol

RUN: ContextVar["Run | None"] = ContextVar("relane_run", default=None)
# Threads do not inherit context variables, and their calls must not fall out of the run in silence.
MAIN_THREADS_RUNS: list["Run"] = []
OPEN_RUNS: set["Run"] = set()


class RunScope(Protocol):
    """All that a program may use of a `Run`."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    async def __aenter__(self) -> None: ...
    async def __aexit__(self, *_: object) -> None: ...


class Run:
    """It tells calls apart by function and arguments, and counts only equal ones, so their order does not matter."""

    def __init__(self, id: str) -> None:
        is_plain = re.fullmatch(r"[A-Za-z0-9][!-~]{0,150}", id)
        self.id = (
            id if is_plain else "#" + hashlib.sha256(id.encode(errors="backslashreplace")).hexdigest()[:32]
        )
        self.numbers: dict[bytes, tuple[itertools.count[int], list[int]]] = {}
        self.owners: dict[bytes, object] = {}
        self.token: Token[Run | None] | None = None

    def take_number(self, call: bytes) -> int:
        counter, given_back = self.numbers.setdefault(call, (itertools.count(), []))
        try:
            return heapq.heappop(given_back)
        except IndexError:
            return next(counter)

    def take_back(self, call: bytes, number: int) -> None:
        given_back = self.numbers[call][1] if call in self.numbers else []
        given_back[:] = sorted(set(given_back) - {number})

    def check_owner(self, call: bytes, owner: object, name: str) -> None:
        """Equal calls on two objects would be told apart only by their order, and so might swap results."""
        if self.owners.setdefault(call, owner) is not owner:
            raise TypeError(
                f"{name} was not called: this run has the same call on another object, and `self` is not stored. "
                'Pass what tells them apart as an argument, or say that nothing does with ignore="self"'
            )

    def give_back(self, call: bytes, number: int) -> None:
        """For a call that has no result yet, so that the program's next try is that call again."""
        if call in self.numbers:
            heapq.heappush(self.numbers[call][1], number)

    def __enter__(self) -> None:
        self.numbers.clear()
        self.owners.clear()
        OPEN_RUNS.add(self)
        self.token = RUN.set(self)
        if threading.current_thread() is threading.main_thread() and not in_event_loop():
            MAIN_THREADS_RUNS.append(self)

    def __exit__(self, *_: object) -> None:
        OPEN_RUNS.discard(self)
        if self in MAIN_THREADS_RUNS:
            MAIN_THREADS_RUNS.remove(self)
        if self.token:
            RUN.reset(self.token)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def in_event_loop() -> bool:
    try:
        return bool(sys.modules["asyncio"].get_running_loop())
    except (KeyError, RuntimeError):
        return False


def current_run() -> Run | None:
    run = RUN.get() or next(reversed(MAIN_THREADS_RUNS), None)
    if (
        not run
        and OPEN_RUNS
        and threading.current_thread().name.startswith(("ThreadPoolExecutor", "asyncio_"))
    ):
        advice = "use asyncio.to_thread, or contextvars.copy_context().run"
        warnings.warn(
            f"a pool's thread calls a tool outside of any run. To hand a run on, {advice}", stacklevel=2
        )
    return run


def random_label() -> str:
    return "~" + os.urandom(12).hex()
