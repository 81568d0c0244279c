"""A Python program that refunds one order after another, and sends an email for each. It restarts when it is killed.

Usage: client.py FOLDER REPLAY URL...
"""

import json
import os
import random
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

import relane

FOLDER = Path(sys.argv[1])
REPLAY: Literal["safe", "never"] = "safe" if sys.argv[2] == "safe" else "never"


def note(file: str, **fields: object) -> None:
    with (FOLDER / file).open("a") as opened:
        opened.write(json.dumps(fields) + "\n")


def take_effect(order: str) -> str:
    time.sleep(0.01)
    note("ledger", order=order)
    time.sleep(0.01)
    # No second attempt could give the same.
    return os.urandom(8).hex()


def has_taken_effect(order: str) -> bool:
    return f'"{order}"' in (FOLDER / "ledger").read_text()


def find(order: str) -> relane.Happened | relane.NotHappened:
    return relane.Happened("found") if has_taken_effect(order) else relane.NotHappened()


def work() -> None:
    app = relane.App(url=random.choice(sys.argv[3:]))

    @app.tool(key="order", probe=find, replay=REPLAY)
    def refund(order: str) -> str:
        return take_effect(order)

    @app.tool(replay=REPLAY)
    def email(order: str) -> str:
        return take_effect(order)

    # It begins with the last order that it has finished, whose results must be the same again.
    for number in count(max((FOLDER / "finished").stat().st_size - 1, 0)):
        with app.run(f"order-{number}"):
            for kind, function in (("python_keyed", refund), ("python", email)):
                order = f"{kind}-{number}"
                try:
                    note("answers", order=order, outcome="ok", text=function(order))
                except relane.Unavailable:
                    raise
                except (relane.NotRun, relane.Failed) as error:
                    # Entering the run again may yet run it, so only an effect that is there now belies this.
                    outcome = "error" if has_taken_effect(order) else "put_off"
                    note("answers", order=order, outcome=outcome, text=str(error))
                except relane.Error as error:
                    note("answers", order=order, outcome=type(error).__name__.lower(), text="")
        os.truncate(FOLDER / "finished", number + 1)


# A fork restarts it far sooner than a new interpreter would.
while True:
    if not os.fork():
        with suppress(relane.Unavailable):
            work()
        time.sleep(0.02)
        os._exit(0)
    os.wait()
