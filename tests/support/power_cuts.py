"""Cuts the power under a busy daemon, again and again, and checks what is left. Needs root.

unshare --mount python3 tests/support/power_cuts.py target/release/relane CUTS [--retention]

The store is on ext4 in a loop device. A cut shuts that file system down without flushing its log, which drops all
that was not synced. It does not tear sectors or reorder writes.
"""

import argparse
import base64
import fcntl
import http.client
import json
import os
import random
import struct
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING_THE_LOG = 2
CLIENTS = 4
CUTS_PER_STORE = 25
SETTINGS = """
approval = "never"
[tools.charge]
command = ["sh", "-c", '''read -r order; echo "$order" >> ledger''']
"""


def orders_in(ledger: str) -> list[str]:
    """A charge whose daemon died before handing it its order leaves an empty line."""
    return [json.loads(line)["order"] for line in ledger.split()]


class Disk:
    def __init__(self, folder: Path) -> None:
        self.image, self.path = folder / "image", folder / "disk"
        self.path.mkdir()
        with self.image.open("w") as image:
            image.truncate(4 << 30)
        subprocess.run(["mkfs.ext4", "-q", self.image], check=True)

    @contextmanager
    def mounted(self) -> Iterator[None]:
        subprocess.run(["mount", "-o", "loop", self.image, self.path], check=True)
        try:
            yield
        finally:
            # A child of the killed daemon has its files open until it has called exec.
            deadline = time.monotonic() + 10
            while subprocess.run(["umount", self.path], stderr=subprocess.DEVNULL, check=False).returncode:
                assert time.monotonic() < deadline, f"{self.path} stays busy"
                time.sleep(0.05)

    @contextmanager
    def switch(self) -> Iterator[Callable[[], object]]:
        """Gives what cuts the power. The checks come first, so that the cut is instant."""
        root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            device = os.fstat(root).st_dev
            backing = Path(f"/sys/dev/block/7:{os.minor(device)}/loop/backing_file")
            # On any other file system this would wreck the machine.
            if os.major(device) != 7 or device == os.stat("/").st_dev:
                raise RuntimeError(f"{self.path} is not on a loop device")
            if backing.read_text().strip() != str(self.image):
                raise RuntimeError(f"{self.path} is not our image")
            yield lambda: fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_LOG))
        finally:
            os.close(root)


