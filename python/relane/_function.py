"""A decorated function: its declaration, and its arguments as JSON and back."""

import datetime
import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ._connection import Message
from ._results import Results
from ._values import decode, encode, hints_of, schema

Duration = float | str | datetime.timedelta
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# What frameworks pass to a tool besides the model's arguments.
CONTEXTS = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|InjectedToolCallId|InjectedState|InjectedStore)\b"
)
Parameter = inspect.Parameter


def milliseconds(duration: Duration) -> int:
    if isinstance(duration, str):
        parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", duration)
        if not parts:
            raise ValueError(
                f'expected seconds, or a time with its unit such as "30s" or "2m", found {duration!r}'
            )
        duration = float(parts[1]) * UNITS[parts[2]]
    seconds = duration.total_seconds() if isinstance(duration, datetime.timedelta) else duration
    if seconds < 0:
        raise ValueError(f"a time cannot be negative, as {duration!r} is")
    return round(seconds * 1000)


class Function:
    def __init__(
        self,
        body: Callable[..., Any],
        declaration: Message,
        probe: Callable[..., Any] | None,
        fails: tuple[type[BaseException], ...],
        ignored: list[str],
        scope: Mapping[str, Any],
    ) -> None:
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"{body.__qualname__} is a generator, and so has no one result to store")
        self.body, self.declaration, self.probe, self.scope = body, declaration, probe, scope
        self.signature = inspect.signature(body)
        self.results = Results(lambda: self.hints.get("return", Any), fails)
        parameters = self.signature.parameters
        self.ignored = {name for name, it in parameters.items() if CONTEXTS.search(str(it.annotation))}
        self.ignored |= {*ignored, *({"self", "cls"} & set(list(parameters)[:1]))}
        self.has_owner = list(parameters)[:1] == ["self"] and "self" not in ignored
        takes_any = any(it.kind is Parameter.VAR_KEYWORD for it in parameters.values())
        for name in [*declaration.get("key", []), *ignored]:
            if name not in parameters and not takes_any:
                raise TypeError(f"{body.__qualname__} has no parameter {name!r}")

    @cached_property
    def hints(self) -> dict[str, Any]:
        return hints_of(self.body, self.scope)

    def arguments_of(self, bound: inspect.BoundArguments) -> Message:
        """A default is left out, so that a call stays the same call if the function gains a parameter."""
        named: Message = {}
        for name, parameter in self.signature.parameters.items():
            value = bound.arguments.get(name, parameter.default)
            is_default = type(value) is type(parameter.default) and (
                value is parameter.default or is_plain(value) and value == parameter.default
            )
            if name in self.ignored or (is_default and name not in self.declaration.get("key", ())):
                continue
            named.update(value if parameter.kind is Parameter.VAR_KEYWORD else {name: value})
        try:
            return {
                name: encode(value, as_argument=True)
                for name, value in named.items()
                if name not in self.ignored
            }
        except TypeError as error:
            why = f"{self.declaration['name']} was not called: {error}. To leave a parameter out, name it in `ignore`"
            raise TypeError(why) from None

    def bind_stored(self, args: Message, unstored: Mapping[str, Any]) -> inspect.BoundArguments:
        """`unstored` gives the arguments that are ignored."""
        bound, rest = self.signature.bind_partial(), dict(args)
        for name, parameter in self.signature.parameters.items():
            hint = self.hints.get(name, Any)
            if name in self.ignored and name in unstored:
                bound.arguments[name] = unstored[name]
            elif parameter.kind is Parameter.VAR_KEYWORD:
                bound.arguments[name] = decode(dict[str, hint], rest)  # type: ignore[valid-type]
            elif name in rest:
                is_list = parameter.kind is Parameter.VAR_POSITIONAL
                bound.arguments[name] = decode(tuple[hint, ...] if is_list else hint, rest.pop(name))  # type: ignore[valid-type]
        bound.apply_defaults()
        return self.signature.bind(*bound.args, **bound.kwargs)

    def served_declaration(self) -> Message:
        parameters = self.signature.parameters.values()
        named = [
            it
            for it in parameters
            if it.name not in self.ignored
            and it.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        ]
        shape = {
            "type": "object",
            "properties": {it.name: schema(self.hints.get(it.name)) for it in named},
            "required": [it.name for it in named if it.default is Parameter.empty],
            "additionalProperties": any(it.kind is Parameter.VAR_KEYWORD for it in parameters),
        }
        return {**self.declaration, "description": inspect.getdoc(self.body) or "", "parameters": shape}


def is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float | bytes)
