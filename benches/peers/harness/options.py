"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from .layout import HERE, HOME, RELANE, RUNTIMES, SCRIPTS

FRAMEWORKS = ["plain_functions", "pydantic_ai", "openai_agents", "langchain"]


@dataclass(frozen=True)
class Options:
    peer: str
    lanes: int
    turns: int
    defaults: bool
    count_fsyncs: bool
    crash: bool
    at_most_once: bool
    program: str | None
    framework: str
    timeout: int
    relane: Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def absolute(text: str) -> Path:
    """Peers start in a scratch folder, where a relative path would mean something else."""
    return Path(text).resolve()


def parse_options(description: str | None) -> Options:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("peer", choices=["relane", *SCRIPTS])
    add("--lanes", type=positive, default=1, help="concurrent conversations")
    add("--turns", type=positive, default=20, help="batches of 8 calls in each conversation")
    add("--defaults", action="store_true", help="out-of-the-box storage settings")
    add("--count-fsyncs", action="store_true", help="run under strace; ignore the timings")
    add("--crash", action="store_true", help="SIGKILL the worker mid-batch, then resume")
    add("--at-most-once", action="store_true", help="with --crash, temporal only: never retry charge")
    add("--program", choices=["row", "together", "first", "kills"], help="an experiment on a Python program")
    add("--framework", choices=FRAMEWORKS, default=FRAMEWORKS[0], help="with relane and --program kills")
    add("--timeout", type=positive, default=180, help="seconds before giving up")
    add("--relane", type=absolute, default=RELANE, metavar="PATH", help="default: target/release/relane")
    options = Options(**vars(parser.parse_args()))
    if reason := refusal(options):
        parser.error(reason)
    return options


def refusal(options: Options) -> str | None:
    if options.crash and options.peer == "floor":
        return "floor has no crash experiment"
    if options.at_most_once and not (options.crash and options.peer == "temporal"):
        return "--at-most-once needs temporal and --crash"
    if options.program and not (HERE / f"programs/on_{options.peer}.py").exists():
        return f"{options.peer} has no Python program"
    if options.peer == "relane":
        if options.count_fsyncs:
            return "--count-fsyncs is not for relane: its bench does not mark where the timed part starts"
        if not (options.relane.is_file() and os.access(options.relane, os.X_OK)):
            return f"no program at {options.relane}: run `cargo build --release`, or give --relane"
    if (options.peer != "relane" or options.program) and not all(
        runtime.exists() for runtime in RUNTIMES.values()
    ):
        return f"no peers in {HOME}: run {HERE / 'install'} first"
    return None
