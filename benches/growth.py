"""Measures how cost grows with the work, and what large inputs take. Prints a line of JSON for each figure.

python3 benches/growth.py target/release/relane [FIGURE...]

A time is the median of 3, and `growth` is how much longer ten times the work takes.
"""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from daemon import TOKEN, Connection, Daemon, Figures, instant_batch, noise, spread

DIES = '[tools.dies]\ncommand = ["sh", "-c", "kill -9 $$"]'
WAITS = {"tool": "bash", "args": {"command": "true"}}
CAPPED = ("prlimit", "--as=1000000000")


async def connect(daemon: Daemon) -> Connection:
    return Connection(*await asyncio.open_connection("127.0.0.1", daemon.port))


async def milliseconds(work: Callable[[], Awaitable[object]]) -> float:
    async def once() -> float:
        started = time.monotonic()
        await work()
        return (time.monotonic() - started) * 1e3

    return statistics.median([await once() for _ in range(3)])


async def command(daemon: Daemon, *arguments: str) -> None:
    line = [str(daemon.binary), *arguments]
    await asyncio.to_thread(subprocess.run, line, cwd=daemon.folder, capture_output=True, check=True)


def compared(small: float, large: float) -> Figures:
    return {"ms": [round(small, 2), round(large, 2)], "growth": round(large / small, 1)}


async def unknowns(daemon: Daemon) -> Figures:
    """`pending --unknown`, with 80 and 800 unknowns in one batch."""
    daemon.start(DIES)
    client, times = await connect(daemon), []
    for lane, count in enumerate((80, 800)):
        run = await client.submit(lane, [{"tool": "dies", "args": {"n": n}} for n in range(count)])
        results = (await client.request(f"lanes/{lane}/runs/{run}?wait=300"))["results"]
        times.append(await milliseconds(lambda: command(daemon, "pending", "--unknown")))
        for result in results:
            await client.request(f"calls/{result['call']}/resolve", {"as": "failed"})
    return compared(*times)


async def queued_runs(daemon: Daemon) -> Figures:
    """Reading 12 and 120 runs of 100 calls, which were queued together."""
    daemon.start()
    client = await connect(daemon)

    async def measure(lane: int, count: int) -> tuple[float, float]:
        await client.request(f"lanes/{lane}/batches", [WAITS])
        runs = [await client.submit(lane, [{"tool": "clock.now"}] * 100) for _ in range(count)]
        await client.request(f"lanes/{lane}/cancel", {})
        await client.request(f"lanes/{lane}/runs/{runs[-1]}?wait=300")
        shown = await milliseconds(lambda: command(daemon, "show", str(lane), "--json"))
        return shown, await milliseconds(lambda: client.request(f"lanes/{lane}/runs?limit=1000"))

    small, large = await measure(0, 12), await measure(1, 120)
    return {"show": compared(small[0], large[0]), "http": compared(small[1], large[1])}


async def denials(daemon: Daemon) -> Figures:
    """Denying every call of a batch of 200 and of 2,000, one by one. It is timed once."""
    daemon.start()
    client, times = await connect(daemon), []
    for lane, count in enumerate((200, 2000)):
        run = (await client.request(f"lanes/{lane}/batches", [WAITS] * count))["run"]
        results = (await client.request(f"lanes/{lane}/runs/{run}?wait=60"))["results"]
        started = time.monotonic()
        for result in results:
            await client.request(f"calls/{result['call']}/deny", {})
        times.append((time.monotonic() - started) * 1e3)
    return compared(*times)


