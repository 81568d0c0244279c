"""An agent loop of your own, whose tool calls relane runs.

relane serve &
export RELANE_TOKEN=$(cat .relane/token) OPENAI_API_KEY=...
python3 openai_loop.py MODEL "Read the file notes.txt"
"""

import json
import os
import sys
import time
import uuid
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionFunctionToolParam

LANE = os.environ.get("RELANE_URL", "http://127.0.0.1:7411") + "/v1/lanes/openai"
READ: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "read",
        "description": "Read a file",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    },
}


def relane(path: str, body: str | None = None) -> Any:
    """Tries for a minute, which outlasts a restart. Each try has the same key, so a batch runs once."""
    headers = {"Authorization": f"Bearer {os.environ['RELANE_TOKEN']}", "Idempotency-Key": str(uuid.uuid4())}
    for _ in range(60):
        try:
            with urlopen(Request(LANE + path, body.encode() if body else None, headers), timeout=90) as reply:
                return json.load(reply)
        except HTTPError as error:
            if error.code not in (429, 503):
                sys.exit(f"relane: {error.read().decode()}")
        except (OSError, HTTPException):
            pass
        time.sleep(1)
    sys.exit("relane does not answer")


def run_tools(response: ChatCompletion) -> Any:
    # The whole response, so that relane can tell if it was cut off. The model may name any tool.
    run = relane("/batches?capability=read-only", response.to_json())["run"]
    while relane(f"/runs/{run}?wait=60")["status"] in ("queued", "running", "waiting"):
        time.sleep(1)  # It may be waiting for a person: see `relane pending`.
    return relane(f"/runs/{run}/messages?format=openai")["messages"]


def main(model: str, prompt: str) -> None:
    client = OpenAI()
    messages: list[Any] = [{"role": "user", "content": prompt}]
    for _ in range(10):
        response = client.chat.completions.create(model=model, messages=messages, tools=[READ])
        message = response.choices[0].message
        if not message.tool_calls:
            print(message.content)
            return
        messages += [message, *run_tools(response)]
    sys.exit("no answer after 10 turns")


if __name__ == "__main__":
    main(*sys.argv[1:])
