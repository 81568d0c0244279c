"""The two experiments for a peer whose worker is a `peer_*` script."""

import json
import os
import shutil
import subprocess
import time
from typing import Any

from .layout import HERE, HOME, RUNTIMES, SCRIPTS
from .measure import disk_bytes, executions, fsyncs, peak_rss_kib
from .network import PORTS
from .servers import start_server
from .trial import Process, Trial, kill


def prepare(trial: Trial) -> dict[str, Any]:
    """Puts the scripts in place, and returns the job that they are to be given."""
    options = trial.options
    for script in [*HERE.glob("workload.*"), SCRIPTS[options.peer]]:
        shutil.copy(script, trial.scratch)  # Node finds packages only above the script
    return {
        "lanes": 1 if options.crash else options.lanes,
        "turns": 1 if options.crash else options.turns,
        "batch": ["fast", "charge", "read"] if options.crash else ["noop"] * 8,
        "defaults": options.defaults or options.crash,
        "at_most_once": options.at_most_once,
        "home": str(HOME),
        "data": str(trial.data),
        "ledger": str(trial.ledger),
        "ports": PORTS,
    }


def start_worker(trial: Trial, job: dict[str, Any], resume: bool = False) -> Process:
    script = trial.scratch / SCRIPTS[trial.options.peer].name
    env = {"PEER_JOB": json.dumps(job | {"resume": resume})}
    return trial.spawn([RUNTIMES[script.suffix], script], env, stdout=subprocess.PIPE)


def read_events(worker: Process, last: str) -> dict[str, dict[str, Any]]:
    """The worker's events by name, up to `last`, each stamped with its arrival time."""
    events = {}
    for line in worker.stdout or []:
        if line.startswith('{"event"'):
            event = json.loads(line)
            events[event["event"]] = event | {"at": time.time()}
            if event["event"] == last:
                return events
    raise RuntimeError(f"the worker ended before {last!r}")


def throughput(trial: Trial) -> dict[str, object]:
    options, job = trial.options, prepare(trial)
    launched = time.time()
    server, worker = start_server(trial, job["defaults"]), start_worker(trial, job)
    events = read_events(worker, "done")
    rss_kib = (peak_rss_kib(server) if server else 0) + os.wait4(worker.pid, 0)[2].ru_maxrss
    trial.stop()

    start, done = events["start"], events["done"]
    calls, expected = sum(lane["calls"] for lane in done["summaries"]), options.lanes * options.turns * 8
    if calls != expected:
        raise RuntimeError(f"{calls} of {expected} calls completed")
    seconds = done["at"] - start["at"]
    report = {
        "peer": options.peer,
        "version": start["version"],
        "lanes": options.lanes,
        "calls": calls,
        "seconds": round(seconds, 3),
        "calls_per_s": round(calls / seconds, 1),
        "peak_rss_mb": round(rss_kib / 1024, 1),
        "disk_bytes": disk_bytes(trial.data),
        "fsync": start["fsync"],
        "first_result_s": round(events["result"]["at"] - launched, 3),
    }
    if options.count_fsyncs:
        per_call = fsyncs(trial, start["at"], done["at"]) / calls
        report |= {"fsyncs_per_call": round(per_call, 3), "peak_rss_mb": None}
    return report


def crash(trial: Trial) -> dict[str, object]:
    job = prepare(trial)
    start_server(trial, job["defaults"])
    worker = start_worker(trial, job)
    read_events(worker, "tool")
    time.sleep(1)
    kill(worker)

    restarted = time.time()
    events = read_events(start_worker(trial, job, resume=True), "done")
    return {
        "peer": trial.options.peer,
        "version": events["start"]["version"],
        "executions": executions(trial),
        "model_told": events["done"]["summaries"][0]["told"],
        "resumed_s": round((events.get("tool") or events["done"])["at"] - restarted, 3),
        "finished_s": round(events["done"]["at"] - restarted, 3),
    }
