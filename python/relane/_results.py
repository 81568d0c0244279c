"""How a function's value or exception is stored, and what a stored result is to its caller."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._attempt import storable
from ._connection import Message
from ._errors import Duplicate, Error, Failed, NotRun, NoValue, Unknown
from ._values import decode, encode

RESULT_BYTES = 12 << 20
MESSAGE_CHARS = 2000
UNSTORED, FAILURE, CUT = "relane.unstored", "relane.failure", "relane.cut"


class Superseded(Exception):
    """The stored call ended in a framework's own signal, such as a pause for approval, and is to be made anew."""


@dataclass
class Results:
    # Found late, since a type may be defined after the function.
    find_hint: Callable[[], Any]
    fails: tuple[type[BaseException], ...] = ()
    # Exceptions with which a framework steers its run. They rule an effect out, and are not raised again.
    signals: tuple[type[BaseException], ...] = ()

    @cached_property
    def hint(self) -> Any:
        return self.find_hint()

    def returned(self, value: Any, name: str) -> tuple[Message, Any]:
        """The answer for relane, and what the caller gets: what it would get from the store, or a `NoValue`."""
        try:
            is_text = self.hint is str and isinstance(value, str)
            text = value if is_text else json.dumps(encode(value), ensure_ascii=False)
            if len(json.dumps(text, ensure_ascii=False).encode()) > RESULT_BYTES:
                raise ValueError(f"it is over {RESULT_BYTES >> 20} MiB as JSON")
            return {"how": "returned", "text": text}, self.as_if_stored(value, text)
        except Exception as error:
            why = storable(
                f"{name} has succeeded, but its value could not be stored: {error}"[:MESSAGE_CHARS]
            )
            problem = NoValue(why)
            problem.value, problem.__cause__ = value, error
            return {"how": "returned", "text": why, "details": {UNSTORED: True}}, problem

    def as_if_stored(self, value: Any, text: str) -> Any:
        stored = self.read(text)
        if type(value) in (dict, list, tuple, set) and stored != value:
            return stored
        has_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1]) and "NaN" not in text
        if (stored == value) if has_equality else type(stored) is type(value):
            return value
        hint = f". Declare {type(value).__qualname__} as the return type" if self.hint is Any else ""
        raise TypeError(f"it would come back as {stored!r:.200}{hint}")

    def read(self, text: str) -> Any:
        if self.hint is str:
            return text
        try:
            data = json.loads(text or "null")
        except ValueError:
            # A person has given it as plain text.
            data = text
        return decode(self.hint, data)

    def raised(self, error: BaseException) -> Message:
        text = storable(f"{type(error).__qualname__}: {error}"[:MESSAGE_CHARS]).removesuffix(": ")
        if isinstance(error, self.signals):
            return {"how": "failed", "text": text, "details": {FAILURE: None}}
        if not isinstance(error, self.fails):
            return {"how": "raised", "text": text}
        fields = {name: kept for name, value in vars(error).items() for kept in small_json(value)}
        # An `OSError` keeps its file's name apart from its `args`.
        given = error.__reduce__()[1] if isinstance(error, OSError) else error.args
        args = next(small_json(given), [text.partition(": ")[2]])
        failure = {
            "types": [kind.__qualname__ for kind in type(error).__mro__],
            "args": args,
            "fields": fields,
        }
        return {"how": "failed", "text": text, "details": {FAILURE: failure}}

    def value_of(self, done: Message, name: str) -> Any:
        """Raises unless the call has a value."""
        text, call, details = done["text"], done["call"], done["details"]
        details = details if isinstance(details, dict) else {}
        if done["outcome"] == "ok" and UNSTORED in details:
            raise NoValue(text, call)
        if done["outcome"] == "ok" and CUT in details:
            raise NoValue(
                f"{name} has succeeded, but its result came late, and only its start was kept", call
            )
        if done["outcome"] == "ok":
            try:
                return self.read(text)
            except Exception as error:
                why = f"{name} has succeeded, but its stored result, {text!r:.200}, is not of the declared type: {error}"
                raise NoValue(why, call) from error
        if done["outcome"] == "error" and FAILURE in details:
            raise self.failure(details[FAILURE]) or Failed(text, call)
        raise error_of(done, name)

    def failure(self, stored: Message | None) -> BaseException | None:
        """Only a declared class, or a subclass of one, is ever made from what was stored."""
        if stored is None:
            return Superseded()
        known = {kind.__qualname__: kind for declared in self.fails for kind in with_subclasses(declared)}
        for kind in (known[name] for name in stored["types"] if name in known):
            # Its constructor may take other arguments than it passes on.
            error = kind.__new__(kind, *stored["args"])
            error.args = error.args or tuple(stored["args"])
            vars(error).update(stored["fields"])
            return error
        return None


def small_json(value: Any) -> Iterator[Any]:
    with suppress(Exception):
        data = encode(value, as_argument=True)
        if len(json.dumps(data, ensure_ascii=False, allow_nan=False).encode()) < 1 << 16:
            yield data


def with_subclasses(kind: type[BaseException]) -> list[type[BaseException]]:
    return [kind, *(below for subclass in kind.__subclasses__() for below in with_subclasses(subclass))]


def error_of(done: Message, name: str) -> Error:
    text, call = done["text"], done["call"]
    if done["outcome"] == "unknown":
        return Unknown(f"{name}: {text}\nOnce you know: relane resolve {call} --as succeeded|failed", call)
    if done["outcome"] == "error":
        return Failed(text or f"{name} was interrupted, and has not taken effect.", call)
    if done["reason"] == "duplicate":
        duplicate = Duplicate(text, call)
        duplicate.holder = done["holder"]
        return duplicate
    not_run = NotRun(text, call)
    not_run.reason = done["reason"]
    return not_run
