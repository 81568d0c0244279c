"""The mock server's tools. They note what they do in the file "ledger", and wait for files as gates."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
KEY = "relane/idempotency-key"

ANNOTATIONS: dict[str, Json] = {
    "act": {},
    "look": {"readOnlyHint": True},
    "put": {"idempotentHint": True, "openWorldHint": False},
    "add": {"destructiveHint": False},
}


class Refusal(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


class Hangup(Exception):
    """Ends an HTTP exchange with this status and perhaps a JSON-RPC message, or with no answer at all."""

    def __init__(self, status: int | None, message: Json | None = None) -> None:
        self.status, self.message = status, message


def note(line: str) -> None:
    with Path("ledger").open("a") as ledger:
        ledger.write(line + "\n")


def await_gate(name: str, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Gives up when the test's folder is removed."""
    while not Path(name).exists():
        if not Path("gate").exists():
            os._exit(0)
        meanwhile()
        time.sleep(0.02)


def text(content: str) -> Json:
    return {"content": [{"type": "text", "text": content}]}


def listing(cursor: str | None) -> Json:
    """Two pages, the second of which also has tools that no client can use."""
    tools: list[Json] = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}
        for name, hints in ANNOTATIONS.items()
    ]
    if cursor is None:
        return {"tools": tools[:2], "nextCursor": "more"}
    if Path("odd_tools").exists():
        tools += [{"name": "schemaless"}, {"name": "bad\x1b[2J", "inputSchema": {"type": "object"}}]
    if Path("grown").exists():
        tools.append({"name": "new", "inputSchema": {"type": "object"}})
    return {"tools": tools[2:]}


def leave_descendant() -> None:
    """It has a session of its own and no environment, and holds the server's pipes open."""
    script = "echo $$ > descendant.new; mv descendant.new descendant; exec /bin/sh gate never"
    subprocess.Popen(["/bin/sh", "-c", script], env={}, start_new_session=True, stdin=subprocess.DEVNULL)
    await_gate("descendant")


def survivors() -> list[str]:
    def is_alive(pid: str) -> bool:
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    return [pid for pid in Path("old_pids").read_text().split() if is_alive(pid)]


def call(params: Json, send: Callable[[Json], None]) -> Json:
    """Every tool is the same: it has one effect, and then does what its arguments say."""
    args, meta = params.get("arguments", {}), params["_meta"]
    first = not Path("acted").exists()
    Path("acted").touch()
    if args.get("descend") and first:
        leave_descendant()
    with Path("keys").open("a") as keys:
        keys.write(meta[KEY] + "\n")
    note("effect")

    def report() -> None:
        progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 4}
        send({"method": "notifications/progress", "params": progress | {"message": args["progress"]}})

    if args.get("grow"):
        Path("grown").touch()
        send({"method": "notifications/tools/list_changed"})
    if "stderr" in args:
        sys.stderr.write("x" * args.get("padding", 0) + args["stderr"])
        sys.stderr.flush()
    if "gate" in args and (first or not args.get("once")):
        await_gate(args["gate"], report if "progress" in args else lambda: None)
    if "hang_up" in args:
        if "progress" in args:
            report()
        raise Hangup(args["hang_up"], args.get("body"))
    if args.get("die") and (first or not args.get("once")):
        os._exit(7)
    if "refuse" in args:
        raise Refusal(args.get("code", -32602), args["refuse"])
    if "rows" in args:
        return text("rows") | {"structuredContent": {"rows": [{"a": 1}] * args["rows"]}}
    if "task" in args:
        return {"resultType": "task"} | task_state("working")
    if "env" in args:
        return text(" ".join(os.environ.get(name, "-") for name in args["env"]))
    if "codes" in args:
        return text("".join(map(chr, args["codes"])))
    if "bytes" in args:
        return text("x" * args["bytes"])
    if args.get("survivors"):
        return text(json.dumps(survivors()))
    result: Json = args.get("result", text("done"))
    return result


def task_state(status: str) -> Json:
    times = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
    return {"taskId": "t1", "status": status, "ttlMs": None, "pollIntervalMs": 20} | times


def get_task() -> Json:
    """The task's status is in the file "task", so it outlives the server."""
    status = Path("task").read_text() if Path("task").exists() else ""
    Path("polled").touch()
    if status == "forgotten":
        raise Refusal(-32602, "no such task")
    payloads: dict[str, Json] = {
        "completed": {"result": text("the task's result")},
        "failed": {"error": {"code": -32603, "message": "the task's error"}},
        "dropped": {"status": "failed", "error": {"code": -32000, "message": "Connection closed"}},
    }
    return {"resultType": "complete"} | task_state(status or "working") | payloads.get(status, {})
