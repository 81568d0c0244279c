"""A process's one connection to relane, in the protocol of `docs/function-protocol.md`.

A thread of its own reads it, keeps it alive and opens it again, so none of that depends on the program's event loop.
"""

import itertools
import json
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import Unavailable
from ._transport import Remote, Transport

Message = dict[str, Any]
PROTOCOL = 1
PING_SECONDS = 4.0
SILENCE_SECONDS = 20.0
# A host may first have to read a large store, or to start its MCP servers.
PATIENCE_SECONDS = 60.0
# A daemon that has gone is likely to be restarting.
DAEMON_SECONDS = 5.0


@dataclass(eq=False)
class Held:
    """An attempt or a probe that relane has handed over. It is held until its end is known to be stored."""

    order: Message
    answer: Message | None = None
    was_entered: bool = False
    is_stopped: bool = False
    on_stop: Callable[[], object] | None = None

    @property
    def has_result(self) -> bool:
        return bool(
            self.answer and self.answer["how"] in ("returned", "failed") and not self.order["of"]["probe"]
        )


def name_of(message: Message) -> tuple[Any, ...]:
    return message["of"]["call"], message["of"]["attempt"], message["of"]["probe"]


def line_of(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def identity() -> Message:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        started = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        process = {
            "machine": f"{boot} {os.readlink('/proc/self/ns/pid')}",
            "pid": os.getpid(),
            "started": started,
        }
    except OSError:
        process = {}
    return {"client": os.urandom(12).hex(), **process}


class Connection:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.stream: socket.socket | None = None
        self.on_order: Callable[[Held], None] | None = None
        self.reset()
        CONNECTIONS.add(self)

    def reset(self) -> None:
        """Also for the child of a fork, which is another program, and has none of the parent's threads."""
        if self.stream:
            self.stream.close()
        self.stream, self.on_order = None, None
        self.identity, self.numbers = identity(), itertools.count(1)
        self.lock, self.has_reader = threading.RLock(), False
        # What to send again on a new connection, and who takes the replies.
        self.requests: dict[int, tuple[Message, Callable[[Message], object]]] = {}
        self.holding: dict[tuple[Any, ...], Held] = {}
        self.was_daemon = False

    def open(self) -> None:
        """Connects in the caller's thread, so that a mistake shows at once."""
        stream, lines = self.connect(0.0 if isinstance(self.transport, Remote) else PATIENCE_SECONDS)
        with self.lock:
            self.take_up(stream)
            self.start_reader(lines)

    def close(self) -> None:
        with self.lock, suppress(OSError):
            self.on_order = None
            self.tell_all({"type": "refused", "why": "the app was closed", "is_connection": True})
            self.requests.clear()
            if self.stream:
                socket.socket.shutdown(self.stream, socket.SHUT_RDWR)

    def ask(self, message: Message, on_reply: Callable[[Message], object]) -> int:
        """The request is sent again on each new connection, until it is forgotten."""
        number: int = message.get("request") or next(self.numbers)
        line = line_of({**message, "request": number})
        with self.lock:
            self.requests[number] = ({**message, "request": number}, on_reply)
            self.write(line)
            self.start_reader(None)
        return number

    def forget(self, request: int) -> None:
        with self.lock:
            self.requests.pop(request, None)

    def send(self, message: Message) -> None:
        self.write(line_of(message))

    def write(self, line: bytes) -> None:
        with self.lock:
            stream = self.stream
            try:
                if stream:
                    stream.sendall(line)
            except BaseException as error:
                # Half a line may have gone out. The reader connects again, and sends what is still open.
                with suppress(OSError):
                    socket.socket.shutdown(stream, socket.SHUT_RDWR)  # type: ignore[arg-type]
                if not isinstance(error, OSError):
                    raise

    def end(self, held: Held, answer: Message) -> None:
        with self.lock:
            held.answer = answer
            self.send({"type": "end", "of": held.order["of"], "answer": answer})

    def settle(self, held: Held, then: Callable[[Message], object] = lambda _: None) -> None:
        """Sends the end until it is stored, and only then lets go of it: relane takes the rest as never begun."""

        def on_reply(reply: Message) -> None:
            if reply["type"] != "unavailable":
                self.forget(reply.get("request") or 0)
                if reply["type"] == "stored":
                    self.release(held)
                then(reply)

        may_have_run = held.was_entered or held.order["of"]["probe"]
        held.answer = held.answer or ({"how": "raised", "text": ""} if may_have_run else {"how": "not_run"})
        self.ask({"type": "end", "of": held.order["of"], "answer": held.answer}, on_reply)

    def release(self, held: Held) -> None:
        with self.lock:
            if self.holding.get(name_of(held.order)) is held:
                del self.holding[name_of(held.order)]

    def start_reader(self, lines: Iterator[Message] | None) -> None:
        if not self.has_reader:
            self.has_reader = True
            threading.Thread(target=self.keep_reading, args=(lines,), name="relane", daemon=True).start()

    def keep_reading(self, lines: Iterator[Message] | None) -> None:
        while True:
            with suppress(OSError):
                for message in lines or ():
                    self.receive(message)
            with self.lock:
                if self.stream:
                    self.stream.close()
                self.stream, lines = None, None
                if not self.requests:
                    self.has_reader = False
                    return
            try:
                stream, lines = self.connect(PATIENCE_SECONDS)
                self.take_up(stream)
            except Unavailable as error:
                self.tell_all({"type": "unavailable", "why": str(error)})
                time.sleep(1)

    def connect(self, patience: float) -> tuple[socket.socket, Iterator[Message]]:
        began, pause = time.monotonic(), 0.002
        while True:
            waited, stream = time.monotonic() - began, None
            try:
                stream = self.transport.open(may_start=not self.was_daemon or waited > DAEMON_SECONDS)
                return stream, self.greet(stream)
            except (OSError, Unavailable) as error:
                if stream:
                    stream.close()
                if isinstance(error, Unavailable):
                    raise
                if waited >= patience:
                    raise Unavailable(f"relane cannot be reached: {error}") from error
            time.sleep(pause)
            pause = min(pause * 1.2, 0.5)

    def greet(self, stream: socket.socket) -> Iterator[Message]:
        stream.settimeout(SILENCE_SECONDS if isinstance(self.transport, Remote) else None)
        with self.lock:
            holding = [held.order["of"] for held in self.holding.values()]
        stream.sendall(
            line_of({"type": "hello", "protocol": PROTOCOL, "identity": self.identity, "holding": holding})
        )
        lines = self.read(stream)
        welcome = next(lines, None)
        if not welcome:
            raise ConnectionError("it hung up")
        if welcome["type"] != "welcome":
            raise Unavailable(welcome.get("why", "it speaks another protocol"))
        self.was_daemon = welcome["daemon"]
        return lines

    def take_up(self, stream: socket.socket) -> None:
        with self.lock:
            self.stream = stream
            for message, _ in list(self.requests.values()):
                self.send({**message, "again": True})
            for held in self.holding.values():
                if held.answer:
                    self.end(held, held.answer)

    def read(self, stream: socket.socket) -> Iterator[Message]:
        pieces: list[bytes] = []
        chunks = (
            self.read_over_network(stream)
            if isinstance(self.transport, Remote)
            else iter(lambda: stream.recv(1 << 16), b"")
        )
        for chunk in chunks:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield json.loads(b"".join([*pieces, end]))
                pieces.clear()
            pieces.append(rest)

    def read_over_network(self, stream: socket.socket) -> Iterator[bytes]:
        import ssl

        poller, heard, pinged = select.poll(), time.monotonic(), time.monotonic()
        poller.register(stream, select.POLLIN)
        while True:
            if time.monotonic() - pinged > PING_SECONDS:
                self.send({"type": "ping"})
                pinged = time.monotonic()
            if not poller.poll(1000):
                if time.monotonic() - heard > SILENCE_SECONDS:
                    return
                continue
            # TLS allows no read during a write.
            with self.lock:
                stream.settimeout(0)
                try:
                    chunk = stream.recv(1 << 16)
                except (BlockingIOError, ssl.SSLWantReadError):
                    continue
                finally:
                    stream.settimeout(SILENCE_SECONDS)
            if not chunk:
                return
            heard = time.monotonic()
            yield chunk

    def receive(self, message: Message) -> None:
        with self.lock:
            _, on_reply = self.requests.get(message.get("request") or 0, (None, None))
            if message["type"] == "run":
                self.take_order(message, on_reply)
            elif message["type"] == "stop" and (held := self.holding.get(name_of(message))):
                held.is_stopped = True
                if held.on_stop:
                    held.on_stop()
            elif on_reply:
                on_reply(message)
            elif message["type"] == "refused" and message["request"] is None:
                self.tell_all({**message, "is_connection": True})

    def take_order(self, order: Message, on_reply: Callable[[Message], object] | None) -> None:
        held = self.holding[name_of(order)] = Held(order)
        if on_reply:
            on_reply({"type": "run", "held": held})
        elif self.on_order and order["request"] is None:
            self.on_order(held)
        else:
            self.settle(held)

    def tell_all(self, message: Message) -> None:
        with self.lock:
            for number, (_, on_reply) in list(self.requests.items()):
                on_reply({**message, "request": number})


def reset_all() -> None:
    for connection in CONNECTIONS:
        connection.reset()


CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=reset_all)
