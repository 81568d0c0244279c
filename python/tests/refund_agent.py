"""An agent that refunds an order, with a key and a probe, and then sends an email with a tool that has no decorator.

Usage: refund_agent.py FRAMEWORK MODEL_URL ORDER [stream]. It does what the files "die_in_TOOL" and "raise_in_TOOL" say.
"""

import asyncio
import json
import os
import sys
import time
import urllib.request
from pathlib import Path

import relane


def take_effect(tool, what):
    time.sleep(0.01)
    with open("ledger", "a") as ledger:
        print(tool, what, file=ledger)
    time.sleep(0.01)
    if os.path.exists(f"die_in_{tool}"):
        os.remove(f"die_in_{tool}")
        os.kill(os.getpid(), 9)
    if os.path.exists(f"raise_in_{tool}"):
        raise TimeoutError("no answer")


def find_refund(order: str, why: str):
    ledger = Path("ledger").read_text() if os.path.exists("ledger") else ""
    return relane.Happened("refunded") if f"refund {order}\n" in ledger else relane.NotHappened()


def refund(order: str, why: str) -> str:
    """Refunds an order."""
    take_effect("refund", order)
    return "refunded"


def email(to: str) -> str:
    """Sends an email."""
    take_effect("email", to)
    return "sent"


def ask_model(url: str, messages: list[dict]) -> dict:
    request = urllib.request.Request(f"{url}/chat/completions", json.dumps({"messages": messages}).encode())
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]


def with_plain_functions(app, tools, url):
    ask = app.tool(replay="safe")(ask_model)
    by_name = {"refund": tools[0], "email": app.tool(tools[1])}

    async def run(order, streams):
        messages = [{"role": "user", "content": order}]
        while calls := (reply := ask(url, messages)).get("tool_calls"):
            try:
                result = by_name[calls[0]["function"]["name"]](
                    **json.loads(calls[0]["function"]["arguments"])
                )
            except relane.Error as error:
                result = str(error)
            messages += [reply, {"role": "tool", "content": result}]
        return reply["content"]

    return run


def with_pydantic_ai(app, tools, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from relane.pydantic_ai import Durable

    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(
        model, tools=tools, capabilities=[Durable(app)], instructions=lambda: f"It is {time.time()}."
    )

    async def run(order, streams):
        if not streams:
            return (await agent.run(order)).output
        async with agent.run_stream(order) as stream:
            return "".join([text async for text in stream.stream_text(delta=True)])

    return run


def with_openai_agents(app, tools, url):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    from relane.openai_agents import durable

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=url, api_key="none"))
    agent = durable(app, Agent("refunds", model=model, tools=[function_tool(tool) for tool in tools]))

    async def run(order, streams):
        if not streams:
            return (await Runner.run(agent, order)).final_output
        events = [
            event.data
            async for event in Runner.run_streamed(agent, order).stream_events()
            if hasattr(event, "data")
        ]
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")

    return run


def with_langchain(app, tools, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from relane.langchain import Durable

    agent = create_agent(
        ChatOpenAI(model="mock", base_url=url, api_key="none"), tools, middleware=[Durable(app)]
    )

    async def run(order, streams):
        state = {"messages": [("user", order)]}
        if not streams:
            return agent.invoke(state)["messages"][-1].text
        return "".join(
            [
                part.text
                async for part, _ in agent.astream(state, stream_mode="messages")
                if part.type != "tool"
            ]
        )

    return run


def prepare(framework, url):
    """Gives a function that runs the agent on one order."""
    app = relane.App()
    run = globals()[f"with_{framework}"](app, [app.tool(key="order", probe=find_refund)(refund), email], url)

    def handle(order, streams=False, run_id=None):
        with app.run(run_id or order):
            return asyncio.run(run(order, streams))

    return handle


if __name__ == "__main__":
    print(prepare(sys.argv[1], sys.argv[2])(sys.argv[3], "stream" in sys.argv, os.environ.get("RUN")))
