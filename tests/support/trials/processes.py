"""Finding and killing the processes that a trial has started, and no others."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
ENDED_STATES = (b"Z", b"X")


def adopt_orphans() -> None:
    """Makes the children of a killed process ours, so that they stay among our descendants."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this process cannot adopt orphans")


def read(pid: int, name: str) -> bytes:
    """Empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return b""


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [int(child) for thread in threads for child in read(pid, f"task/{thread}/children").split()]


def descendants(pid: int) -> list[int]:
    return [found for child in children(pid) for found in (child, *descendants(child))]


def kill(pid: int) -> bool:
    """Gives whether it was alive."""
    state = read(pid, "stat").rpartition(b") ")[2][:1]
    with suppress(ProcessLookupError):
        if state:
            os.kill(pid, signal.SIGKILL)
            return state not in ENDED_STATES
    return False


def reap_orphans(spared: list[int]) -> None:
    for pid in set(children(os.getpid())).difference(spared):
        os.waitpid(pid, os.WNOHANG)


def kill_all() -> None:
    """Returns once no descendant is left."""
    while doomed := descendants(os.getpid()):
        for pid in doomed:
            kill(pid)
        with suppress(ChildProcessError):
            os.wait()
