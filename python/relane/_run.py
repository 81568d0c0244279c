"""A run: the scope in which a call that is made again, after a crash, is the same call."""

import hashlib
import heapq
import itertools
import os
import re
import sys
import threading
from contextvars import ContextVar, Token

RUN: ContextVar["Run | None"] = ContextVar("relane_run", default=None)
# Threads do not inherit context variables, and their calls must not fall out of the run in silence.
MAIN_THREADS_RUNS: list["Run"] = []


class Run:
    """It tells calls apart by function and arguments, and counts only equal ones, so their order does not matter."""

    def __init__(self, id: str) -> None:
        is_plain = re.fullmatch(r"[A-Za-z0-9][!-~]{0,150}", id)
        self.id = (
            id if is_plain else "#" + hashlib.sha256(id.encode(errors="backslashreplace")).hexdigest()[:32]
        )
        self.numbers: dict[bytes, tuple[itertools.count[int], list[int]]] = {}
        self.token: Token[Run | None] | None = None

    def take_number(self, call: bytes) -> int:
        counter, given_back = self.numbers.setdefault(call, (itertools.count(), []))
        try:
            return heapq.heappop(given_back)
        except IndexError:
            return next(counter)

    def give_back(self, call: bytes, number: int) -> None:
        """For a call that has no result yet, so that the program's next try is that call again."""
        heapq.heappush(self.numbers[call][1], number)

    def __enter__(self) -> None:
        self.numbers.clear()
        self.token = RUN.set(self)
        if threading.current_thread() is threading.main_thread() and not in_event_loop():
            MAIN_THREADS_RUNS.append(self)

    def __exit__(self, *_: object) -> None:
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
    return RUN.get() or next(reversed(MAIN_THREADS_RUNS), None)


def random_label() -> str:
    return "~" + os.urandom(12).hex()
