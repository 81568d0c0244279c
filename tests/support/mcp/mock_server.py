"""An MCP server that misbehaves on request. Usage: mock_server.py MANNER...

A manner is one of:
  old       speaks 2025-06-18, and answers `server/discover` with an error
  silent    the same, but does not answer it
  touchy    the same, but exits
  mute      answers nothing
  serial    reads nothing while it serves a call
  stubborn  ignores the end of its input, and SIGTERM
  conformance  has the tools that the conformance suite calls
  http      listens on a loopback port, which it notes in the file "port"
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import conformance_tools
import mock_tools
from mock_tools import Hangup, Json, Refusal, await_gate, note

MANNERS = set(sys.argv[1:])
IS_OLD = bool(MANNERS & {"old", "silent", "touchy"})


def result_of(method: str, params: Json, send: Callable[[Json], None]) -> Json:
    if not IS_OLD and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
        raise Refusal(-32602, "the request names no revision")
    match method:
        case "server/discover" if not IS_OLD:
            capabilities: Json = {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
            capabilities["resources"] = {}
            found = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
            return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **found}
        case "initialize" if IS_OLD:
            info = {"name": "mock", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        case "ping" if IS_OLD:
            return {}
        case "tools/list" if "conformance" in MANNERS:
            return conformance_tools.listing()
        case "tools/call" if "conformance" in MANNERS:
            return conformance_tools.call(params, send)
        case "tools/list":
            return mock_tools.listing(params.get("cursor"))
        case "tools/call":
            return mock_tools.call(params, send)
        case "resources/read" if params["uri"] == "note:1":
            return {"contents": [{"uri": "note:1", "text": "buy milk"}]}
        case "tasks/get":
            return mock_tools.get_task()
        case "tasks/cancel":
            Path("task").write_text("cancelled")
            return {"resultType": "complete"}
        case _:
            raise Refusal(-32601, "no such method")


def serve(message: Json, send: Callable[[Json], None]) -> None:
    method = message.get("method")
    if method == "notifications/cancelled":
        note("cancelled")
    if method == "server/discover" and "touchy" in MANNERS:
        os._exit(1)
    ignored = "mute" in MANNERS or (method == "server/discover" and "silent" in MANNERS)
    if method is None or "id" not in message or ignored:
        return
    try:
        send({"id": message["id"], "result": result_of(method, message.get("params", {}), send)})
    except Refusal as refusal:
        send({"id": message["id"], "error": refusal.error})


def encode(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0"} | message).encode()


def over_stdio() -> None:
    lock = threading.Lock()

    def send(message: Json) -> None:
        with lock:
            sys.stdout.buffer.write(encode(message) + b"\n")
            sys.stdout.buffer.flush()

    print("Real servers print banners here too.", flush=True)
    for line in sys.stdin:
        thread = threading.Thread(target=serve, args=(json.loads(line), send), daemon=True)
        thread.start()
        if "serial" in MANNERS:
            thread.join()
    note("input ended")
    if "stubborn" in MANNERS:
        await_gate("never")
    os._exit(0)


class Exchange(BaseHTTPRequestHandler):
    """An old server's one session is named in the file "session", if that exists."""

    streaming = False

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Path("headers").write_text(str(self.headers))
        opens = message.get("method") in ("initialize", "server/discover")
        try:
            if IS_OLD and not opens and self.headers["Mcp-Session-Id"] != self.session():
                raise Hangup(404)
            serve(message, self.send)
            if not self.streaming:
                raise Hangup(202)
        except Hangup as hangup:
            if hangup.status:
                self.send_response(hangup.status)
                if hangup.message:
                    self.send_header("Content-Type", "application/json")
                self.end_headers()
                if hangup.message:
                    self.wfile.write(encode({"id": message["id"]} | hangup.message))
        except ConnectionError:
            note("cancelled")

    def do_GET(self) -> None:
        self.send_error(405)

    def do_DELETE(self) -> None:
        note("session ended")
        self.send_response(200)
        self.end_headers()

    def session(self) -> str:
        return Path("session").read_text() if Path("session").exists() else "first"

    def send(self, message: Json) -> None:
        if not self.streaming:
            self.streaming = True
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            if IS_OLD:
                self.send_header("Mcp-Session-Id", self.session())
            self.end_headers()
        self.wfile.write(b"data: " + encode(message) + b"\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


def over_http() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
    Path("port").write_text(f"{server.server_port}\n")
    server.serve_forever()


if __name__ == "__main__":
    Path("server").write_text(f"{os.getpid()}\n")
    note("started")
    if "stubborn" in MANNERS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "http" in MANNERS:
        over_http()
    else:
        over_stdio()
