"""Usage: main.py PEER EXPERIMENT FRAMEWORK. Each `on_PEER.py` has `time_calls`, `prepare_refunds`, or both."""

import importlib
import json
import sys
import time


def measure(peer: str, experiment: str, framework: str) -> dict[str, float]:
    began = time.perf_counter()
    program = importlib.import_module(f"on_{peer}")
    if experiment == "kills":
        from kills import kill_often

        return kill_often(program.prepare_refunds, framework if peer == "relane" else None)
    tasks, calls = {"row": (1, 1000), "together": (64, 50), "first": (1, 1)}[experiment]
    work_began, ended = program.time_calls(tasks, calls)
    if experiment == "first":
        return {"seconds": round(ended - began, 3)}
    return {"ms_per_call": round((ended - work_began) * 1000 / (tasks * calls), 3)}


print(json.dumps(measure(*sys.argv[1:4])))
