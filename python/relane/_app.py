"""The program's handle on a store."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast, overload

from ._call import Job
from ._connection import Connection, Message
from ._function import Duration, Function, milliseconds
from ._run import Run, RunScope
from ._serving import serve
from ._transport import Local, Remote

F = TypeVar("F", bound=Callable[..., Any])
Names = str | Sequence[str]
Exceptions = type[BaseException] | Sequence[type[BaseException]]
MARK = "__relane__"


class App:
    """Connects to the relane that has `store`, and starts one if there is none. With `url` it uses that daemon.

    `store` is RELANE_STORE, or else `.relane`. `token` is RELANE_TOKEN unless it is given. `config` names the settings
    of a relane that this starts. `wait` is how many seconds a call waits for a person before it raises `Waiting`, or
    None for as long as it takes.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        config: str | os.PathLike[str] | None = None,
        wait: float | None = 0,
    ) -> None:
        if url and (store or config):
            raise ValueError("a daemon at a `url` has its own `store` and `config`")
        url = url or (None if store else os.environ.get("RELANE_URL"))
        self._connection = Connection(
            Remote(url, token or os.environ.get("RELANE_TOKEN"))
            if url
            else Local(store or os.environ.get("RELANE_STORE") or ".relane", config)
        )
        self._functions: dict[str, Function] = {}
        self._wait = wait
        self._connection.open()

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        key: Names = (),
        key_ttl: Duration | None = None,
        probe: Callable[..., Any] | None = None,
        probe_delay: Duration | None = None,
        fails: Exceptions = (),
        replay: Literal["never", "safe"] = "never",
        retry: int | Mapping[str, Duration] | None = None,
        timeout: Duration | None = None,
        on_unknown: Literal["continue", "hold"] | None = None,
        on_repeat: Literal["ask", "refuse", "allow"] | None = None,
        approval: bool | Literal["always", "never"] | None = None,
        ignore: Names = (),
    ) -> Callable[[F], F]: ...

    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Makes each call of a `def` or `async def` go through relane. `docs/python.md` explains the options."""
        # Annotations that are text may name the classes of the function that this is called in.
        caller = sys._getframe(1)
        scope = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
        return (
            self._wrap(function, scope, **options)
            if function
            else lambda body: self._wrap(body, scope, **options)
        )

    def _wrap(
        self,
        body: F,
        scope: Mapping[str, Any],
        *,
        probe: Callable[..., Any] | None = None,
        fails: Exceptions = (),
        ignore: Names = (),
        **options: Any,
    ) -> F:
        declaration = declare(options.pop("name", None) or body.__name__, has_probe=bool(probe), **options)
        failures = (fails,) if isinstance(fails, type) else tuple(fails)
        function = Function(body, declaration, probe, failures, as_list(ignore), scope)
        earlier = self._functions.get(declaration["name"])
        if earlier and origin_of(earlier.body) != origin_of(body):
            raise ValueError(
                f"{origin_of(earlier.body)} has the name {declaration['name']!r} already. Give one a `name`"
            )
        self._functions[declaration["name"]] = function

        def job(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job:
            bound = function.signature.bind(*args, **kwargs)
            stored = function.arguments_of(bound)

            def ask_probe(its_args: Message) -> Any:
                its = function.bind_stored(its_args, bound.arguments) if its_args != stored else bound
                its.apply_defaults()
                return probe and probe(*its.args, **its.kwargs)

            return Job(
                self._connection,
                declaration,
                function.results,
                stored,
                lambda: body(*args, **kwargs),
                probe and ask_probe,
                bound.arguments["self"] if function.has_owner else None,
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            return job(args, kwargs).run(self._wait)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await job(args, kwargs).run_async(self._wait)

        is_async = inspect.iscoroutinefunction(inspect.unwrap(body, stop=inspect.iscoroutinefunction))
        wrapper = functools.wraps(body)(call_async if is_async else call)
        setattr(wrapper, MARK, True)
        return cast(F, wrapper)

    def run(self, id: str) -> RunScope:
        """For `with` or `async with`. Entered again with this id, it gives the calls that have ended their results."""
        if not isinstance(id, str) or not id:
            raise ValueError("a run's id must be a text, and not an empty one")
        return Run(id)

    def serve(self, *, block: bool = True) -> None:
        """Offers the functions so far to relane's agents, batches and MCP clients. Each call gets a thread."""
        serve(self._connection, dict(self._functions), block)

    def close(self) -> None:
        """Hangs up, so that a relane which was started for this program can end. The program's exit does so too."""
        self._connection.close()


def origin_of(body: Callable[..., Any]) -> str:
    return f"{body.__module__}.{body.__qualname__}"


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def declare(
    name: str,
    *,
    has_probe: bool = False,
    key: Names = (),
    retry: int | Mapping[str, Duration] | None = None,
    approval: bool | str | None = None,
    **options: Any,
) -> Message:
    """A mistake is raised here, when the function is defined, and not at its first call."""
    choices = {
        "replay": ("never", "safe"),
        "on_unknown": ("continue", "hold"),
        "on_repeat": ("ask", "refuse", "allow"),
    }
    declaration: Message = {"name": name, "key": as_list(key), "probe": has_probe}
    for option, value in options.items():
        if option not in (*choices, "key_ttl", "probe_delay", "timeout"):
            raise TypeError(f"a tool has no option {option!r}")
        if option in choices and value not in (None, *choices[option]):
            raise ValueError(f"{option} must be one of {choices[option]}, and not {value!r}")
        if value is not None:
            declaration.update(
                {option: value} if option in choices else {f"{option}_ms": milliseconds(value)}
            )
    if approval not in (None, True, False, "always", "never"):
        raise ValueError(f"approval must be True or False, and not {approval!r}")
    declaration["approval"] = None if approval is None else approval in (True, "always")
    if retry is not None:
        given = {"backoff": 1, **(retry if isinstance(retry, Mapping) else {"max": retry})}
        if set(given) != {"max", "backoff"} or not isinstance(given["max"], int) or given["max"] < 0:
            raise ValueError('retry must be a number, or like {"max": 3, "backoff": "1s"}')
        declaration["retry"] = {"max": given["max"], "backoff_ms": milliseconds(given["backoff"])}
    return {field: value for field, value in declaration.items() if value is not None and value != []}
