"""Measures detached and deferred calls, and prints a line of JSON for each figure.

python3 benches/outliving.py target/release/relane [FIGURE...]
"""

import asyncio
import random
import signal
import time
from pathlib import Path
from typing import Any

from daemon import Connection, Daemon, Figures, measure, spread

RESTARTS = 300
LANES = 4
CALLS_IN_BATCH = 25
LINES = 5
WAITING = 10_000
DETACH = "detach = true\n"


async def connect(daemon: Daemon) -> Connection:
    return Connection(*await asyncio.open_connection("127.0.0.1", daemon.port))


def bash(command: str) -> dict[str, Any]:
    return {"tool": "bash", "args": {"command": command}}


def unclaimed(daemon: Daemon) -> set[str]:
    """The supervisors that are named by a file, and that nothing has started."""
    files = (daemon.folder / ".relane/attempts").glob("*")
    names = set()
    for file in files:
        try:
            if file.is_file() and file.stat().st_size == 0:
                names.add(file.name)
        except FileNotFoundError:
            continue
    return names


async def kills(daemon: Daemon) -> Figures:
    """Each call notes its start, and prints numbered lines with pauses between them."""
    chance = random.Random(1)
    runs: dict[int, list[str]] = {lane: [] for lane in range(LANES)}
    expected: dict[str, str] = {}
    never_started: set[str] = set()
    slowest_exit = 0.0

    def call() -> dict[str, Any]:
        name, pause = f"c{len(expected)}", chance.choice([0, 0, 0, 0.01, 0.05])
        expected[name] = "".join(f"{name} {line}\n" for line in range(1, LINES + 1))
        lines = f"for n in $(seq {LINES}); do echo {name} $n; sleep {pause}; done"
        return {"id": name, **bash(f"echo {name} >> starts; {lines}")}

    for _ in range(RESTARTS):
        daemon.start(DETACH)
        client = await connect(daemon)
        for lane, its_runs in runs.items():
            if not its_runs or (await client.request(f"lanes/{lane}"))["status"] == "idle":
                calls = [call() for _ in range(CALLS_IN_BATCH)]
                its_runs.append(await client.submit(lane, {"mode": "sequential", "calls": calls}))
        client.writer.close()
        await asyncio.sleep(chance.uniform(0, 0.15))
        assert daemon.process
        signalled = time.monotonic()
        daemon.process.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        daemon.process.wait()
        slowest_exit = max(slowest_exit, time.monotonic() - signalled)
        await asyncio.sleep(0.03)
        never_started |= unclaimed(daemon)

    daemon.start(DETACH)
    client = await connect(daemon)
    results = []
    for lane, its_runs in runs.items():
        for run in its_runs:
            results += (await client.request(f"lanes/{lane}/runs/{run}?wait=120"))["results"]
    events = [event for lane in runs for event in daemon.events(lane)]
    starts = (daemon.folder / "starts").read_text().split()
    return {
        "restarts": RESTARTS,
        "calls": len(results),
        "attached": sum(event["type"] == "attach_started" for event in events),
        "killed_between_intent_and_spawn": sum(event.get("supervisor") in never_started for event in events),
        "not_ok": sum(result["outcome"] != "ok" for result in results),
        "started_twice": len(starts) - len(set(starts)),
        "wrong_output": sum(result["text"] != expected[result["id"]] for result in results),
        "slowest_exit_seconds": round(slowest_exit, 2),
        "files_left": len(list((daemon.folder / ".relane/attempts").glob("*"))),
    }


async def supervisor(daemon: Daemon) -> Figures:
    """Memory that it shares with no other process, and how often it wakes in ten quiet seconds."""
    daemon.start(DETACH)
    client = await connect(daemon)
    run = await client.submit(0, [bash("echo $PPID > supervisor; sleep 13")])
    await asyncio.sleep(2)
    folder = Path("/proc") / (daemon.folder / "supervisor").read_text().strip()

    def total(file: str, *fields: str) -> int:
        lines = (line.split() for line in (folder / file).read_text().splitlines())
        return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields)

    before = total("status", "voluntary_ctxt_switches")
    await asyncio.sleep(10)
    figures = {
        "private_mb": round(total("smaps_rollup", "Private_Clean", "Private_Dirty") / 1024, 2),
        "resident_mb": round(total("status", "VmRSS") / 1024, 1),
        "wake_ups": total("status", "voluntary_ctxt_switches") - before,
    }
    await client.request(f"lanes/0/runs/{run}?wait=10")
    return figures


async def deferred(daemon: Daemon) -> Figures:
    """What waiting calls add to a daemon that has run one such call."""
    settings = '[tools.render]\ncommand = ["true"]\ndeferred = true'

    async def added_mb(name: str, lanes: int) -> float:
        async def defer(client: Connection, lane: int, calls: int = WAITING // lanes) -> None:
            run = await client.submit(lane, [{"tool": "render"}] * calls)
            assert (await client.request(f"lanes/{lane}/runs/{run}?wait=300"))["status"] == "waiting"

        daemon.folder = folder / name
        daemon.folder.mkdir()
        daemon.start(settings)
        await defer(await connect(daemon), -1, 1)
        before = daemon.rss_mb()
        await spread(daemon, min(lanes, 8), lanes, defer)
        await asyncio.sleep(15)
        after = daemon.rss_mb()
        daemon.kill()
        return round(after - before, 1)

    folder = daemon.folder
    return {f"{lanes}_lanes_added_mb": await added_mb(str(lanes), lanes) for lanes in (1, 100, WAITING)}


if __name__ == "__main__":
    measure(kills, supervisor, deferred)
