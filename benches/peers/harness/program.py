"""The experiments on a Python program, which are in `programs/`."""

import json
import subprocess

from .layout import HERE, RUNTIMES
from .servers import start_server
from .trial import Trial


def run(trial: Trial) -> dict[str, object]:
    options, python = trial.options, HERE.parents[1] / "python"
    start_server(trial, defaults=False)
    env = {"PYTHONPATH": f"{python}:{python}/tests", "RELANE_BIN": str(options.relane), "NO_PROXY": "*"}
    # As after `pip install`, only the first run compiles.
    env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(trial.scratch.parent / "compiled")}
    command = [RUNTIMES[".py"], HERE / "programs/main.py", options.peer, options.program, options.framework]
    printed = trial.spawn(command, env, stdout=subprocess.PIPE).communicate()[0].splitlines()
    if not printed or not printed[-1].startswith("{"):
        raise RuntimeError("the program gave no result")
    return {"peer": options.peer, **json.loads(printed[-1])}
