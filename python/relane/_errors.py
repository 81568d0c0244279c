"""Why a call gives no value. Each message is fit for a person and for a model."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any


class Error(Exception):
    """The base of relane's exceptions. `call` is the call's id, if it was stored."""

    def __init__(self, message: str, call: str | None = None) -> None:
        super().__init__(message)
        self.call = call


class Unavailable(Error):
    """relane cannot be reached, or has refused the connection."""


class Unknown(Error):
    """The call was interrupted, and may or may not have taken effect."""


class NotRun(Error):
    """The call never started. `reason` says why, as in `denied`."""

    reason: str | None = None


class Duplicate(Error):
    """The call did not run, since the call `holder` has succeeded with its key and other arguments."""

    holder: str | None = None


class Failed(Error):
    """The call ended without an effect or a value: a person said that it failed, or it is safe and timed out."""


class NoValue(Error):
    """The call **has taken effect**, but its value could not be stored, or not be read as the declared type.

    In the call that ran the function, `value` is what that returned.
    """

    value: Any


class Waiting(Error):
    """The call waits until a person runs `command`. To wait for its result, call `wait`, or await this."""

    command: str
    _resume: Callable[[float | None], Any]
    _resume_async: Callable[[float | None], Awaitable[Any]]

    def wait(self, timeout: float | None = None) -> Any:
        """Gives the result of a `def` function. After `timeout` seconds it raises `Waiting` again."""
        return self._resume(timeout)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._resume_async(None).__await__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.call), {"command": self.command}
