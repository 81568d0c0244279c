"""Damages the log of a store with several segments, and counts how `verify` and `salvage` end.

python3 benches/damage.py target/release/relane TRIES

It fails if relane hangs, panics, or calls a store sound that no longer holds the same.
"""

import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from daemon import Daemon, instant_batch, spread

LANES, RUNS = 400, 3200
DAMAGED = 5


def relane(binary: Path, store: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(binary), "--json", "--store", str(store), *arguments]
    ran = subprocess.run(command, env={}, capture_output=True, text=True, timeout=120, check=False)
    is_named = ran.returncode == DAMAGED and "damaged" in ran.stderr
    assert (ran.returncode == 0 or is_named) and "panicked" not in ran.stderr, ran
    return ran


def content(binary: Path, store: Path) -> str | None:
    verified = relane(binary, store, "verify")
    return None if verified.returncode else verified.stdout + relane(binary, store, "lanes").stdout


def fill(binary: Path, folder: Path) -> Path:
    daemon = Daemon(binary, folder)
    try:
        daemon.start()
        batch = instant_batch(daemon)
        asyncio.run(spread(daemon, 16, RUNS, lambda client, run: client.run(run % LANES, batch)))
    finally:
        daemon.kill()
    (folder / ".relane/socket").unlink()
    return folder / ".relane"


def flip(log: Path, at: int) -> None:
    with log.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1 << at % 8]), at)


def try_damage(binary: Path, store: Path, damage: Callable[[Path, int], None], tries: int) -> Counter[str]:
    dice, counts = random.Random(1), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        whole = content(binary, shutil.copytree(store, Path(folder, "copy")))
        assert whole
    for _ in range(tries):
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(store, Path(folder, "copy"))
            at = dice.randrange((copy / "sled/db").stat().st_size)
            damage(copy / "sled/db", at)
            # The second open reads what the first has left.
            found = [content(binary, copy) for _ in range(2)]
            assert all(each in (whole, None) for each in found), f"damage at byte {at} went unnoticed"
            counts["named" if None in found else "harmless"] += 1
            if None in found:
                salvaged = relane(binary, copy, "salvage", str(Path(folder, "saved")))
                assert salvaged.returncode or content(binary, Path(folder, "saved"))
                counts["nothing_salvaged"] += salvaged.returncode != 0
    return counts


def main(binary_name: str, tries: str) -> None:
    binary = Path(binary_name).resolve()
    with tempfile.TemporaryDirectory() as folder:
        store = fill(binary, Path(folder))
        # Once it was opened again, sled has a snapshot and no longer reads the whole log.
        for reopened in (False, True):
            if reopened:
                relane(binary, store, "lanes")
            log_mb = round((store / "sled/db").stat().st_size / 2**20)
            for damage in (flip, os.truncate):
                counts = try_damage(binary, store, damage, int(tries))
                case = {"log_mb": log_mb, "reopened": reopened, "damage": damage.__name__}
                print(json.dumps({**case, **counts}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
