"""Figures read from what a trial's processes leave behind."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

from .trial import Process, Trial


def peak_rss_kib(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0])


def disk_bytes(directory: Path) -> int:
    for path in directory.glob("*.sqlite"):  # fold in any WAL that shutdown left behind
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def fsyncs(trial: Trial, since: float, until: float) -> int:
    lines = (line for trace in trial.scratch.glob("trace-*") for line in trace.read_text().splitlines())
    return sum(since <= float(line.split()[1]) <= until for line in lines if "sync(" in line)


def executions(trial: Trial) -> Counter[str]:
    return Counter(sorted(trial.ledger.read_text().split()))
