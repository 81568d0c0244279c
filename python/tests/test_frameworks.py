"""The real frameworks, with a mock model."""

import json
import sys
from pathlib import Path

import pytest
from mock_model import Model

AGENT = str(Path(__file__).with_name("refund_agent.py"))
pytestmark = pytest.mark.frameworks


@pytest.fixture(params=["pydantic_ai", "openai_agents", "langchain"])
def framework(request):
    return request.param


@pytest.fixture
def model():
    with Model() as model:
        yield model
        model.shutdown()


@pytest.mark.parametrize("mode", ["whole", "stream"])
def test_a_restarted_agent_gets_the_same_replies_and_its_tools_run_once(project, model, framework, mode):
    def start():
        return project.spawn(sys.executable, AGENT, framework, model.url, "A1", mode)

    for tool in ("refund", "email"):
        project.open(f"die_in_{tool}")
        project.finish(start(), status=-9)
    answer = project.finish(start())

    refunded, emailed = json.loads(answer)
    assert refunded == "refunded" and "the external outcome is unknown" in emailed
    assert project.finish(start()) == answer
    assert project.ledger() == ["refund A1", "email A1"] and len(model.requests) == 3


def test_a_duplicate_and_an_exception_reach_the_model_as_results(project, model, framework):
    project.finish(project.spawn(sys.executable, AGENT, framework, model.url, "A1"))
    project.env["RUN"] = "another"
    project.open("raise_in_email")

    refunded, emailed = json.loads(
        project.finish(project.spawn(sys.executable, AGENT, framework, model.url, "A1"))
    )

    assert "has already succeeded with the same order" in refunded
    assert "TimeoutError: no answer" in emailed and "unknown" in emailed
    assert project.ledger().count("refund A1") == 1


def test_a_message_that_a_tool_enqueued_does_not_make_the_model_answer_again(app):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from relane.pydantic_ai import Durable

    requests = []

    def reply(messages, info):
        requests.append(messages)
        return ModelResponse([TextPart(f"reply {len(requests)}") if messages[1:] else ToolCallPart("remind")])

    async def remind(ctx: RunContext) -> None:
        ctx.enqueue("a note")

    agent = Agent(FunctionModel(reply), tools=[remind], capabilities=[Durable(app)])
    for prompt, answer in [("one", "reply 2"), ("one", "reply 2"), ("other", "reply 4")]:
        with app.run("enqueued"):
            assert agent.run_sync(prompt).output == answer


def test_agents_with_one_prompt_are_told_apart_by_their_instructions_but_not_by_the_time(app):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel

    from relane.langchain import Durable

    def answer(customer, time):
        model = GenericFakeChatModel(messages=iter([f"for {customer} at {time}"]))
        agent = create_agent(
            model, system_prompt=f"Serve {customer}. It is {time}.", middleware=[Durable(app)]
        )
        return agent.invoke({"messages": ["Hello"]})["messages"][-1].text

    with app.run("customers"):
        first = {customer: answer(customer, "2026-01-01 23:59") for customer in (1, 2)}
    with app.run("customers"):
        assert {customer: answer(customer, "2026-01-02 00:01") for customer in (2, 1)} == first
