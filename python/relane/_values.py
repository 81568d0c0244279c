"""Python values as JSON, and back as the types that were declared. Nothing is pickled."""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import types
import typing
import uuid
from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal, Union, get_args, get_origin

# Beyond this, relane would read a whole number as a float.
LARGEST_NUMBER = 2**63
AS_TEXT = (decimal.Decimal, uuid.UUID, pathlib.PurePath)
TIMES = (datetime.date, datetime.time)
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def encode(value: Any, *, as_argument: bool = False) -> Any:
    """Arguments identify a call, so there equal numbers are spelt alike, and none loses a digit."""

    def inner(part: Any) -> Any:
        return encode(part, as_argument=as_argument)

    if isinstance(value, enum.Enum):
        return inner(value.value)
    if as_argument and isinstance(value, float) and value.is_integer():
        value = int(value)
    if as_argument and isinstance(value, int) and abs(value) >= LARGEST_NUMBER:
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {as_key(inner(name)): inner(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [inner(part) for part in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=json.dumps)
    if hasattr(type(value), "model_dump"):
        return inner(value.model_dump(mode="json", by_alias=True, round_trip=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, TIMES):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, AS_TEXT):
        return str(value)
    raise TypeError(f"a {type(value).__qualname__} cannot be stored as JSON")


def as_key(name: Any) -> str:
    return name if isinstance(name, str) else json.dumps(name)


def decode(hint: Any, data: Any) -> Any:
    """Raises `TypeError` or `ValueError` if the data does not fit."""
    hint = getattr(hint, "__supertype__", getattr(hint, "__value__", hint))
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        return decode_union(parts, data)
    if kind is Literal:
        return decode_union([type(part) for part in parts if encode(part) == data], data)
    if kind is None or kind is type(None):
        return expect(type(None), data)
    if kind in (Any, object) or not isinstance(kind, type):
        return data
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(json.dumps(data))
    if issubclass(kind, enum.Enum):
        return kind(data)
    if dataclasses.is_dataclass(kind) or typing.is_typeddict(kind) or hasattr(kind, "_fields"):
        return decode_record(kind, dict(zip(getattr(kind, "__parameters__", ()), parts, strict=False)), data)
    if issubclass(kind, str | bool):
        return kind(expect(bool if kind is bool else str, data))
    if issubclass(kind, int | float):
        is_large = isinstance(data, str) and data.lstrip("-").isdigit() and abs(int(data)) >= LARGEST_NUMBER
        return kind(data if is_large else expect(int if issubclass(kind, int) else int | float, data))
    if issubclass(kind, bytes):
        return base64.b64decode(expect(str, data))
    if issubclass(kind, TIMES):
        return kind.fromisoformat(expect(str, data))
    if issubclass(kind, datetime.timedelta):
        return kind(seconds=data)
    if issubclass(kind, AS_TEXT):
        return kind(str(expect(str | int | float, data)))
    return decode_collection(kind, parts, data)


def expect(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind) or (isinstance(data, bool) and kind is not bool):
        raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {type(data).__name__}")
    return data


def decode_union(choices: Sequence[Any], data: Any) -> Any:
    for choice in sorted(choices, key=lambda choice: choice is not type(data)):
        try:
            return decode(choice, data)
        except (TypeError, ValueError, ArithmeticError):
            continue
    raise TypeError(f"{data!r:.80} fits none of the declared types")


def decode_record(kind: Any, variables: Mapping[Any, Any], data: Any) -> Any:
    def filled(hint: Any) -> Any:
        if isinstance(hint, typing.TypeVar):
            return variables.get(hint, Any)
        unfilled = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
        return hint[tuple(map(filled, unfilled))] if unfilled else hint

    hints = {name: filled(hint) for name, hint in hints_of(kind).items()}
    named = dict(zip(kind._fields, expect(list, data), strict=True)) if hasattr(kind, "_fields") else data
    values = {name: decode(hints.get(name, Any), part) for name, part in expect(dict, named).items()}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    later = {
        field.name: values.pop(field.name) for field in fields if not field.init and field.name in values
    }
    record = kind(**values)
    for name, value in later.items():
        object.__setattr__(record, name, value)
    return record


def decode_collection(kind: type, parts: tuple[Any, ...], data: Any) -> Any:
    if issubclass(kind, Mapping):
        names, values = parts if len(parts) == 2 else (Any, Any)
        return {decode_key(names, name): decode(values, part) for name, part in expect(dict, data).items()}
    if issubclass(kind, tuple) and parts and parts[-1] is not ...:
        return tuple(decode(hint, part) for hint, part in zip(parts, expect(list, data), strict=True))
    for collection in (list, tuple, frozenset, set):
        if issubclass(collection, kind):
            return collection(decode(parts[0] if parts else Any, part) for part in expect(list, data))
    raise TypeError(f"a {kind.__qualname__} cannot be read from JSON")


def decode_key(hint: Any, name: str) -> Any:
    try:
        return decode(hint, name)
    except (TypeError, ValueError):
        return decode(hint, json.loads(name))


def hints_of(owner: Any, scope: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A name that cannot be found, as one imported only for the type checker, counts as `Any`."""
    missing: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(owner, localns={**(scope or {}), **missing} or None)
        except NameError as error:
            if not error.name or error.name in missing:
                return {}
            missing[error.name] = Any
        except (TypeError, AttributeError):
            return {}


def schema(hint: Any, depth: int = 0) -> dict[str, Any]:
    """A JSON Schema for what `decode` takes. It says nothing of what it cannot describe."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        return {"anyOf": [schema(part, depth) for part in parts]}
    if kind is Literal:
        return {"enum": encode(parts)}
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return {"enum": encode(list(kind))}
    if not isinstance(kind, type) or depth > 8:
        return {}
    if kind in JSON_TYPES:
        return {"type": JSON_TYPES[kind]}
    if issubclass(kind, (bytes, *TIMES, *AS_TEXT)):
        return {"type": "string"}
    if hasattr(kind, "model_fields"):
        fields = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind) or typing.is_typeddict(kind):
        fields = hints_of(kind)
    elif issubclass(kind, Mapping):
        return {"type": "object"}
    elif issubclass(kind, Sequence | Set):
        return {"type": "array", "items": schema(parts[0], depth + 1) if len(parts) == 1 else {}}
    else:
        return {}
    return {"type": "object", "properties": {name: schema(its, depth + 1) for name, its in fields.items()}}
