"""The scripted model and the tools that every Python peer runs. Mirrors workload.mjs."""

import asyncio
import base64
import json
import os
from typing import Any, TypedDict


class Job(TypedDict):
    lanes: int
    turns: int
    batch: list[str]
    defaults: bool
    at_most_once: bool
    resume: bool
    home: str
    data: str
    ledger: str
    ports: list[int]


Call = dict[str, Any]
Summary = dict[str, Any]

job: Job = json.loads(os.environ["PEER_JOB"])
_emitted: set[str] = set()


def emit(event: str, **fields: object) -> None:
    """Tells `run` about the first occurrence of an event."""
    if event not in _emitted:
        _emitted.add(event)
        os.write(1, (json.dumps({"event": event, **fields}) + "\n").encode())


def noise(size: int) -> str:
    """Random text, so that a compressing store gains little."""
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


def plan(turn: int) -> list[Call]:
    """The model step: the calls of this turn, or none after the last turn."""
    if turn > 0:
        emit("result")
    if turn == job["turns"]:
        return []
    return [
        {"id": f"call-{turn}-{i}", "name": name, "args": {"text": noise(88)}}
        for i, name in enumerate(job["batch"])
    ]


async def execute(name: str) -> str:
    if name == "noop":
        return noise(1024)
    # Blocks, so that the line is there before anything else happens.
    with open(job["ledger"], "a") as ledger:  # noqa: ASYNC230
        ledger.write(name + "\n")
    emit("tool")
    if name != "fast":
        await asyncio.sleep(3)
    return f"{name} ok"


def summary(results: list[str]) -> Summary:
    """What one lane's model was told: its count of no-op results, and every other result."""
    other = [text for text in results if len(text) != 1024]
    return {"calls": len(results) - len(other), "told": other}
