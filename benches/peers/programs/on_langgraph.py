import operator
import sqlite3
from collections.abc import Callable
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from work import Message, ask_model, run_tool


class State(TypedDict):
    messages: Annotated[list[Message], operator.add]


def prepare_refunds(url: str, _: None) -> Callable[[str], object]:
    builder = StateGraph(State)
    builder.add_node("ask", lambda state: {"messages": [ask_model(url, state["messages"])]})
    builder.add_node("act", lambda state: {"messages": [run_tool(state["messages"][-1])]})
    builder.add_edge(START, "ask").add_edge("act", "ask")
    builder.add_conditional_edges(
        "ask", lambda state: "act" if "tool_calls" in state["messages"][-1] else END
    )
    graph = builder.compile(SqliteSaver(sqlite3.connect("langgraph.sqlite", check_same_thread=False)))

    def handle(order: str) -> None:
        config = {"configurable": {"thread_id": order}}
        is_new = not graph.get_state(config).created_at
        graph.invoke(
            {"messages": [{"role": "user", "content": order}]} if is_new else None, config, durability="sync"
        )

    return handle
