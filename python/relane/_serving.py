"""Running functions for the daemon's own agents, batches and MCP clients."""

import asyncio
import inspect
import json
import queue
import threading
from collections.abc import Mapping
from contextlib import suppress

from ._connection import Connection, Held, Message
from ._errors import Error, Unavailable
from ._execution import Execution
from ._function import Function


def serve(connection: Connection, functions: Mapping[str, Function], block: bool) -> None:
    def start(held: Held) -> None:
        function = functions[held.order["function"]]
        threading.Thread(target=carry_out, args=(connection, held, function), name="relane call").start()

    replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
    declarations = [function.served_declaration() for function in functions.values()]
    connection.on_order = start
    request = connection.ask({"type": "serve", "functions": declarations}, replies.put)
    try:
        reply = replies.get()
        if reply["type"] == "stored" and not block:
            return
        # From here on an absent relane is waited for. The request is answered again on each new connection.
        if reply["type"] == "stored":
            while (reply := replies.get())["type"] != "refused":
                continue
    except BaseException:
        stop(connection, request)
        raise
    stop(connection, request)
    raise (Error if reply["type"] == "refused" else Unavailable)(reply["why"])


def stop(connection: Connection, request: int) -> None:
    """Calls that are running go on, since their threads keep the program alive."""
    connection.on_order = None
    connection.forget(request)


def carry_out(connection: Connection, held: Held, function: Function) -> None:
    is_probe = held.order["of"]["probe"]
    try:
        bound = function.bind_stored(held.order["args"], {})
    except (TypeError, ValueError, ArithmeticError) as error:
        held.answer = {
            "how": "raised" if is_probe else "failed",
            "text": f"The arguments are invalid: {error}",
        }
    else:
        body = (function.probe or (lambda *_, **__: None)) if is_probe else function.body
        execution = Execution(connection, held, function.results, lambda: body(*bound.args, **bound.kwargs))
        with suppress(BaseException):
            asyncio.run(execution.run_async()) if inspect.iscoroutinefunction(body) else execution.run()
        held.answer = with_details(execution.answer or {"how": "raised", "text": "it was interrupted"})
    stored = threading.Event()
    connection.settle(held, lambda _: stored.set())
    stored.wait(60)


def with_details(answer: Message) -> Message:
    """Scripts and MCP clients get a small object or list as data too."""
    text = answer.get("text", "")
    if answer["how"] == "returned" and text.startswith(("{", "[")) and len(text) < 1 << 16:
        with suppress(ValueError):
            details = json.loads(text)
            json.dumps(details, allow_nan=False, ensure_ascii=False).encode()
            return {"details": details, **answer}
    return answer
