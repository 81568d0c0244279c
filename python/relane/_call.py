"""One call of a function by its own program: asking relane, doing as it orders, and giving the result."""

import asyncio
import hashlib
import json
import logging
import math
import queue
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ._attempt import callers_traceparent, enclosing_orders
from ._connection import Connection, Held, Message
from ._errors import Duplicate, Error, NoValue, Unavailable, Unknown, Waiting
from ._execution import Execution
from ._results import CUT, FAILURE, Results, Superseded
from ._run import Run, current_run, random_label

ARGUMENT_BYTES = 8 << 20
ARGUMENT_WEIGHT = 48 << 20
ARGUMENT_DEPTH = 100


@dataclass
class Job:
    connection: Connection
    declaration: Message
    results: Results
    args: Message
    work: Callable[[], Any]
    # It takes the stored arguments of the call in doubt, which may be another than this one.
    probe: Callable[[Message], Any] | None = None

    # A method's `self`, unless it is declared not to matter.
    owner: object = None

    def run(self, wait: float | None, earlier: "Call | None" = None) -> Any:
        while True:
            with suppress(Superseded):
                return Call(self, wait, earlier).run()
            earlier = None

    async def run_async(self, wait: float | None, earlier: "Call | None" = None) -> Any:
        while True:
            with suppress(Superseded):
                return await Call(self, wait, earlier).run_async()
            earlier = None

    def refuse_if_within_itself(self) -> None:
        """It would wait for the call that waits for it."""
        name, key = self.declaration["name"], self.declaration.get("key", [])
        for order in enclosing_orders():
            has_key = key and all(order["args"].get(part) == self.args.get(part) for part in key)
            takes_turns = self.declaration.get("replay") != "safe" and order["args"] == self.args
            if order["function"] == name and (has_key or takes_turns):
                duplicate = Duplicate(
                    f"{name} was not called: it is called from within the same call of itself"
                )
                duplicate.holder = order["of"]["call"]
                raise duplicate


def weight_of(data: Any, depth: int = 0) -> float:
    """That of its objects and values alone, which is most of what relane counts besides the text."""
    if depth > ARGUMENT_DEPTH:
        return math.inf
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return (672 if isinstance(data, dict) else 32) + sum(weight_of(part, depth + 1) for part in parts)


