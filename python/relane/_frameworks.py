"""What the agent frameworks share: storing a model's reply, and covering a tool that has no decorator."""

import hashlib
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from ._app import MARK, App
from ._call import Job
from ._errors import Error, NoValue, Unavailable, Waiting
from ._results import Results
from ._values import encode

MODEL = {"name": "model", "replay": "safe"}
TIMES = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?|\b[12]\d{9}\.\d+"
    r"|\b(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|(\b\d\d? )?\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* (\d\d?,? )?\d{4}"
)


class Step:
    """Work whose value is stored as the JSON that `dump` makes. The caller that did the work gets the value itself."""

    def __init__(
        self, work: Callable[[], Any], dump: Callable[[Any], Any], load: Callable[[Any], Any]
    ) -> None:
        self.work, self.dump, self.load = work, dump, load
        self.made: list[Any] = []

    def job(
        self, app: App, declaration: dict[str, Any], args: Any, signals: tuple[type[BaseException], ...]
    ) -> Job:
        def keep(value: Any) -> Any:
            self.made[:] = [value]
            try:
                return self.dump(value)
            except Exception:
                # `Results` says that it has succeeded, and cannot be stored.
                return self

        async def keep_later(value: Awaitable[Any]) -> Any:
            return keep(await value)

        def work() -> Any:
            value = self.work()
            return keep_later(value) if inspect.isawaitable(value) else keep(value)

        results = Results(lambda: Any, signals=signals)
        return Job(app._connection, declaration, results, encode(args, as_argument=True), work)

    def run(self, app: App, job: Job) -> Any:
        try:
            stored = job.run(app._wait)
        except NoValue as error:
            return self.unstored(error)
        return self.made[0] if self.made else self.load(stored)

    async def run_async(self, app: App, job: Job) -> Any:
        try:
            stored = await job.run_async(app._wait)
        except NoValue as error:
            return self.unstored(error)
        return self.made[0] if self.made else self.load(stored)

    def unstored(self, error: NoValue) -> Any:
        if not self.made:
            raise error
        return self.made[0]

    def model_job(self, app: App, conversation: Any) -> Job:
        """`conversation` has what tells this request from the run's others, and nothing that a restart changes."""
        digest = hashlib.sha256(json.dumps(conversation, sort_keys=True, default=str).encode()).hexdigest()
        return self.job(app, MODEL, {"conversation": digest[:32]}, ())

    def tool_job(self, app: App, name: str, args: Any, signals: tuple[type[BaseException], ...]) -> Job:
        return self.job(app, {"name": name}, args if isinstance(args, dict) else {"input": args}, signals)


def timeless(instructions: str | None) -> str:
    """Instructions tell agents apart, but often hold the time, which a restart changes."""
    return TIMES.sub("", instructions or "")


def is_decorated(app: App, name: str, *functions: object) -> bool:
    return name in app._functions or any(getattr(function, MARK, False) for function in functions)


def for_model(error: Error) -> str:
    """What a model is told of a call without a value. Of one that may yet run, only the program is told."""
    if isinstance(error, Unavailable | Waiting):
        raise error
    return str(error)
