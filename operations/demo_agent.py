"""A small simulated agent, for the demo. It calls no model."""

import re
import time
from collections.abc import Iterator
from functools import partial

from ..producers import EventLogWriter, record_stream, record_tool_call, resolve_interrupt

_ANSWER = "Order 1042 arrived damaged, so you are owed $40. A refund needs approval; I am asking for it now."


def ask_for_refund(writer: EventLogWriter, chat_id: str) -> None:
    """The first half of a turn, which ends waiting for an approval."""
    write = partial(writer.write, chat_id=chat_id)
    write("session.created", {"config": {"model": "simulated"}})
    write("message.user", {"messageId": "m1", "content": "Can I have a refund for order 1042?"}, actor_type="user")
    with record_tool_call(writer, "find_order", {"order": 1042}, chat_id=chat_id) as call:
        call.result = {"status": "damaged", "usd": 40}
    for _ in record_stream(writer, _tokens(_ANSWER), chat_id=chat_id, message_id="m2"):
        pass
    write("interrupt.requested", {"interruptId": "refund-1042", "action": "refund $40"})


def approve_refund(writer: EventLogWriter, chat_id: str) -> str:
    """The second half. Returns the id of its last event."""
    resolve_interrupt(writer, "refund-1042", "approve", chat_id=chat_id, actor_type="user")
    return writer.write(
        "message.assistant", {"messageId": "m3", "content": "Your refund is on its way."}, chat_id=chat_id
    )


def _tokens(text: str) -> Iterator[str]:
    for words in re.findall(r"(?:\S+\s*){1,3}", text):
        time.sleep(0.25)
        yield words
