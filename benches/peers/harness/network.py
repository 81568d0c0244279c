"""The private network that a run takes place in."""

import os
import socket
import subprocess
import sys

PORTS = [18080, 19070, 15122, 19080]  # server, its admin API, its internal port, the worker


def enter_private_network() -> None:
    """Continues in a network namespace with only loopback: restate-server looks for new releases even with
    telemetry off. It also keeps the fixed ports free."""
    if not os.environ.get("PEER_PRIVATE_NETWORK"):
        command = ["unshare", "--net", "--map-root-user", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"PEER_PRIVATE_NETWORK": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
