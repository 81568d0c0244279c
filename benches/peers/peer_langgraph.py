"""LangGraph: one thread per lane, one Send task per tool call, durability="sync" on SQLite."""

import asyncio
from importlib.metadata import version
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send
from workload import Call, Summary, emit, execute, job, plan, summary

# Not a TypedDict: LangGraph would take one on a node's parameter as that node's input schema.
State = dict[str, Any]


def append(messages: list[Any], writes: list[list[Any]]) -> list[Any]:
    return messages + [message for write in writes for message in write]


class DeltaState(TypedDict):
    """Stores each message once; MessagesState stores the whole transcript at every step."""

    messages: Annotated[list[Any], DeltaChannel(append)]


async def model(state: State) -> State:
    turn = sum(message.type == "ai" for message in state["messages"])
    return {"messages": [AIMessage("", tool_calls=plan(turn))]}


async def fan_out(state: State) -> object:
    return [Send("tool", call) for call in state["messages"][-1].tool_calls] or END


async def tool(call: Call) -> State:
    return {"messages": [ToolMessage(await execute(call["name"]), tool_call_id=call["id"])]}


async def run_lane(graph: Any, lane: int) -> Summary:
    config = {"configurable": {"thread_id": f"lane-{lane}"}}
    request = None if job["resume"] else {"messages": [HumanMessage("go")]}
    state = await graph.ainvoke(request, config, durability="sync")
    return summary([message.content for message in state["messages"] if message.type == "tool"])


async def main() -> None:
    builder = StateGraph(MessagesState if job["defaults"] else DeltaState)
    builder.add_node(model).add_node(tool)
    builder.add_edge(START, "model").add_conditional_edges("model", fan_out).add_edge("tool", "model")
    async with AsyncSqliteSaver.from_conn_string(f"{job['data']}/langgraph.sqlite") as saver:
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous = FULL")  # already so in most SQLite builds
        graph = builder.compile(checkpointer=saver)
        emit("start", version=version("langgraph"), fsync="per commit (SQLite WAL, synchronous=FULL)")
        emit("done", summaries=await asyncio.gather(*(run_lane(graph, n) for n in range(job["lanes"]))))


asyncio.run(main())