class Call:
    def __init__(self, job: Job, wait: float | None, earlier: "Call | None") -> None:
        """With `earlier`, it goes on waiting for that call."""
        self.job, self.connection, self.name = job, job.connection, job.declaration["name"]
        text = json.dumps([self.name, job.args], sort_keys=True, ensure_ascii=False, allow_nan=False).encode()
        if len(text) > ARGUMENT_BYTES or weight_of(job.args) > ARGUMENT_WEIGHT:
            raise ValueError(f"{self.name} was not called: its arguments are too large, or too deeply nested")
        job.refuse_if_within_itself()
        self.digest = hashlib.sha256(text).digest()
        self.scope: Run | None = earlier.scope if earlier else current_run()
        self.number: int = earlier.number if earlier else 0
        if self.scope and earlier:
            self.scope.take_back(self.digest, self.number)
        elif self.scope:
            if job.owner is not None:
                self.scope.check_owner(self.digest, job.owner, self.name)
            self.number = self.scope.take_number(self.digest)
        label = f"{self.scope.id}#{self.number}" if self.scope else random_label()
        self.begin: Message = {
            "type": "begin",
            "function": job.declaration,
            "args": job.args,
            "traceparent": callers_traceparent(),
            "label": earlier.waiting["label"] if earlier and earlier.waiting else label,
            "adopts": not (self.scope or earlier),
        }
        # `Waiting` would interrupt the tool that makes this call.
        wait = None if next(enclosing_orders(), None) else wait
        self.wait, self.give_up_at = math.inf if wait is None else wait, math.inf
        self.held: list[Held] = []
        self.last: Execution | None = None
        self.waiting: Message | None = None
        self.done: Message | None = None
        # How many results, which came too late for their attempts, are yet to be stored.
        self.late_results = 0

    def run(self) -> Any:
        inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        try:
            self.open(inbox.put)
            while not self.done:
                try:
                    execution = self.take(inbox.get(timeout=self.patience()))
                except queue.Empty:
                    raise self.still_waiting() from None
                if execution:
                    try:
                        execution.run()
                    finally:
                        self.report(execution)
        finally:
            self.close()
        return self.result(self.done)

    async def run_async(self) -> Any:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(message: Message) -> None:
            # The loop may have been closed under its task.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        try:
            self.open(put)
            while not self.done:
                try:
                    patience = self.patience()
                    execution = self.take(
                        await (inbox.get() if patience is None else asyncio.wait_for(inbox.get(), patience))
                    )
                except asyncio.TimeoutError:
                    raise self.still_waiting() from None
                if execution:
                    try:
                        await execution.run_async()
                    finally:
                        self.report(execution)
        finally:
            self.close()
        return self.result(self.done)

    def open(self, put: Callable[[Message], None]) -> None:
        def on_reply(message: Message) -> None:
            # This runs in the connection's thread, so that no order is missed if the caller leaves meanwhile.
            if held := message.get("held"):
                self.held.append(held)
                if held.order["label"] not in (None, self.begin["label"]):
                    self.connection.requests[self.request][0]["label"] = self.begin["label"] = held.order[
                        "label"
                    ]
            put(message)

        self.on_reply = on_reply
        self.request = self.begin["request"] = next(self.connection.numbers)
        self.connection.ask(self.begin, on_reply)

    def patience(self) -> float | None:
        return None if self.give_up_at == math.inf else max(self.give_up_at - time.monotonic(), 0)

    def take(self, message: Message) -> Execution | None:
        """Gives what is to be run, if anything."""
        kind, has_run = message["type"], any(held.answer for held in self.held)
        if kind == "run":
            self.give_up_at = math.inf
            return self.execution_of(message["held"])
        if kind == "refused" or (kind == "unavailable" and not has_run):
            raise self.refusal(message)
        if kind == "stored":
            self.late_results -= 1
            if not self.late_results:
                self.connection.ask({**self.begin, "again": True}, self.on_reply)
        elif kind in ("done", "waiting") and not self.late_results and not self.store_late_results(message):
            self.done, self.waiting = (message, None) if kind == "done" else (None, message)
            if self.waiting and self.wait == math.inf:
                logging.getLogger("relane").warning("%s", self.still_waiting())
            self.give_up_at = min(self.give_up_at, time.monotonic() + self.wait)
        return None

    def execution_of(self, held: Held) -> Execution | None:
        of, job = held.order["of"], self.job
        known = [it.answer for it in self.held if it.has_result and it.order["of"] == {**of, "probe": False}]
        if held.is_stopped:
            self.connection.end(held, {"how": "not_run"})
        elif of["probe"] and (known or not job.probe):
            self.connection.end(held, next(filter(None, known), {"how": "raised", "text": ""}))
        elif of["probe"] and (probe := job.probe):
            return Execution(self.connection, held, job.results, lambda: probe(held.order["args"]))
        else:
            return Execution(self.connection, held, job.results, job.work)
        return None

    def report(self, execution: Execution) -> None:
        if not execution.is_probe:
            self.last = execution
        self.connection.end(
            execution.held, execution.answer or {"how": "raised", "text": "it was interrupted"}
        )

    def store_late_results(self, message: Message) -> bool:
        """Gives whether relane has spoken without knowing of a result that this program has."""
        is_final = message["type"] == "done" and (message["outcome"] == "ok" or not message["reason"])
        late = [held for held in self.held if held.has_result and not is_final]
        self.late_results = len(late)
        for held in late:
            self.held.remove(held)
            self.connection.settle(held, self.on_reply)
        return bool(late)

    def close(self) -> None:
        with self.connection.lock:
            self.connection.forget(self.request)
            for held in self.held:
                if self.done:
                    self.connection.release(held)
                else:
                    self.connection.settle(held)
            if not self.done:
                self.connection.send({"type": "leave", "request": self.request})
        if self.scope and not (self.done and is_settled(self.done)):
            self.scope.give_back(self.digest, self.number)

    def result(self, done: Message) -> Any:
        last = self.last if self.last and self.last.held.order["of"]["call"] == done["call"] else None
        if last and last.error and done["outcome"] == "error":
            raise last.error
        is_cut = isinstance(done["details"], dict) and CUT in done["details"]
        if (
            last
            and not last.error
            and done["outcome"] == "ok"
            and (is_cut or done["text"] == (last.answer or {}).get("text"))
        ):
            if isinstance(last.value, NoValue):
                last.value.call = done["call"]
                raise last.value
            return last.value
        try:
            return self.job.results.value_of(done, self.name)
        except Unknown as unknown:
            raise unknown from (last.error if last else None)

    def refusal(self, message: Message) -> Error:
        if self.last:
            why = f"{self.name} has run, but relane may not have stored that: {message['why']}"
            return Unknown(why, self.last.held.order["of"]["call"])
        is_connection = message["type"] == "unavailable" or message.get("is_connection")
        return (Unavailable if is_connection else Error)(f"{self.name} was not called: {message['why']}")

    def still_waiting(self) -> Waiting:
        said = self.waiting or {}
        waiting = Waiting(
            f"{self.name} waits for a person, since {said['why']}. To go on: {said['command']}", said["call"]
        )
        waiting.command = said["command"]
        waiting._resume = lambda wait: self.job.run(wait, self)
        waiting._resume_async = lambda wait: self.job.run_async(wait, self)
        waiting.__cause__ = self.last.error if self.last else None
        return waiting


def is_settled(done: Message) -> bool:
    """Whether the same call again would be a new one."""
    has_failed = isinstance(done["details"], dict) and FAILURE in done["details"]
    return bool(
        done["outcome"] == "ok"
        or has_failed
        or done["reason"] in ("duplicate", "denied", "cancel", "invalid_arguments")
    )
