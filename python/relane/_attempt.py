"""What a function, or its probe, can learn and store while it runs."""

import queue
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ._connection import Connection, Held, Message
from ._errors import Error
from ._values import encode

CURRENT: ContextVar["Attempt"] = ContextVar("relane_attempt")
PROGRESS_CHARS = 60_000


@dataclass(frozen=True)
class Happened:
    """A probe's answer that the call has taken effect. `value` becomes its result."""

    value: Any = None


@dataclass(frozen=True)
class NotHappened:
    """A probe's answer that the call has not taken effect, and no longer can."""


class Attempt:
    """One start of a call's function, as `current()` gives it. In a probe, it is the interrupted attempt."""

    def __init__(self, connection: Connection, held: Held) -> None:
        self._connection, self._held, self._outer = connection, held, CURRENT.get(None)

    @property
    def call(self) -> str:
        """The call's id, as `relane show` takes it."""
        return str(self._held.order["of"]["call"])

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt, and for the probe. Send it with your request."""
        return str(self._held.order["idempotency_key"])

    @property
    def attempt(self) -> int:
        """Its number, from 1."""
        return int(self._held.order["of"]["attempt"])

    @property
    def traceparent(self) -> str | None:
        """The call's place in a W3C trace, if it is traced. Send it with your request."""
        return self._held.order.get("traceparent")

    @property
    def is_stopped(self) -> bool:
        """Whether it has timed out, or its call was cancelled."""
        return self._held.is_stopped

    def memo(self, name: str, default: Any = None) -> Any:
        """A value that this attempt, or an earlier one, has stored."""
        found = self._ask({"name": name})
        return default if found is None else found

    def set_memo(self, name: str, value: Any) -> None:
        """Stores a JSON value for later attempts and the probe, and returns once it is durable."""
        if value is None:
            raise ValueError("a memo cannot be None")
        self._ask({"name": name, "value": encode(value)})

    def progress(self, text: str) -> None:
        """Shows this to whoever follows the call. It is kept if the call is interrupted."""
        shown = storable(text[-PROGRESS_CHARS:])
        self._connection.send({"type": "progress", "of": self._held.order["of"], "text": shown})

    def _ask(self, fields: Message) -> Any:
        replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        request = self._connection.ask({"type": "memo", "of": self._held.order["of"], **fields}, replies.put)
        try:
            reply = replies.get()
        finally:
            self._connection.forget(request)
        if reply["type"] != "stored":
            raise Error(reply["why"], self.call)
        return reply["value"]


def current() -> Attempt:
    """The attempt that the calling function, or probe, belongs to."""
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError("relane.current() works only inside a tool or its probe") from None


def enclosing_orders() -> Iterator[Message]:
    """Of the attempts that the present code runs within, the innermost first."""
    attempt = CURRENT.get(None)
    while attempt:
        yield attempt._held.order
        attempt = attempt._outer


def callers_traceparent() -> str | None:
    """That of the present OpenTelemetry span, if the program uses that package, or else of the enclosing call."""
    carrier: dict[str, str] = {}
    if propagate := sys.modules.get("opentelemetry.propagate"):
        propagate.inject(carrier)
    return carrier.get("traceparent") or next(enclosing_orders(), {}).get("traceparent")


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
