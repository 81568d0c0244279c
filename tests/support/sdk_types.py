"""Checks requests and replies against the types in the official SDKs, and that the models we name are current.

Standard input is a JSON list of {"protocol", "request", "reply"}.
"""

import json
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic.types as messages
import pydantic
import typing_extensions
from anthropic._data.deprecated_models import DEPRECATED_MODELS
from openai.types import ChatModel, chat, responses

# The types of a request, of a whole reply, and of an event.
PROTOCOLS: dict[str, tuple[Any, Any, Any]] = {
    "OpenAi": (chat.CompletionCreateParams, chat.ChatCompletion, chat.ChatCompletionChunk),
    "Responses": (responses.ResponseCreateParams, responses.Response, responses.ResponseStreamEvent),
    "Anthropic": (messages.MessageCreateParams, messages.Message, messages.RawMessageStreamEvent),
}


def misfits(value: object, kind: Any, place: str) -> Iterator[str]:
    """Pydantic is no use for requests: it allows unknown keys, and does not look into an `Iterable`."""
    origin: object = typing.get_origin(kind)
    inner = typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        choices = [list(misfits(value, choice, place)) for choice in inner]
        if all(choices):
            yield max((found[0] for found in choices), key=lambda misfit: len(misfit.split()[0]))
    elif typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        for name, field in typing_extensions.get_type_hints(kind, include_extras=True).items():
            marker: object = typing.get_origin(field)
            if name not in value and marker is typing_extensions.Required:
                yield f"{place} lacks {name}"
        fields = typing_extensions.get_type_hints(kind)
        for name, item in value.items():
            if name in fields:
                yield from misfits(item, fields[name], f"{place}.{name}")
            else:
                yield f"{place}.{name} is unknown"
    elif origin is typing.Literal:
        if value not in inner:
            yield f"{place} is not one of {inner}"
    elif len(inner) == 1 and isinstance(value, list):
        for index, item in enumerate(value):
            yield from misfits(item, inner[0], f"{place}[{index}]")
    elif not ((origin is dict and isinstance(value, dict)) or kind in (object, type(value))):
        yield f"{place} is no {kind}"


def check(protocol: str, request: dict[str, object], reply: str) -> None:
    request_type, whole, event = PROTOCOLS[protocol]
    if misfit := next(misfits(request, request_type, "request"), None):
        sys.exit(f"{protocol}: {misfit}")
    if not request["stream"]:
        pydantic.TypeAdapter(whole).validate_json(reply)
    for data in re.findall(r"^data: (\{.*)$", reply, re.MULTILINE):
        if json.loads(data).get("type") != "ping":
            pydantic.TypeAdapter(event).validate_json(data)


def check_model_names() -> None:
    root = Path(__file__).parents[2]
    current = {*typing.get_args(ChatModel), *typing.get_args(typing.get_args(messages.Model)[0])}
    pattern = r'name = "((?:gpt|claude)-[^"]+)"'
    starters = set(re.findall(pattern, (root / "fixtures/init/relane.toml").read_text()))
    if not starters or not starters <= current - set(DEPRECATED_MODELS):
        sys.exit(f"not all of {starters} are current")
    for doc in [root / "README.md", *root.glob("docs/**/*.md")]:
        if others := set(re.findall(pattern, doc.read_text())) - starters:
            sys.exit(f"{doc.name} names {others}, which init does not")


def main() -> None:
    check_model_names()
    exchanges = json.load(sys.stdin)
    for exchange in exchanges:
        check(**exchange)
    print(len(exchanges), "exchanges fit")


if __name__ == "__main__":
    main()
