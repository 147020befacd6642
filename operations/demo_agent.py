"""A small simulated agent, for the demo. It calls no model."""

import re
from functools import partial

from ..producers import EventLogWriter

_ANSWER = "Order 1042 left the warehouse yesterday and should arrive on Friday."


def run_demo_agent(writer: EventLogWriter, chat_id: str) -> str:
    """Record one turn, and return the id of its last event."""
    write = partial(writer.write, chat_id=chat_id)
    write("session.created", {"config": {"model": "simulated"}})
    write("message.user", {"messageId": "m1", "content": "Where is order 1042?"}, actor_type="user")
    write("tool.started", {"toolName": "find_order", "args": {"order": 1042}}, tool_call_id="call-1")
    write("tool.completed", {"toolName": "find_order", "result": {"status": "shipped"}}, tool_call_id="call-1")
    for words in re.findall(r"(?:\S+\s*){1,4}", _ANSWER):
        write("content.delta", {"messageId": "m2", "delta": words})
    return write("message.assistant", {"messageId": "m2", "content": _ANSWER})
