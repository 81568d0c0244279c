"""Measures looking at a long lane through a running daemon, and prints a line of JSON for each length.

python3 benches/long_lane.py target/release/relane
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from daemon import Daemon, Figures, instant_batch, spread

EVENTS_PER_RUN = 30
PAGE_LINES = 50


def start(daemon: Daemon, command: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([daemon.binary, command, "0"], cwd=daemon.folder, stdout=subprocess.PIPE)


def first_page_ms(daemon: Daemon, command: str) -> float:
    started = time.monotonic()
    with start(daemon, command) as looking:
        assert looking.stdout
        assert all(looking.stdout.readline() for _ in range(PAGE_LINES))
        return round((time.monotonic() - started) * 1e3, 1)


def command_peak_mb(daemon: Daemon, command: str) -> float:
    """Reads all of the output. The peak is sampled on the way, since it is gone once the command ends."""
    peak = 0
    with start(daemon, command) as looking:
        assert looking.stdout
        while looking.stdout.read(1 << 18):
            status = Path(f"/proc/{looking.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = int(status[0]) if status else peak
    return round(peak / 1024, 1)


def measure(daemon: Daemon, events: int) -> Figures:
    daemon.start()
    batch = instant_batch(daemon)
    asyncio.run(spread(daemon, 4, -(-events // EVENTS_PER_RUN), lambda client, _: client.run(0, batch)))
    lanes = subprocess.check_output([daemon.binary, "lanes", "--json"], cwd=daemon.folder)
    figures: Figures = {"lane_events": json.loads(lanes)["seq"], "daemon_mb_before": daemon.rss_mb()}
    for command in ("show", "events", "replay"):
        figures[command] = {
            "first_page_ms": statistics.median(first_page_ms(daemon, command) for _ in range(3)),
            "peak_mb": command_peak_mb(daemon, command),
        }
    return {**figures, "daemon_mb_after": daemon.rss_mb()}


def main(binary: str) -> None:
    for events in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            daemon = Daemon(Path(binary).resolve(), Path(folder))
            try:
                print(json.dumps(measure(daemon, events)), flush=True)
            finally:
                daemon.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
