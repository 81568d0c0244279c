"""Damages one file of a store at a time, and checks that all of the store comes back.

python3 tests/support/trials/damage.py target/release/relane TRIES [--runs 4,400,4000]

For each number of runs it makes stores of four ages: killed, stopped cleanly, opened again, and pruned. It shares the
tries out among them. With `--without-log` it deletes the log as well, and must then fail.
"""

import argparse
import base64
import hashlib
import http.client
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOKEN = os.urandom(16).hex()
LANES = 16
PAGE_BYTES = 4096
# Longer than the time for which a commit is in the log alone.
FLUSH_SECONDS = 1


def relane(binary: Path, store: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(binary), "--json", "--store", str(store), *arguments]
    return subprocess.run(command, env={}, capture_output=True, text=True, timeout=120, check=False)


def fill(binary: Path, store: Path, runs: int, *, kill: bool) -> None:
    (store.parent / "noise").write_bytes(base64.b64encode(os.urandom(768)))
    batch = json.dumps([{"tool": "read", "args": {"path": "noise"}}] * 8)
    command = [str(binary), "serve", "--listen", "127.0.0.1:0", "--json", "--store", str(store)]
    with subprocess.Popen(
        command,
        cwd=store.parent,
        env={"RELANE_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as daemon:
        try:
            assert daemon.stdout
            address = json.loads(daemon.stdout.readline())["listen"]

            def work(lane: int) -> None:
                client, headers = http.client.HTTPConnection(address), {"Authorization": f"Bearer {TOKEN}"}
                for _ in range(lane, runs, LANES):
                    client.request("POST", f"/v1/lanes/{lane}/batches", batch, headers)
                    run = json.load(client.getresponse())["run"]
                    client.request("GET", f"/v1/lanes/{lane}/runs/{run}?wait=60", None, headers)
                    assert json.load(client.getresponse())["status"] == "completed"

            with ThreadPoolExecutor(LANES) as clients:
                list(clients.map(work, range(LANES)))
            time.sleep(FLUSH_SECONDS if kill else 0)
        finally:
            daemon.kill() if kill else daemon.terminate()


def stores(binary: Path, store: Path, runs: int) -> Iterator[str]:
    """Takes the store through its ages, and names each."""
    fill(binary, store, runs, kill=True)
    yield "killed"
    fill(binary, store, runs // 4, kill=False)
    yield "stopped"
    assert relane(binary, store, "lanes").returncode == 0
    yield "opened again"
    assert relane(binary, store, "prune", "--older-than", "1ms").returncode == 0
    fill(binary, store, runs // 2, kill=False)
    yield "pruned"


def copy_of(store: Path, folder: str) -> Path:
    return shutil.copytree(store, Path(folder, "copy"), ignore=shutil.ignore_patterns("*socket"))


def content(binary: Path, store: Path) -> tuple[str, bool]:
    """A digest of what `verify`, `lanes` and one lane's export print, and whether a mend was told of."""
    digest, was_mended = hashlib.sha256(), False
    for arguments in (["verify"], ["lanes"], ["export", "0"]):
        ran = relane(binary, store, *arguments)
        assert ran.returncode == 0 and "panicked" not in ran.stderr, ran.stderr
        digest.update(ran.stdout.encode())
        was_mended |= "Mended" in ran.stderr
    return digest.hexdigest(), was_mended


def damage(store: Path, dice: random.Random) -> str:
    """Gives what it did. The two large files are chosen most often."""
    files = [store / "sled/db", store / "commits"] * 3 + [store / "commits.mark", store / "sled"]
    file = dice.choice(files + sorted(path for path in (store / "sled").iterdir() if path.is_file()))
    kind = "delete" if file.is_dir() else dice.choice(["flip", "flip", "zero", "cut", "delete"])
    at = dice.randrange(file.stat().st_size)
    if kind == "delete":
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    elif kind == "cut":
        os.truncate(file, at)
    else:
        with file.open("r+b") as opened:
            at -= at % PAGE_BYTES if kind == "zero" else 0
            old = os.pread(opened.fileno(), PAGE_BYTES, at)
            os.pwrite(opened.fileno(), bytes(len(old) if kind == "zero" else [old[0] ^ 1 << at % 8]), at)
    return f"{kind} {file.relative_to(store)} at {at}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("tries", type=int)
    parser.add_argument("--runs", default="4,400,4000")
    parser.add_argument("--without-log", action="store_true")
    arguments = parser.parse_args()
    binary, sizes = arguments.binary.resolve(), [int(runs) for runs in arguments.runs.split(",")]
    dice, totals = random.Random(arguments.tries), Counter[str]()
    for runs in sizes:
        with tempfile.TemporaryDirectory() as home:
            store = Path(home, "store")
            for age in stores(binary, store, runs):
                counts = Counter[str]()
                with tempfile.TemporaryDirectory() as folder:
                    whole, was_mended = content(binary, copy_of(store, folder))
                    assert not was_mended
                for _ in range(-(-arguments.tries // (4 * len(sizes)))):
                    with tempfile.TemporaryDirectory() as folder:
                        done = damage(copy := copy_of(store, folder), dice)
                        if arguments.without_log:
                            (copy / "commits").unlink(missing_ok=True)
                        try:
                            found, was_mended = content(binary, copy)
                            assert found == whole, "it holds something else"
                            counts["mended" if was_mended else "harmless"] += 1
                        except (AssertionError, subprocess.TimeoutExpired) as error:
                            print(f"{runs} runs, {age}, {done}: {error}", file=sys.stderr)
                            counts["not_whole"] += 1
                megabytes = round((store / "sled/db").stat().st_size / 2**20, 1)
                print(json.dumps({"runs": runs, "age": age, "sled_mb": megabytes, **counts}), flush=True)
                totals += counts
    print(json.dumps(totals))
    assert not totals["not_whole"], "a store was not whole"
    assert totals["mended"], "no damage needed a mend"


if __name__ == "__main__":
    main()
