"""Run an agent's tools so that no crash makes one run twice. `docs/python.md` is the manual."""

from ._app import App
from ._attempt import Attempt, Happened, NotHappened, current
from ._errors import Duplicate, Error, Failed, NotRun, NoValue, Unavailable, Unknown, Waiting

__all__ = [
    "App",
    "Attempt",
    "Duplicate",
    "Error",
    "Failed",
    "Happened",
    "NoValue",
    "NotHappened",
    "NotRun",
    "Unavailable",
    "Unknown",
    "Waiting",
    "current",
]