async def stalled_streams(daemon: Daemon) -> Figures:
    """100 readers that take nothing, of a lane with 16 MB of results in one batch or in 16."""
    (daemon.folder / "long").write_text(noise(250_000))
    daemon.start()
    client, figures = await connect(daemon), {}
    for lane, batches in enumerate((1, 16)):
        for _ in range(batches):
            await client.run(lane, [{"tool": "read", "args": {"path": "long"}}] * (64 // batches))
        await asyncio.sleep(2)
        before, readers = daemon.rss_mb(), []
        for _ in range(100):
            readers.append(socket.create_connection(("127.0.0.1", daemon.port)))
            head = f"GET /v1/lanes/{lane}/events HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}"
            readers[-1].sendall(f"{head}\r\n\r\n".encode())
        peak = before
        for _ in range(100):
            await asyncio.sleep(0.1)
            peak = max(peak, daemon.rss_mb())
        figures[f"{batches}_batches_peak_added_mb"] = round(peak - before, 1)
        for reader in readers:
            reader.close()
    return figures


async def waiting_lanes(daemon: Daemon) -> Figures:
    """10,000 lanes that wait for approval."""
    daemon.start()
    await spread(daemon, 16, 10_000, lambda client, lane: client.request(f"lanes/{lane}/batches", [WAITS]))
    await asyncio.sleep(3)
    figures = {"rss_mb": daemon.rss_mb()}
    daemon.kill()
    daemon.start()
    await asyncio.sleep(3)
    return {**figures, "restarted_rss_mb": daemon.rss_mb()}


async def search(daemon: Daemon) -> Figures:
    """Searching 100,000 calls in 1, 100 and 12,500 lanes, for a word in every call and for one in none."""
    figures = {}
    for lanes in (1, 100, 12_500):
        daemon.start(store=f"stores/{lanes}")
        batch = instant_batch(daemon)
        await spread(daemon, 32, 12_500, lambda client, turn: client.run(turn % lanes, batch))  # noqa: B023
        daemon.kill()
        daemon.start(store=f"stores/{lanes}")
        client = await connect(daemon)
        figures[f"{lanes}_lanes"] = {word: await pages_of(client, word) for word in ("read", "order:4711")}
        daemon.kill()
    return figures


async def pages_of(client: Connection, word: str) -> Figures:
    """Times each request, until one finds a call or all is searched."""
    times, after = [], ""
    while True:
        started = time.monotonic()
        page = await client.request(f"calls?q={word}{after}")
        times.append(round((time.monotonic() - started) * 1e3))
        if page["calls"] or not page["next"]:
            return {"found": len(page["calls"]), "page_ms": times}
        after = f"&after={page['next']}"


def under_cap(daemon: Daemon, name: str, batch: object, *options: str) -> Figures:
    (daemon.folder / "batch.json").write_text(json.dumps(batch, separators=(",", ":")))
    process = subprocess.Popen(
        [*CAPPED, daemon.binary, "run", "batch.json", "--yes", "--store", f"stores/{name}", *options],
        cwd=daemon.folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    return {"exit": os.waitstatus_to_exitcode(status), "peak_mb": usage.ru_maxrss >> 10}


async def large_inputs(daemon: Daemon) -> Figures:
    """`run` under an address space of 1 GB. A negative exit status is an abort."""
    (daemon.folder / "long").write_text(noise(250_000))
    (daemon.folder / "relane.toml").write_text('[tools.take]\ncommand = ["true"]')

    def take(value: object) -> object:
        return [{"tool": "take", "args": {"x": value}}]

    def passing(rows: int, value: str) -> object:
        table = f"local a,t={value},{{}} for i=1,{rows} do t[i]=a end"
        script = f"{table} for i=1,150 do pcall(tools.take,{{x=t}}) end return 1"
        return [{"tool": "lua", "args": {"script": script}}]

    results = [{"tool": "read", "args": {"path": "long"}}] * 1000
    batches: dict[str, Callable[[], object]] = {
        "objects_at_the_limit": lambda: take([{"a": 1}] * 195_000),
        "objects_past_it": lambda: take([{"a": 1}] * 2_000_000),
        "numbers_at_the_limit": lambda: take([0] * 4_700_000),
        "text_at_the_limit": lambda: take(noise(16_700_000)),
        "script_with_objects": lambda: passing(80_000, "{a=1}"),
        "script_with_text": lambda: passing(15, "string.rep('x',1<<20)"),
        "results_at_the_limit": lambda: results,
    }
    figures = {name: under_cap(daemon, name, batch(), "--json") for name, batch in batches.items()}
    return {**figures, "results_for_people": under_cap(daemon, "people", results)}


def main(binary: str, *wanted: str) -> None:
    figures = (unknowns, queued_runs, denials, stalled_streams, waiting_lanes, search, large_inputs)
    by_name = {figure.__name__: figure for figure in figures}
    for figure in [by_name[name] for name in wanted or by_name]:
        with tempfile.TemporaryDirectory() as folder:
            daemon = Daemon(Path(binary).resolve(), Path(folder))
            try:
                measured = asyncio.run(asyncio.wait_for(figure(daemon), 900))
            finally:
                daemon.kill()
        print(json.dumps({"figure": figure.__name__, **measured}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
