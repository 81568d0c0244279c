"""The servers of the peers that are not embedded, on loopback."""

import platform

from .layout import HOME
from .network import PORTS, listening
from .trial import Process, Trial, wait_until

Launch = tuple[list[object], dict[str, str]]


def restate(trial: Trial, defaults: bool) -> Launch:
    arch = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    command: list[object] = [
        HOME / f"node_modules/@restatedev/restate-server-linux-{arch}/bin/restate-server"
    ]
    command += ["--base-dir", trial.data, "--listen-mode", "tcp", "--no-logo"]
    command += ["--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1", "--bind-port", PORTS[2]]
    if not defaults:
        command += ["--default-num-partitions", 1]
    return command, {
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{PORTS[0]}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{PORTS[1]}",
    }


def temporal(trial: Trial, defaults: bool) -> Launch:
    command: list[object] = [HOME / "conda/bin/temporal", "server", "start-dev", "--headless"]
    command += ["--ip", "127.0.0.1", "--port", PORTS[0], "--db-filename", trial.data / "temporal.sqlite"]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    if not defaults:
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
    return command, {}


def start_server(trial: Trial, defaults: bool) -> Process | None:
    launch = {"restate": restate, "temporal": temporal}.get(trial.options.peer)
    if launch is None:
        return None
    server = trial.spawn(*launch(trial, defaults), stdout=trial.log)
    wait_until(lambda: listening(PORTS[0]), "the server")
    return server
