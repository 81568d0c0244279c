"""Kills relane at each sync and rename of an upgrade, a mend and a compaction, and checks that the store is whole.

python3 tests/support/kill_points.py target/release/relane

It needs strace, which sends the SIGKILL as a thread enters its Nth call of a kind.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

RELEASED_STORE = Path(__file__).resolve().parents[2] / "fixtures/stores/0.1.0.tar.gz"
CALLS = ("fsync", "fdatasync", "rename", "ftruncate")


def relane(binary: Path, folder: str, *arguments: str) -> str:
    command = [str(binary), "--json", *arguments]
    ran = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, timeout=60, check=False)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def content(binary: Path, folder: str) -> str:
    return relane(binary, folder, "verify") + relane(binary, folder, "export", "finished")


def is_killed(binary: Path, folder: str, command: str, call: str, nth: int) -> bool:
    inject = ["-f", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={nth}"]
    traced = ["strace", *inject, str(binary), command]
    ran = subprocess.run(traced, cwd=folder, capture_output=True, text=True, timeout=60, check=False)
    assert ran.returncode in (0, -9), ran.stderr
    return ran.returncode != 0


def main(binary_name: str) -> None:
    binary = Path(binary_name).resolve()
    with tempfile.TemporaryDirectory() as released, tempfile.TemporaryDirectory() as upgraded:
        for folder in (released, upgraded):
            subprocess.run(["tar", "-xzf", RELEASED_STORE, "--no-same-owner"], cwd=folder, check=True)
        whole = content(binary, upgraded)
        cases: dict[str, tuple[str, Callable[[Path], object], str]] = {
            "upgrade": (released, lambda _: None, "lanes"),
            "mend_sled": (upgraded, lambda store: (store / "sled/db").write_bytes(b""), "lanes"),
            "mend_log": (upgraded, lambda store: (store / "commits").write_bytes(b""), "lanes"),
            "mend_mark": (upgraded, lambda store: (store / "commits.mark").write_bytes(b""), "lanes"),
            "compact": (upgraded, lambda _: None, "compact"),
        }
        for name, (source, damage, command) in cases.items():
            kills = 0
            for call in CALLS:
                for nth in count(1):
                    with tempfile.TemporaryDirectory() as folder:
                        damage(shutil.copytree(Path(source, ".relane"), Path(folder, ".relane")))
                        if not is_killed(binary, folder, command, call, nth):
                            break
                        assert content(binary, folder) == whole, f"{name}: {call} {nth}"
                        kills += 1
            print(json.dumps({"case": name, "kills": kills}), flush=True)
            assert kills


if __name__ == "__main__":
    main(*sys.argv[1:])
