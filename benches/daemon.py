"""Measures `relane serve` over loopback, and prints a line of JSON for each figure.

python3 benches/daemon.py target/release/relane [FIGURE...]

Each figure has a daemon and a store of its own, in the temporary folder. All together take a few minutes.
"""

import asyncio
import base64
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

TOKEN = os.urandom(16).hex()
FIGURE_SECONDS = 900
Figures = dict[str, Any]


class Daemon:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.process: subprocess.Popen[bytes] | None = None
        self.port = 0

    def start(self, settings: str = "", store: str | None = None) -> None:
        (self.folder / "relane.toml").write_text(settings)
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [self.binary, "serve", "--listen", "127.0.0.1:0", "--json"],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "RELANE_TOKEN": TOKEN, "RELANE_STORE": store or ".relane"},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert self.process.stdout
        self.port = int(json.loads(self.process.stdout.readline())["listen"].split(":")[1])

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def events(self, lane: int) -> list[Any]:
        printed = subprocess.check_output([self.binary, "events", str(lane), "--json"], cwd=self.folder)
        return [json.loads(line) for line in printed.splitlines()]

    def rss_mb(self) -> float:
        assert self.process
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return round(pages * resource.getpagesize() / 2**20, 1)

    def disk_mb(self) -> float:
        copies = (self.folder / ".relane/sled/db", self.folder / ".relane/commits")
        return round(sum(copy.stat().st_size for copy in copies) / 2**20, 1)

    async def until_logged(self, text: str, times: int) -> None:
        while (self.folder / "log").read_text().count(text) < times:
            await asyncio.sleep(0.02)


class Connection:
    """Just enough HTTP, since the client shares its cores with the daemon."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def request(self, path: str, body: object = None, key: str = "") -> Any:
        method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
        head = f"{method} /v1/{path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n"
        head += f"Idempotency-Key: {key}\r\n" if key else ""
        self.writer.write(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
        reply = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(reply.split(b"content-length: ")[1].split()[0]))
        assert reply.startswith(b"HTTP/1.1 20"), answer
        return json.loads(answer)

    async def submit(self, lane: int, calls: object) -> str:
        return str((await self.request(f"lanes/{lane}/batches?yes=true", calls, os.urandom(8).hex()))["run"])

    async def run(self, lane: int, calls: object) -> Any:
        run = await self.request(f"lanes/{lane}/runs/{await self.submit(lane, calls)}?wait=120")
        assert all(result["outcome"] == "ok" for result in run["results"]), run
        return run


async def spread(
    daemon: Daemon, clients: int, jobs: int, job: Callable[[Connection, int], Awaitable[object]]
) -> float:
    """Shares the numbered jobs out among connections, and gives the seconds that they took."""

    async def client(first: int) -> None:
        connection = Connection(*await asyncio.open_connection("127.0.0.1", daemon.port))
        for number in range(first, jobs, clients):
            await job(connection, number)
        connection.writer.close()

    started = time.monotonic()
    await asyncio.gather(*map(client, range(clients)))
    return time.monotonic() - started


def noise(chars: int) -> str:
    return base64.urlsafe_b64encode(os.urandom(chars * 3 // 4)).decode()


def instant_batch(daemon: Daemon) -> object:
    """As in `relane bench`: 8 calls, with 100 bytes of arguments and 1 KiB of result. Here they read a file."""
    name = noise(88)
    (daemon.folder / name).write_text(noise(1024))
    return [{"id": f"call-{index}", "tool": "read", "args": {"path": name}} for index in range(8)]


async def start_calls(daemon: Daemon, lanes: int, call: object) -> None:
    async def is_running(connection: Connection, lane: int) -> None:
        run = await connection.submit(lane, [call])
        assert (await connection.request(f"lanes/{lane}/runs/{run}"))["status"] == "running"

    await spread(daemon, 32, lanes, is_running)


async def idle(daemon: Daemon) -> Figures:
    daemon.start()
    await asyncio.sleep(5)
    return {"rss_mb": daemon.rss_mb()}


async def one_call(daemon: Daemon) -> Figures:
    """One after another, each submitted with an idempotency key, and then awaited."""
    daemon.start()
    seconds = await spread(daemon, 1, 2000, lambda client, _: client.run(0, [{"tool": "clock.now"}]))
    return {"ms_per_call": round(seconds * 1000 / 2000, 3)}


async def active_lanes(daemon: Daemon) -> Figures:
    daemon.start()
    batch = instant_batch(daemon)
    seconds = await spread(daemon, 1000, 10_000, lambda client, turn: client.run(turn % 1000, batch))
    return {"lanes": 1000, "calls_per_s": round(80_000 / seconds), "rss_mb": daemon.rss_mb()}


async def idle_lanes(daemon: Daemon) -> Figures:
    """As many runs in few lanes tell what the store costs from what lanes do."""

    async def measure(lanes: int) -> Figures:
        shutil.rmtree(daemon.folder / ".relane", ignore_errors=True)
        daemon.start()
        await spread(daemon, 64, 100_000, lambda client, n: client.run(n % lanes, [{"tool": "clock.now"}]))
        await asyncio.sleep(5)
        figure = {"rss_mb": daemon.rss_mb(), "disk_mb": daemon.disk_mb()}
        daemon.kill()
        started = time.monotonic()
        daemon.start()
        figure["restart_seconds"] = round(time.monotonic() - started, 2)
        await asyncio.sleep(5)
        figure["restarted_rss_mb"] = daemon.rss_mb()
        daemon.kill()
        return figure

    return {f"{lanes}_lanes": await measure(lanes) for lanes in (64, 100_000)}


async def time_restart(daemon: Daemon, settings: str, lanes: int, call: object) -> Figures:
    """From before the process exists, until the intent of every call's second attempt is stored and logged."""
    daemon.start(settings)
    await start_calls(daemon, lanes, call)
    await asyncio.sleep(2)
    rss_mb = daemon.rss_mb()
    daemon.kill()
    started = time.monotonic()
    daemon.start(settings)
    await daemon.until_logged('"action":"replayed"', lanes)
    seconds = round(time.monotonic() - started, 2)
    # This ends their programs.
    await spread(daemon, 32, lanes, lambda client, lane: client.request(f"lanes/{lane}/cancel", {}))
    assert daemon.process
    daemon.process.terminate()
    daemon.process.wait()
    return {"lanes": lanes, "rss_mb_before": rss_mb, "seconds": seconds}


