"""A shop that keeps daemons busy with every kind of call, and then compares what it was told with what happened.

Each call's effect is a line in the *ledger*, a file that no crash touches. Each is for an *order* of its own, except
that two lanes ask for each order that has an effect key.
"""

import base64
import http.client
import json
import os
import random
import select
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import processes

HERE = Path(__file__).resolve().parent
TOKEN = os.urandom(16).hex()
CUSTOMERS = 4
BATCHES_IN_LANE = 10
# For any one request, through all restarts.
PATIENCE_SECONDS = 120
TOOLS = {
    "attached": "attached",
    "detached": "detached",
    "deferred": "deferred",
    "keyed": "keyed",
    "mcp": "bank__pay",
}
KINDS = [*TOOLS, "python", "python_keyed"]
SETTINGS = """
approval = "never"
on_repeat = "refuse"
lease = "1s"
[tools.attached]
command = ["sh", "-c", '{effect}; sleep 0.02']
replay = "{replay}"
[tools.detached]
command = ["sh", "-c", '{effect}; sleep 0.1']
replay = "{replay}"
detach = true
[tools.deferred]
command = ["sh", "-c", '{effect}; echo "$RELANE_CALLBACK_URL $RELANE_IDEMPOTENCY_KEY" >> ../callbacks']
deferred = true
timeout = "2s"
[tools.keyed]
command = ["sh", "-c", 'sleep 0.01; {effect}; sleep 0.01']
probe = ["sh", "-c", 'read -r order; grep -qxF "$order" ../ledger && is=true || is=false; echo "{{\\"happened\\": $is}}"']
key = ["order"]
[mcp.bank]
command = ["{python}", "-S", "{here}/mcp_server.py", "../ledger"]
"""
# A program whose daemon has died may get no order.
EFFECT = 'read -r order; [ -n "$order" ] || exit 1; echo "$order" >> ../ledger'


class Node:
    """A daemon, in a folder of its own."""

    def __init__(self, binary: Path, folder: Path, store: str, settings: str) -> None:
        self.binary, self.folder = binary, folder
        self.environment = {"PATH": os.environ["PATH"], "RELANE_STORE": store, "RELANE_TOKEN": TOKEN}
        # It stays bound, so that no other program gets the port while the daemon is down.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.reservation.getsockname()[1]}"
        self.process: subprocess.Popen[bytes]
        folder.mkdir()
        (folder / "relane.toml").write_text(settings)
        (folder / "large").write_bytes(base64.b64encode(os.urandom(150_000)))

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(self.binary), "--json", *arguments]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=log
            )

    def start(self) -> None:
        self.process = self.spawn("serve", "--listen", self.address)

    def has_spoken(self, within: float = 0) -> bool:
        """Its first line says that it is ready."""
        return bool(self.process.stdout and select.select([self.process.stdout], [], [], within)[0])

    def await_ready(self) -> None:
        assert self.has_spoken(PATIENCE_SECONDS), "it hangs as it starts"
        assert self.process.stdout and self.process.stdout.readline(), (
            f"it does not start: {self.log()[-2000:]}"
        )

    def kill(self) -> None:
        assert processes.kill(self.process.pid), f"the daemon has ended by itself: {self.log()[-2000:]}"
        self.process.wait()

    def log(self) -> str:
        return (self.folder / "log").read_text()


@dataclass
class Sale:
    """An acknowledged batch, and the results that its customer was given."""

    lane: str
    key: str
    calls: list[dict[str, Any]]
    run: str
    results: list[Any] | None = None