class Trial:
    """One store, and what the world has seen of it."""

    def __init__(self, binary: Path, folder: Path, retention: bool) -> None:
        self.binary, self.folder, self.retention = binary, folder, retention
        self.disk, self.ledger, self.port = Disk(folder), folder / "ledger", 0
        self.environment = {**os.environ, "RELANE_STORE": "disk/store", "RELANE_TOKEN": os.urandom(16).hex()}
        self.sent: list[str] = []
        self.runs: dict[str, str] = {}
        self.results: dict[str, Any] = {}
        # Charges that were made after a cut. Their outcomes may have been stored in its last instant.
        self.late_charges: set[str] = set()
        self.totals: Counter[str] = Counter()
        self.ledger.touch()
        (folder / "relane.toml").write_text(SETTINGS + ('[retention]\nevents = "1s"' if retention else ""))
        for name, size in (("small", 1000), ("large", 150_000)):
            (folder / name).write_bytes(base64.b64encode(os.urandom(size)))

    def relane(self, *arguments: str) -> str:
        command = [str(self.binary), *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.environment, text=True, timeout=120)

    @contextmanager
    def serving(self) -> Iterator[None]:
        command = [str(self.binary), "serve", "--listen", "127.0.0.1:0", "--json"]
        log = self.folder / "log"
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=errors
            ) as daemon,
        ):
            try:
                ready = daemon.stdout.readline() if daemon.stdout else b""
                assert ready, f"the store does not open: {log.read_text()}"
                self.port = int(json.loads(ready)["listen"].split(":")[1])
                yield
            finally:
                daemon.kill()

    def request(self, path: str, body: object = None, key: str = "") -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Authorization": f"Bearer {self.environment['RELANE_TOKEN']}", "Idempotency-Key": key}
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        return json.load(connection.getresponse())

    def submit(self, order: str) -> Any:
        file = "large" if self.retention or order.endswith("0") else "small"
        batch = [{"tool": "charge", "args": {"order": order}}, {"tool": "read", "args": {"path": file}}]
        return self.request(f"/v1/lanes/{order[0]}/batches", batch, order).get("run")

    def report(self, order: str, run: str) -> Any:
        return self.request(f"/v1/lanes/{order[0]}/runs/{run}?wait=50")

    def keep_ordering(self, client: int, cut: int) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            for number in range(100_000):
                self.sent.append(order := f"{client}-{cut}-{number}")
                if not (run := self.submit(order)):
                    return
                self.runs[order] = run
                if results := self.report(order, run).get("results"):
                    self.results[order] = results

    def check(self) -> None:
        """Sends every order of the last life again, as a client that is unsure would."""
        outcomes = {}
        for order in self.sent:
            run = self.submit(order)
            assert run and run == self.runs.get(order, run), f"the acknowledged run of {order} was lost"
            report = self.report(order, run)
            if self.retention and report.get("code") in ("not_found", "pruned"):
                self.totals["pruned"] += 1
                continue
            assert report["status"] == "completed", f"{order} did not end: {report}"
            assert self.results.get(order) in (None, report["results"]), f"{order} has other results now"
            outcomes[order] = report["results"][0]["outcome"]
        charges = Counter(orders_in(self.ledger.read_text()))
        assert max(charges.values(), default=0) <= 1, f"charged twice: {charges.most_common(3)}"
        for order, outcome in outcomes.items():
            was_charged = order in charges or order in self.late_charges
            assert outcome == "unknown" or (outcome == "ok" and was_charged), f"{order} is {outcome}"
        self.totals.update(outcomes.values())
        # They would keep retention from removing anything.
        for line in self.relane("pending", "--unknown", "--json").splitlines():
            self.relane("resolve", json.loads(line)["call"], "--as", "failed")
        self.sent, self.runs, self.results = [], {}, {}

    def live_until_cut(self, cut: int, seconds: float) -> None:
        clients = [threading.Thread(target=self.keep_ordering, args=(n, cut)) for n in range(CLIENTS)]
        with self.disk.mounted(), self.serving(), self.disk.switch() as cut_power:
            self.check()
            for client in clients:
                client.start()
            time.sleep(seconds)
            # Without power nothing goes on, so what follows this moment does not count.
            charged, runs, results = self.ledger.stat().st_size, dict(self.runs), dict(self.results)
            cut_power()
        for client in clients:
            client.join()
        self.runs, self.results = runs, results
        self.totals["acknowledged"] += len(runs)
        self.totals["result_bytes"] += sum(len(calls[1]["text"]) for calls in results.values())
        # The daemon's last charges may have outlived it.
        time.sleep(0.1)
        ledger = self.ledger.read_text()
        self.late_charges.update(orders_in(ledger[charged:]))
        self.ledger.write_text(ledger[:charged])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cuts", type=int)
    parser.add_argument("--retention", action="store_true", help="prune, so that sled reuses its segments")
    arguments = parser.parse_args()
    dice = random.Random(arguments.cuts)
    for first in range(0, arguments.cuts, CUTS_PER_STORE):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(arguments.binary.resolve(), Path(folder).resolve(), arguments.retention)
            cuts = range(first, min(first + CUTS_PER_STORE, arguments.cuts))
            for cut in cuts:
                trial.live_until_cut(cut, dice.uniform(0.05, 2 if arguments.retention else 0.5))
            with trial.disk.mounted(), trial.serving():
                trial.check()
                trial.relane("verify")
                size = (trial.disk.path / "store/sled/db").stat().st_size
            print(json.dumps({"cuts": len(cuts), **trial.totals, "db_bytes": size}), flush=True)
            assert trial.totals["acknowledged"] and trial.totals["ok"], "nothing was charged"
            if arguments.retention and len(cuts) == CUTS_PER_STORE:
                # The results are random, so a smaller file has had its segments reused.
                assert size < trial.totals["result_bytes"], "no segment was reused"


if __name__ == "__main__":
    main()
