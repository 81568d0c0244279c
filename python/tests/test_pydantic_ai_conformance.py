"""pydantic-ai's own suite for durable engines."""

import json
import os
import subprocess

import pytest
from conftest import BINARY
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import relane.pydantic_ai

pytestmark = pytest.mark.frameworks


class Engine:
    name = "relane"

    def __init__(self, store):
        self.store, self.app, self.agents = store, relane.App(store), {}

    def durability(self):
        return relane.pydantic_ai.Durable(self.app)

    async def run(self, agent, prompt):
        self.agents[id := os.urandom(4).hex()] = agent, prompt
        return await self.recover(EngineRun(id, ""))

    async def recover(self, run, *, after=None):
        agent, prompt = self.agents[run.id]
        try:
            async with self.app.run(run.id):
                output = (await agent.run(prompt)).output
        except Exception as error:
            output = error
        calls = [
            call
            for lane in self.read("lanes")
            for it in self.read("show", lane["lane"])
            for call in it["results"]
        ]
        calls.sort(key=lambda call: call["call"])
        stored = [f"{call['tool']} {call['attempts']}" for call in calls if call["outcome"] == "ok"]
        return EngineRun(run.id, output, stored)

    def read(self, *command):
        printed = subprocess.check_output([BINARY, *command, "--json", "--store", self.store])
        return map(json.loads, printed.splitlines())


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, tmp_path):
        engine = Engine(tmp_path / "store")
        yield engine
        engine.app.close()

    @pytest.fixture
    def can_fork_mid_run(self):
        """A store cannot be made to forget a call."""
        return False

    def marks(self, name):
        why = "what a stored step has emitted or enqueued is not given again"
        is_lost = name.startswith(("RunContext.emit", "RunContext.enqueue"))
        return [pytest.mark.xfail(reason=why, raises=AssertionError, strict=True)] * is_lost

    @pytest.mark.skip(reason="it is about `@durable_operation`, which relane runs without storing")
    async def test_concurrent_units_keep_their_results(self):
        pass
