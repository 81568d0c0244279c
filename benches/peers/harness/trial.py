"""One peer's processes on a fresh store."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from .options import Options

Process = subprocess.Popen[str]

QUIET = {
    "LANGSMITH_TRACING": "false",
    "RESTATE_DISABLE_TELEMETRY": "true",
    "RESTATE_LOGGING": "WARN",
    "TEMPORAL_VERSION_CHECK_DISABLED": "true",
}


class Trial:
    def __init__(self, options: Options, scratch: Path, log: TextIO) -> None:
        self.options, self.scratch, self.log = options, scratch, log
        self.processes: list[Process] = []
        self.data, self.ledger = scratch / "data", scratch / "ledger"
        self.data.mkdir()
        self.ledger.touch()

    def spawn(self, command: Sequence[object], env: dict[str, str], stdout: TextIO | int) -> Process:
        if self.options.count_fsyncs:
            trace = self.scratch / f"trace-{len(self.processes)}"
            strace = ["strace", "-f", "--seccomp-bpf", "-ttt", "-e", "trace=fsync,fdatasync", "-o", trace]
            command = [*strace, *command]
        # RELANE_URL would send the experiment to the user's own daemon.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RELANE_")}
        process = subprocess.Popen(
            list(map(str, command)),
            env=inherited | QUIET | env,
            cwd=self.scratch,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=self.log,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def stop(self) -> None:
        for process in reversed(self.processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                try:
                    process.wait(20)
                except subprocess.TimeoutExpired:
                    kill(process)


def kill(process: Process) -> None:
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_until(condition: Callable[[], bool], what: str, interval: float = 0.01) -> None:
    deadline = time.time() + 60
    while not condition():
        if time.time() > deadline:
            raise RuntimeError(f"timed out waiting for {what}")
        time.sleep(interval)
