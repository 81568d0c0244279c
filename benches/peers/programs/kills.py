"""Kills a program that refunds one order after another, and counts the effects."""

import collections
import importlib
import multiprocessing
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

KILLS = 100
# Each life is a fork, so that these are imported once.
MODULES = {
    "pydantic_ai": ["pydantic_ai.models.openai", "relane.pydantic_ai"],
    "openai_agents": ["relane.openai_agents"],
    "langchain": ["langchain.agents", "langchain_openai", "relane.langchain"],
}
Prepare = Callable[[str, str | None], Callable[[str], object]]
LEDGER, DONE = Path("ledger"), Path("done")


def live(prepare: Prepare, url: str, framework: str | None, is_last: bool) -> None:
    handle = prepare(url, framework)
    while True:
        handle(f"order-{DONE.stat().st_size}")
        with DONE.open("a") as done:
            done.write(".")
        if is_last:
            os._exit(0)


def kill_often(prepare: Prepare, framework: str | None) -> dict[str, float]:
    for module in MODULES.get(framework or "", []):
        importlib.import_module(module)
    model, forks = importlib.import_module("mock_model").Model(), multiprocessing.get_context("fork")
    moments = random.Random(1)
    DONE.touch()
    for life in range(KILLS + 1):
        effects = LEDGER.stat().st_size
        program = forks.Process(target=live, args=(prepare, model.url, framework, life == KILLS))
        program.start()
        # One kill in five comes while it starts or recovers, and the others once it is at work.
        while (life == KILLS or life % 5) and program.is_alive():
            if life < KILLS and LEDGER.stat().st_size > effects:
                break
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.3))
        program.kill()
        program.join()
        if program.exitcode != (0 if life == KILLS else -9):
            raise RuntimeError("the program failed")
    counts, orders = collections.Counter(LEDGER.read_text().splitlines()), DONE.stat().st_size
    found: dict[str, float] = {"kills": KILLS, "orders": orders}
    for tool in ("refund", "email"):
        times = [counts[f"{tool} order-{order}"] for order in range(orders)]
        found |= {f"{tool}s_twice": sum(it > 1 for it in times), f"{tool}s_lost": times.count(0)}
    return found
