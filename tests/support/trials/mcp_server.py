"""An MCP server whose one tool adds its order to the ledger."""

import json
import sys
import time


def answer(method: str, order: str) -> dict[str, object]:
    if method == "initialize":
        us = {"name": "bank", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": us}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    with open(sys.argv[1], "a") as ledger:
        ledger.write(json.dumps({"order": order}) + "\n")
    time.sleep(0.02)
    return {"result": {"content": [{"type": "text", "text": "paid"}]}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        order = request.get("params", {}).get("arguments", {}).get("order", "")
        print(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], order)}),
            flush=True,
        )
