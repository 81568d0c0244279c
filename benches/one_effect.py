"""Measures effect keys and the MCP gateway, and prints a line of JSON for each figure.

python3 benches/one_effect.py target/release/relane [FIGURE...]

With BENCH_STORE set to the URL of an empty PostgreSQL store, `key_race` runs on two nodes of that.
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from daemon import Connection, Daemon, Figures, measure

KEYS = 1000
LANES = 64
KEYS_IN_BATCH = 8
KILLS = 100
CALLS = 2000

# An MCP server whose one tool notes its effect in the middle of its time.
SERVER = """
import json, sys, time
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] == "initialize":
        info = {"name": "bank", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        args = request["params"]["arguments"]
        if "seconds" in args:
            time.sleep(args["seconds"] / 2)
            with open("ledger", "a") as ledger:
                print(args["order"], file=ledger)
            time.sleep(args["seconds"] / 2)
        answer = {"result": {"content": [{"type": "text", "text": "paid"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
SERVER_COMMAND = [sys.executable, "-S", "-c", SERVER]


class Bank:
    """Pays whenever it is asked to, and ignores idempotency keys."""

    def __init__(self) -> None:
        self.paid: Counter[int] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            length = int(head.split(b"content-length: ")[1].split()[0])
            order = json.loads(await reader.readexactly(length))["order"]
            if head.startswith(b"POST /pay"):
                self.paid[order] += 1
                await asyncio.sleep(0.05)
            body = json.dumps({"happened": order in self.paid})
            writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()


async def key_race(daemon: Daemon) -> Figures:
    """Every lane asks for every key. Each group of keys is asked for by all lanes at once, in shuffled orders."""
    chance, bank = random.Random(1), Bank()
    url = f"http://127.0.0.1:{(await asyncio.start_server(bank.serve, '127.0.0.1', 0)).sockets[0].getsockname()[1]}"
    settings = f"""lease = "2s"\non_repeat = "refuse"
        [tools.pay]\nurl = "{url}/pay"\nprobe_url = "{url}/find"\nprobe_delay = "200ms"\nkey = ["order"]"""
    store = os.environ.get("BENCH_STORE")
    nodes = [daemon, Daemon(daemon.binary, daemon.folder)] if store else [daemon]
    outcomes: Counter[str] = Counter()

    async def run(lane: int, first: int) -> None:
        orders = chance.sample(range(first, first + KEYS_IN_BATCH), KEYS_IN_BATCH)
        calls = [{"tool": "pay", "args": {"order": order}} for order in orders]
        while True:
            try:
                client = Connection(
                    *await asyncio.open_connection("127.0.0.1", nodes[lane % len(nodes)].port)
                )
                try:
                    run = await client.request(f"lanes/{lane}/batches?yes=true", calls, str(first))
                    run = await client.request(f"lanes/{lane}/runs/{run['run']}?wait=60")
                finally:
                    client.writer.close()
                if run["status"] == "completed":
                    outcomes.update(result["outcome"] for result in run["results"])
                    return
            except (OSError, asyncio.IncompleteReadError, AssertionError):
                pass
            await asyncio.sleep(0.1)

    kills, started = 0, time.monotonic()
    try:
        for node in nodes:
            node.start(settings, store)
        for first in range(0, KEYS, KEYS_IN_BATCH):
            racing = asyncio.gather(*(run(lane, first) for lane in range(LANES)))
            if chance.random() < 0.25:
                await asyncio.sleep(chance.uniform(0, 0.15))
                node, kills = chance.choice(nodes), kills + 1
                node.kill()
                await asyncio.to_thread(node.start, settings, store)
            await racing
    finally:
        nodes[-1].kill()
    times = Counter(bank.paid[order] for order in range(KEYS))
    seconds = round(time.monotonic() - started)
    return {"nodes": len(nodes), "kills": kills, "keys_by_times_paid": times, **outcomes, "seconds": seconds}


class Client:
    def __init__(self, command: list[str], folder: Path) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output, self.last_id = self.process.stdin, self.process.stdout, 0
        us = {"name": "bench", "version": "1"}
        self.send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": us})
        self.output.readline()

    def send(self, method: str, params: dict[str, Any]) -> None:
        self.last_id += 1
        request = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        self.input.write(json.dumps(request).encode() + b"\n")
        self.input.flush()

    def pay(self, args: dict[str, Any]) -> Any:
        self.send("tools/call", {"name": "pay", "arguments": args})
        return json.loads(self.output.readline())["result"]

    def vanish(self) -> None:
        """As the kernel leaves the pipes of a client that was killed."""
        self.input.close()
        self.output.close()


def gateway(daemon: Daemon) -> Client:
    return Client([str(daemon.binary), "mcp", "--", *SERVER_COMMAND], daemon.folder)


def kill_in_mid_call(daemon: Daemon, kills_gateway: bool) -> Figures:
    """After each kill a new client, with a new gateway, sends the same request. After an error it sends it again."""
    chance, clients = random.Random(1), []
    answers: Counter[str] = Counter()
    for order in range(KILLS):
        client, args = gateway(daemon), {"order": order, "seconds": 0.3}
        client.send("tools/call", {"name": "pay", "arguments": args})
        time.sleep(chance.uniform(0, 0.28))
        if kills_gateway:
            client.process.kill()
        client.vanish()
        again = gateway(daemon)
        is_error = again.pay(args).get("isError")
        answers[
            "unknown" if is_error and again.pay(args).get("isError") else "error" if is_error else "paid"
        ] += 1
        again.vanish()
        clients += [client, again]
        for ended in clients[-2:]:
            ended.process.wait()
    paid = Counter((daemon.folder / "ledger").read_text().split())
    return {"kills": KILLS, **answers, "effects": len(paid), "second_effects": paid.total() - len(paid)}


async def client_kills(daemon: Daemon) -> Figures:
    return kill_in_mid_call(daemon, kills_gateway=False)


async def gateway_kills(daemon: Daemon) -> Figures:
    return kill_in_mid_call(daemon, kills_gateway=True)


async def gateway_cost(daemon: Daemon) -> Figures:
    """Calls with different arguments, one after another, each client in turn."""
    clients = {"direct": Client(SERVER_COMMAND, daemon.folder), "gateway": gateway(daemon)}
    clients["second_gateway"] = gateway(daemon)
    times: dict[str, list[float]] = {name: [] for name in clients}
    for start in range(0, CALLS, 100):
        for name, client in clients.items():
            for order in range(start, start + 100):
                began = time.perf_counter()
                client.pay({"order": f"{name}{order}"})
                times[name].append(time.perf_counter() - began)
    for client in reversed(clients.values()):
        client.vanish()
        client.process.wait()
    return {f"{name}_ms": round(statistics.median(its) * 1000, 2) for name, its in times.items()}


if __name__ == "__main__":
    measure(key_race, client_kills, gateway_kills, gateway_cost)
