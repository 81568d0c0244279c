"""Uses the gateway through the official Python client, once for each kind of handshake.

Usage: client.py PREFIX [COMMAND...]. Without a command it connects to GATEWAY_URL.
"""

import asyncio
import json
import os
import sys
from typing import Literal

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent

PREFIX, COMMAND = sys.argv[1], sys.argv[2:]


def connect(mode: Literal["auto", "legacy"]) -> Client:
    if COMMAND:
        return Client(StdioServerParameters(command=COMMAND[0], args=COMMAND[1:]), mode=mode)
    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {os.environ['GATEWAY_TOKEN']}"}, trust_env=False
    )
    return Client(streamable_http_client(os.environ["GATEWAY_URL"], http_client=http), mode=mode)


async def use(client: Client) -> None:
    reports: list[float] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        reports.append(progress)

    async with client:
        await client.list_tools()
        said = (await client.call_tool(f"{PREFIX}get-sum", {"a": 20, "b": 30})).content[0]
        weather = await client.call_tool(f"{PREFIX}get-structured-content", {"location": "Chicago"})
        slow = {"duration": 0.4, "steps": 2}
        await client.call_tool(f"{PREFIX}trigger-long-running-operation", slow, progress_callback=note)
        seen = {
            "sum": said.text if isinstance(said, TextContent) else None,
            "structured": "temperature" in weather.structured_content,
            "progress": bool(reports),
            "prompts": bool(COMMAND) and bool((await client.list_prompts()).prompts),
        }
    print(json.dumps(seen))


asyncio.run(use(connect("auto")))
asyncio.run(use(connect("legacy")))
