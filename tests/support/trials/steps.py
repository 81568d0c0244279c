"""Stops relane at each step of an open, an upgrade, a mend, a compaction and a change of base, and checks the store.

unshare --mount python3 tests/support/trials/steps.py target/release/relane kill|power|full [CASE...]

A step is a sync, a rename or a truncation. As a thread enters its Nth of a kind, strace sends SIGKILL, which `power`
follows with a power cut. With `full` it makes that call and all later ones fail for want of space, and writes are steps
too. `power` needs root.

The thread that first gets to an Nth call hides that of any other. So a second sweep counts only the calls on the new
copy's files.
"""

import argparse
import base64
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path

from disk import Disk

RELEASED_STORE = Path(__file__).resolve().parents[3] / "fixtures/stores/0.1.0.tar.gz"
STEPS = ("fsync", "fdatasync", "rename", "ftruncate")
WRITES = ("pwrite64", "mkdir")
NEW_COPY = ["", "/commits", "/replaced", "/sled", "/sled/db", "/sled/conf", "/sled/FORMAT.new"]
KILLED, STORE_FAILED = -9, 5
Ran = subprocess.CompletedProcess[str]


@dataclass
class Trial:
    binary: Path
    fault: str
    folder: Path
    disk: Disk | None

    def run(self, store: Path, *arguments: str, strace: str = "", batch: object = None) -> Ran:
        traced = ["strace", "-f", "-o", "trace", *strace.split()] if strace else []
        command = [*traced, str(self.binary), "--json", "--store", str(store), *arguments]
        return subprocess.run(
            command,
            cwd=self.folder,
            input=json.dumps(batch),
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def relane(self, store: Path, *arguments: str, batch: object = None) -> str:
        ran = self.run(store, *arguments, batch=batch)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def content(self, store: Path) -> str:
        return self.relane(store, "verify") + self.relane(store, "export", "finished")

    def is_stopped(self, store: Path, command: str, call: str, nth: int, only: list[str]) -> bool:
        """Gives whether the command got as far as that call."""
        is_full = self.fault == "full"
        fault = f"error=ENOSPC:when={nth}+" if is_full else f"signal=KILL:when={nth}"
        paths = "".join(f" -P {store}/compacting{name}" for name in only)
        ran = self.run(store, command, strace=f"-e trace={call} -e inject={call}:{fault}{paths}")
        assert ran.returncode in (0, STORE_FAILED if is_full else KILLED), ran.stderr
        assert not is_full or not ran.returncode or "No space left" in ran.stderr, ran.stderr
        assert "panicked" not in ran.stderr, ran.stderr
        return ran.returncode != 0 or "INJECTED" in (self.folder / "trace").read_text()

    def released(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        subprocess.run(["tar", "-xzf", RELEASED_STORE, "--no-same-owner"], cwd=folder, check=True)
        return folder / ".relane"

    def upgraded(self, damaged: str = "") -> Path:
        self.relane(store := self.released(), "lanes")
        if damaged:
            (store / damaged).write_bytes(b"")
        return store

    def mostly_dead(self) -> Path:
        """Its change of base was killed, and so is due again."""
        store = self.upgraded()
        (self.folder / "large").write_bytes(base64.b64encode(os.urandom(150_000)))
        self.relane(
            store, "run", "-", "--lane", "dead", batch=[{"tool": "read", "args": {"path": "large"}}] * 200
        )
        ran = self.run(store, "forget", "dead", strace=f"-P {store}/compacting -e inject=mkdir:signal=KILL")
        assert ran.returncode == KILLED, ran.stderr
        return store

    def stop_at_each_step(self, source: Path, command: str) -> int:
        store, stops = (self.disk.path if self.disk else self.folder) / "store", 0
        mounted = self.disk.mounted if self.disk else nullcontext

        def copy() -> Path:
            shutil.rmtree(store, ignore_errors=True)
            return shutil.copytree(source, store, ignore=shutil.ignore_patterns("*socket"))

        with mounted():
            whole = self.content(copy())
        calls = STEPS + (WRITES if self.fault == "full" else ())
        for only, call in product([[], NEW_COPY] if command != "lanes" else [[]], calls):
            for nth in count(1):
                with mounted():
                    copy()
                with mounted():
                    was_stopped = self.is_stopped(store, command, call, nth, only)
                    if self.disk:
                        self.disk.cut_power()
                with mounted():
                    assert self.content(store) == whole, f"it holds something else after {call} {nth}"
                if not was_stopped:
                    break
                stops += 1
        return stops


# How to make the store, and the command to stop.
CASES: dict[str, tuple[Callable[[Trial], Path], str]] = {
    "open": (Trial.upgraded, "lanes"),
    "upgrade": (Trial.released, "lanes"),
    "mend_sled": (lambda trial: trial.upgraded("sled/db"), "lanes"),
    "mend_log": (lambda trial: trial.upgraded("commits"), "lanes"),
    "mend_mark": (lambda trial: trial.upgraded("commits.mark"), "lanes"),
    "compact": (Trial.upgraded, "compact"),
    "new_base": (Trial.mostly_dead, "verify"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("fault", choices=["kill", "power", "full"])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as home:
            folder, (make, command) = Path(home).resolve(), CASES[name]
            disk = Disk(folder) if arguments.fault == "power" else None
            trial = Trial(arguments.binary.resolve(), arguments.fault, folder, disk)
            stops = trial.stop_at_each_step(make(trial), command)
        print(json.dumps({"case": name, arguments.fault: stops}), flush=True)
        assert stops


if __name__ == "__main__":
    main()
