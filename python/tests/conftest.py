"""Each test has a folder, and runs programs in it against the binary that RELANE_BIN names, or a debug build."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import relane

ROOT = Path(__file__).parents[2]
BINARY = os.environ.setdefault("RELANE_BIN", str(ROOT / "target/debug/relane"))
PREAMBLE = """
import asyncio, dataclasses, os, sys, time
import relane

def note(line):
    with open("ledger", "a") as ledger:
        print(line, file=ledger)

def ledger():
    return open("ledger").read().splitlines() if os.path.exists("ledger") else []

def gate(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def die_once():
    if not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)

app = relane.App()
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Project:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.env = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "NO_PROXY": "*"}

    def spawn(self, *command):
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, text=True)
        self.processes.append(process)
        return process

    def start(self, program, *arguments):
        return self.spawn(sys.executable, "-c", PREAMBLE + textwrap.dedent(program), *arguments)

    def finish(self, process, status=0):
        printed = process.communicate(timeout=90)[0].strip()
        assert process.returncode == status, printed
        return printed

    def run(self, program, *arguments):
        return self.finish(self.start(program, *arguments))

    def crash(self, program, *arguments):
        self.finish(self.start(program, *arguments), status=-9)

    def relane(self, *arguments, stdin=""):
        ran = subprocess.run(
            [BINARY, *arguments, "--json"], cwd=self.folder, input=stdin, capture_output=True, text=True
        )
        assert ran.returncode in (0, 1, 3, 4), ran.stderr
        return [json.loads(line) for line in ran.stdout.splitlines()]

    def daemon(self, *arguments, listen="127.0.0.1:0"):
        process = self.spawn(BINARY, "serve", "--listen", listen, "--json", *arguments)
        process.url = json.loads(process.stdout.readline())["url"]
        return process

    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, gate):
        (self.folder / gate).touch()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("shared") / "store"


@pytest.fixture
def app(shared_store):
    """For tests in this process. They share a store, so each has its own functions' names."""
    app = relane.App(shared_store)
    yield app
    app.close()
