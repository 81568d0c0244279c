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
from collections.abc import Iterator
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
            subprocess.run(["umount", self.path], check=True)

    def cut_power(self) -> None:
        root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            device = os.fstat(root).st_dev
            backing = Path(f"/sys/dev/block/7:{os.minor(device)}/loop/backing_file")
            # On any other file system this would wreck the machine.
            if os.major(device) != 7 or device == os.stat("/").st_dev:
                raise RuntimeError(f"{self.path} is not on a loop device")
            if backing.read_text().strip() != str(self.image):
                raise RuntimeError(f"{self.path} is not our image")
            fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_LOG))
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

    def outcomes(self, order: str, run: str) -> list[str] | None:
        report = self.request(f"/v1/lanes/{order[0]}/runs/{run}?wait=50")
        return [call["outcome"] for call in report["results"]] if report["status"] == "completed" else None

    def keep_ordering(self, client: int, cut: int) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            for number in range(100_000):
                self.sent.append(order := f"{client}-{cut}-{number}")
                if not (run := self.submit(order)):
                    return
                self.runs[order] = run
                self.results[order] = self.outcomes(order, run)

    def check(self) -> None:
        """Sends every order of the last life again, as a client that is unsure would."""
        for order in self.sent:
            run = self.submit(order)
            assert run and run == self.runs.get(order, run), f"the acknowledged run of {order} was lost"
            outcomes = self.outcomes(order, run)
            was_pruned = self.retention and outcomes is None
            assert was_pruned or outcomes, f"{order} did not end"
            assert was_pruned or self.results.get(order) in (None, outcomes), f"{order} has other results now"
        twice = [order for order, count in Counter(self.ledger.read_text().split()).items() if count > 1]
        assert not twice, f"charged twice: {twice}"
        # They would keep retention from removing anything.
        for line in self.relane("pending", "--unknown", "--json").splitlines():
            self.relane("resolve", json.loads(line)["call"], "--as", "failed")
        self.sent, self.runs, self.results = [], {}, {}

    def live_until_cut(self, cut: int, seconds: float) -> None:
        clients = [threading.Thread(target=self.keep_ordering, args=(n, cut)) for n in range(CLIENTS)]
        with self.disk.mounted(), self.serving():
            self.check()
            for client in clients:
                client.start()
            time.sleep(seconds)
            # Without power nothing goes on, so what follows this moment does not count.
            seen = dict(self.runs), dict(self.results), self.ledger.read_text()
            self.disk.cut_power()
        for client in clients:
            client.join()
        self.runs, self.results, charges = seen
        # The daemon's last charges may have outlived it.
        time.sleep(0.1)
        self.ledger.write_text(charges)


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
            cuts, acknowledged = range(first, min(first + CUTS_PER_STORE, arguments.cuts)), 0
            for cut in cuts:
                trial.live_until_cut(cut, dice.uniform(0.05, 2 if arguments.retention else 0.5))
                acknowledged += len(trial.runs)
            with trial.disk.mounted(), trial.serving():
                trial.check()
                trial.relane("verify")
                size = (trial.disk.path / "store/sled/db").stat().st_size
            assert acknowledged, "nothing was acknowledged"
            print(
                json.dumps({"cuts": len(cuts), "acknowledged": acknowledged, "db_mb": size >> 20}), flush=True
            )


if __name__ == "__main__":
    main()
