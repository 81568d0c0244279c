"""The two experiments for relane, through its command line."""

import json
import shutil
import subprocess
import time

from .layout import HERE
from .measure import executions
from .trial import Process, Trial, kill, wait_until

OUTCOME_UNKNOWN = 4  # relane's exit status


def start(trial: Trial, *arguments: object) -> Process:
    command = [trial.options.relane, "--store", trial.data / "store", *arguments]
    return trial.spawn(command, {}, stdout=subprocess.PIPE)


def output(process: Process, accepted: tuple[int, ...] = (0,)) -> str:
    text, _ = process.communicate()
    if process.returncode not in accepted:
        raise RuntimeError(f"ended with status {process.returncode}")
    return text


def version(trial: Trial) -> str:
    return output(start(trial, "--version")).split()[-1]


def wait_for_tool(trial: Trial, process: Process, ledger_size: int) -> None:
    """Returns once the ledger has grown past that size, or the process has ended."""
    wait_until(
        lambda: trial.ledger.stat().st_size > ledger_size or process.poll() is not None,
        "a tool",
        interval=0.001,
    )


def throughput(trial: Trial) -> dict[str, object]:
    lanes, turns = trial.options.lanes, trial.options.turns
    # `bench` does not say when its first result came, so a whole shortest run stands in as an upper bound.
    launched = time.time()
    output(start(trial, "bench", "--lanes", 1, "--turns", 1))
    first_result_s = time.time() - launched

    figures = json.loads(output(start(trial, "bench", "--lanes", lanes, "--turns", turns, "--json")))
    calls, expected = figures["calls"], lanes * turns * 8
    if calls != expected:
        raise RuntimeError(f"{calls} of {expected} calls completed")
    return {
        "peer": "relane",
        "version": version(trial),
        "lanes": lanes,
        "calls": calls,
        "seconds": figures["seconds"],
        "calls_per_s": round(figures["calls_per_s"], 1),
        "peak_rss_mb": round(figures["peak_rss_mb"], 1),
        "disk_bytes": figures["disk_bytes"],
        "fsync": "per group commit (the log, fdatasync)",
        "first_result_s": round(first_result_s, 3),
    }


def crash(trial: Trial) -> dict[str, object]:
    for path in (HERE / "relane_crash").iterdir():
        shutil.copy(path, trial.scratch)
    asking = start(trial, "ask", "go", "--yes")
    wait_for_tool(trial, asking, 0)
    time.sleep(1)
    if asking.poll() is not None:
        raise RuntimeError(f"ended with status {asking.returncode} before it could be killed")
    kill(asking)

    ledger_size, restarted = trial.ledger.stat().st_size, time.time()
    resuming = start(trial, "resume", "--json")
    wait_for_tool(trial, resuming, ledger_size)
    resumed = time.time()
    text = output(resuming, accepted=(0, OUTCOME_UNKNOWN))
    finished = time.time()

    run = json.loads(text)
    if run["status"] != "completed":
        raise RuntimeError(f"the resumed run is {run['status']}")
    return {
        "peer": "relane",
        "version": version(trial),
        "executions": executions(trial),
        "model_told": [result["text"] for result in run["results"]],
        "resumed_s": round(resumed - restarted, 3),
        "finished_s": round(finished - restarted, 3),
    }
