"""Measures what one `bash` call costs over a bare spawn of the same command, attached, detached and sandboxed.

python3 benches/bash_call.py target/release/relane
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CALLS = 1000


def ms_per_call(run_all: Callable[[], object]) -> float:
    def once() -> float:
        started = time.monotonic()
        run_all()
        return (time.monotonic() - started) * 1e3 / CALLS

    return round(statistics.median(once() for _ in range(3)), 2)


def main(binary: str) -> None:
    batch = {"mode": "sequential", "calls": [{"tool": "bash", "args": {"command": "true"}}] * CALLS}

    def durably(settings: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "relane.toml").write_text(settings)
            command = [str(Path(binary).resolve()), "run", "-", "--yes", "--json"]
            subprocess.check_output(command, input=json.dumps(batch), text=True, cwd=folder)

    def bare() -> None:
        for _ in range(CALLS):
            subprocess.check_output(["bash", "-c", "true"])

    figures = {
        "relane_ms": ms_per_call(lambda: durably("")),
        "detached_ms": ms_per_call(lambda: durably("detach = true")),
        "sandboxed_ms": ms_per_call(lambda: durably("[sandbox]")),
        "bare_ms": ms_per_call(bare),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