async def restart(daemon: Daemon) -> Figures:
    return await time_restart(daemon, "", 1000, {"tool": "sleep", "args": {"seconds": 600}})


async def restart_programs(daemon: Daemon) -> Figures:
    """As many as `max_processes` allows by default. Each survivor must be found and ended first."""
    settings = '[tools.nap]\ncommand = ["sleep", "120"]\nreplay = "safe"'
    return await time_restart(daemon, settings, 128, {"tool": "nap"})


async def steady(daemon: Daemon) -> Figures:
    """2,560 calls a second for three minutes."""
    daemon.start('[retention]\nevents = "5s"\nkeys = "10s"')
    batch, started, samples = instant_batch(daemon), time.monotonic(), []

    async def paced(connection: Connection, turn: int) -> None:
        await asyncio.sleep(started + turn / 320 - time.monotonic())
        await connection.run(turn % 64, batch)
        if (turn + 1) % (320 * 20) == 0:
            samples.append([round(time.monotonic() - started), daemon.rss_mb(), daemon.disk_mb()])

    await spread(daemon, 64, 320 * 180, paced)
    return {"seconds_rss_mb_disk_mb": samples}


async def throughput(daemon: Daemon) -> Figures:
    daemon.start()
    batch = instant_batch(daemon)

    async def calls_per_s(lanes: int, turns: int) -> int:
        seconds = await spread(daemon, lanes, lanes * turns, lambda client, n: client.run(n % lanes, batch))
        return round(8 * lanes * turns / seconds)

    shapes = ((1, 1000), (64, 50))
    return {
        f"{lanes}x{turns}": [await calls_per_s(lanes, turns) for _ in range(3)] for lanes, turns in shapes
    }


def measure(*figures: Callable[[Daemon], Awaitable[Figures]]) -> None:
    """Those that the command line names, or else all."""
    binary, *wanted = sys.argv[1:]
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, most_files), most_files))
    by_name = {figure.__name__: figure for figure in figures}
    for figure in [by_name[name] for name in wanted or by_name]:
        with tempfile.TemporaryDirectory() as folder:
            daemon = Daemon(Path(binary).resolve(), Path(folder))
            try:
                measured = asyncio.run(asyncio.wait_for(figure(daemon), FIGURE_SECONDS))
            finally:
                daemon.kill()
        print(
            json.dumps({"figure": figure.__name__, **measured, "load": round(os.getloadavg()[0], 1)}),
            flush=True,
        )


if __name__ == "__main__":
    measure(idle, one_call, active_lanes, idle_lanes, restart, restart_programs, steady, throughput)
