"""The agents whose unfinished runs are in the stored samples.

A release starts them, and every later release must finish them. So what they do never changes: add an agent instead.
"""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from support.framework_agents import FRAMEWORKS
from turnlog.integrations.langgraph import TurnlogSaver

TENANT = "agents"
THREAD = {"configurable": {"thread_id": "graph"}}
NOTES = [f"note {number} of a list that is long enough to be cut into pieces" for number in range(100)]
LONG_TEXT = "a value that is large enough to be a piece of its own. " * 40


def refunds(run, effects):
    """Make a call in a step, and then wait for an approval. `effects` gains the name of each tool that runs."""

    def tool(handle, name):
        return handle.tool_call(name, {"order": 1042}, lambda: effects.append(name) or name)

    found = run.step("look", lambda step: tool(step, "find"))
    run.sleep(0)
    answer = run.approval("refund", {"usd": 40})
    return [found, answer.by, tool(run, "pay")]


class _State(MessagesState):
    notes: list[str]
    text: str
    paid: bool


def graph(writer, log, effects):
    """Return a graph that fills its state and is then interrupted. `effects` gains the name of each node that ends."""

    def prepare(state):
        effects.append("prepare")
        return {"messages": [("assistant", "May I refund it?")], "notes": NOTES, "text": LONG_TEXT}

    def pay(state):
        paid = interrupt({"usd": 40})
        effects.append("pay")
        return {"paid": paid}

    builder = StateGraph(_State).add_sequence([prepare, pay]).add_edge(START, "prepare")
    return builder.compile(checkpointer=TurnlogSaver(writer, log))


def framework(name, model, writer, log):
    """Return a context that gives the shop's agent under a framework."""
    return FRAMEWORKS[name]("responses", model, writer, log).connected()
