"""A model behind OpenAI's chat completions. It asks for one refund, in other words each time, and for one email."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url, self.requests, self.wordings = (
            f"http://127.0.0.1:{self.server_port}/v1",
            [],
            itertools.count(),
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Its clients are killed."""

    def reply(self, messages):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if len(results) >= 2:
            return {"role": "assistant", "content": json.dumps(results)}
        order = next(message["content"] for message in messages if message["role"] == "user")
        name, args = (
            ("email", {"to": order})
            if results
            else ("refund", {"order": order, "why": f"wording {next(self.wordings)}"})
        )
        call = {
            "index": 0,
            "id": "call_0",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        return {"role": "assistant", "content": None, "tool_calls": [{**call, "id": f"call_{len(results)}"}]}


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        message = self.server.reply(request["messages"])
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {"id": "reply", "created": 1, "model": "mock", "usage": usage}
        if request.get("stream"):
            chunk = {**reply, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
            kind, body = "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        else:
            kind, body = (
                "application/json",
                json.dumps(
                    {**reply, "object": "chat.completion", "choices": [{**choice, "message": message}]}
                ),
            )
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