class Shop:
    def __init__(
        self, binary: Path, folder: Path, stores: list[str], *, replay: str = "never", prunes: bool = False
    ):
        """`replay="safe"` declares tools safe that are not. With `prunes` it makes garbage, which retention removes."""
        self.folder, self.replay, self.prunes = folder, replay, prunes
        settings = SETTINGS.format(effect=EFFECT, replay=replay, python=sys.executable, here=HERE)
        settings += '[retention]\nevents = "1s"' if prunes else ""
        self.nodes = [Node(binary, folder / f"node-{n}", store, settings) for n, store in enumerate(stores)]
        self.sales: list[Sale] = []
        self.delivered: set[str] = set()
        self.keyed_orders, self.closing, self.abandoned = count(), threading.Event(), threading.Event()
        self.workers: list[Future[None]] = []
        self.client: subprocess.Popen[bytes]
        for name in ("ledger", "callbacks", "answers", "finished"):
            (folder / name).touch()

    def start_client(self) -> None:
        urls = [f"http://{node.address}" for node in self.nodes]
        command = [sys.executable, "-S", str(HERE / "client.py"), str(self.folder), self.replay, *urls]
        environment = {"PYTHONPATH": str(HERE.parents[2] / "python"), "RELANE_TOKEN": TOKEN}
        self.client = subprocess.Popen(command, env=environment)

    def request(self, path: str, body: object = None, key: str = "") -> Any:
        """Sends it until some daemon answers."""
        deadline, content = time.monotonic() + PATIENCE_SECONDS, json.dumps(body) if body else None
        headers = {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": key}
        while time.monotonic() < deadline and not self.abandoned.is_set():
            connection = http.client.HTTPConnection(random.choice(self.nodes).address, timeout=60)
            with closing(connection), suppress(OSError, http.client.HTTPException):
                connection.request("POST" if body else "GET", path, content, headers)
                if (response := connection.getresponse()).status != 503:
                    return json.load(response)
            time.sleep(0.02)
        raise AssertionError(f"{path} got no answer")

    def submit(self, lane: str, key: str, calls: object) -> str:
        answer = self.request(f"/v1/lanes/{lane}/batches", calls, key)
        assert "run" in answer, answer
        return str(answer["run"])

    def results_of(self, sale: Sale) -> list[Any] | None:
        """None if they were pruned."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            report = self.request(f"/v1/lanes/{sale.lane}/runs/{sale.run}?wait=10")
            if self.prunes and report.get("code") in ("not_found", "pruned"):
                return None
            assert "results" in report, f"the acknowledged run of {sale.key} was lost: {report}"
            if report["status"] == "completed":
                return list(report["results"])
            time.sleep(0.02)
        raise AssertionError(f"{sale.key} does not end: {report}")

    def keep_buying(self, customer: int) -> None:
        dice = random.Random(customer)
        for number in count():
            if self.closing.is_set():
                return
            lane, key = f"{customer}-{number // BATCHES_IN_LANE}", f"{customer}-{number}"
            calls: list[dict[str, Any]] = []
            for kind in dice.sample(list(TOOLS), 2):
                order = f"{kind}-{next(self.keyed_orders) // 2 if kind == 'keyed' else key}"
                calls.append({"id": order, "tool": TOOLS[kind], "args": {"order": order}})
            if self.prunes or number % 10 == 0:
                calls += [{"tool": "read", "args": {"path": "large"}}] * (4 if self.prunes else 1)
            self.sales.append(sale := Sale(lane, key, calls, self.submit(lane, key, calls)))
            sale.results = essence(self.results_of(sale))

    def keep_calling_back(self, customers: list[Future[None]]) -> None:
        with (self.folder / "callbacks").open() as callbacks:
            while not all(customer.done() for customer in customers):
                for url, call in map(str.split, callbacks):
                    if self.request(url[url.index("/v1/") :], {"output": "delivered"}).get("call") == call:
                        self.delivered.add(call)
                time.sleep(0.01)

    @contextmanager
    def open(self) -> Iterator[None]:
        """The caller starts the nodes and the client, and leaves the nodes running."""
        with ThreadPoolExecutor(CUSTOMERS + 1) as pool:
            customers = [pool.submit(self.keep_buying, number) for number in range(CUSTOMERS)]
            self.workers = [*customers, pool.submit(self.keep_calling_back, customers)]
            try:
                yield
                self.closing.set()
                for worker in self.workers:
                    worker.result()
            except BaseException:
                self.abandoned.set()
                raise

    def effects(self) -> Counter[str]:
        return Counter(line["order"] for line in self.lines("ledger"))

    def answers(self) -> list[Any]:
        """What the customers and the client have been told of their orders."""
        results = (result for sale in list(self.sales) for result in sale.results or [])
        return self.lines("answers") + [result for result in results if result["order"]]

    def await_every_kind(self) -> None:
        """So that even a short trial has results of each kind of call to lose."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while missing := set(KINDS) - {
            kind_of(it["order"]) for it in self.answers() if it["outcome"] == "ok"
        }:
            assert time.monotonic() < deadline, f"no call of these kinds succeeds: {missing}"
            time.sleep(0.05)

    def check(self) -> Counter[str]:
        """Sends every batch again, as a customer who is unsure would. Gives the outcomes of each kind of call."""
        for sale in self.sales:
            assert self.submit(sale.lane, sale.key, sale.calls) == sale.run, f"the run of {sale.key} was lost"
            results = self.results_of(sale)
            assert essence(results) in (None, sale.results), f"the results of {sale.key} have changed"
            for result in results or []:
                has_it = result["text"] == "delivered" or result.get("decisions")
                assert has_it or result["call"] not in self.delivered, f"a callback was lost: {result}"

        # In this order, since the client goes on meanwhile.
        answers, effects = self.answers(), self.effects()
        assert max(effects.values()) == 1, f"a second effect: {effects.most_common(3)}"
        values: dict[str, str] = {}
        for answer in answers:
            order = answer["order"]
            if answer["outcome"] == "ok":
                assert order in effects, f"{order} is said to have succeeded, and had no effect"
                assert values.setdefault(order, answer["text"]) == answer["text"], f"{order} has two results"
            elif answer["outcome"] in ("not_run", "error") and not order.startswith("keyed"):
                assert order not in effects, f"{order} is said to be {answer['outcome']}, and had an effect"
        verifying = self.nodes[0].spawn("verify")
        assert verifying.communicate(timeout=PATIENCE_SECONDS)[0] and verifying.returncode == 0, self.nodes[
            0
        ].log()[-2000:]

        outcomes = {(answer["order"], answer["outcome"]) for answer in answers}
        totals = Counter(f"{kind_of(order)} {outcome}" for order, outcome in outcomes)
        mends = sum(node.log().count("Mended") for node in self.nodes)
        return totals + Counter(runs=len(self.sales), effects=len(effects), mends=mends)

    def lines(self, file: str) -> list[Any]:
        return [json.loads(line) for line in (self.folder / file).read_text().splitlines()]


def kind_of(order: str) -> str:
    return order.partition("-")[0]


def essence(results: list[Any] | None) -> list[Any] | None:
    """The part of a batch's results that no later event may change."""
    return results and [
        {"order": it.get("id"), "outcome": it["outcome"], "text": it["text"][:100], "chars": len(it["text"])}
        for it in results
    ]
